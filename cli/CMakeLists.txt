find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Boost 1.74 REQUIRED)
pkg_check_modules(TOML REQUIRED IMPORTED_TARGET tomlplusplus)

# Commands register themselves, so their objects are linked whole.
samerun_library(cli OBJECT SOURCES *.cc trial/*.cc timeline/*.cc timeline/*.S
  USES supervisor gdb_server CLI11::CLI11 nlohmann_json::nlohmann_json Boost::headers PkgConfig::TOML)
target_compile_definitions(cli PRIVATE SAMERUN_VERSION="${PROJECT_VERSION}")
set_property(SOURCE timeline/page_text.S
  PROPERTY OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/timeline/page.html)

add_executable(samerun main/main.cc)
target_link_libraries(samerun PRIVATE cli)
set_target_properties(samerun PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_subdirectory(package)
