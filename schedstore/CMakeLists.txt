pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

samerun_library(support SOURCES support/*.cc)
samerun_library(schedstore SOURCES *.cc format/*.cc sqlite/*.cc
  USES support PkgConfig::SQLITE PkgConfig::ZSTD PkgConfig::XXHASH)
