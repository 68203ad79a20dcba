pkg_check_modules(CAPSTONE REQUIRED IMPORTED_TARGET capstone)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
find_library(ZYDIS Zydis REQUIRED)

samerun_library(patch SOURCES *.cc x86_64/*.cc
  USES support PkgConfig::CAPSTONE PkgConfig::XXHASH ${ZYDIS})
