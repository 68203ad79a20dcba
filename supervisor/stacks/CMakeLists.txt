pkg_check_modules(LIBDW REQUIRED IMPORTED_TARGET libdw libelf)
# Only the remote half: linked directly, libunwind itself would take over C++ exceptions.
find_library(UNWIND_REMOTE unwind-x86_64 REQUIRED)

samerun_library(stacks SOURCES *.cc x86_64/*.cc USES patch PkgConfig::LIBDW ${UNWIND_REMOTE})
