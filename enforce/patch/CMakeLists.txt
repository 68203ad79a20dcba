pkg_check_modules(CAPSTONE REQUIRED IMPORTED_TARGET capstone)

samerun_library(patch SOURCES *.cc x86_64/*.cc USES support PkgConfig::CAPSTONE)
