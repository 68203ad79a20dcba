# Every guests/DIR/NAME.c or .cc becomes the program guests/DIR/NAME in the build tree.
set(guest_dir ${CMAKE_CURRENT_BINARY_DIR}/guests)
add_custom_target(guests)

function(add_guest name source)
  string(MAKE_C_IDENTIFIER guest_${name} target)
  cmake_path(GET name PARENT_PATH folder)
  cmake_path(GET name FILENAME file)
  add_executable(${target} ${source})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file} RUNTIME_OUTPUT_DIRECTORY ${guest_dir}/${folder})
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
  target_compile_options(${target} PRIVATE -O2 -g -pthread)
  target_link_options(${target} PRIVATE -pthread)
  target_link_libraries(${target} PRIVATE m)
  add_dependencies(guests ${target})
  set(guest_target ${target} PARENT_SCOPE)
endfunction()

# These are also linked as NAME-static, NAME-stripped (static, no symbols) and NAME-nopie.
set(guests_in_every_form pthreads racy twins varying)
set(link_static -static)
set(link_stripped -static -s)
set(link_nopie -no-pie)

file(GLOB_RECURSE guest_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/guests
  guests/*.c guests/*.cc)
foreach(source ${guest_sources})
  cmake_path(REMOVE_EXTENSION source OUTPUT_VARIABLE name)
  add_guest(${name} guests/${source})
  if(name IN_LIST guests_in_every_form)
    set(original ${guest_target})
    foreach(form static stripped nopie)
      add_guest(${name}-${form} $<TARGET_OBJECTS:${original}>)
      set_target_properties(${guest_target} PROPERTIES LINKER_LANGUAGE C)
      target_link_options(${guest_target} PRIVATE ${link_${form}})
    endforeach()
  endif()
endforeach()

# The tests replay recordings of it. A new format adds one; see docs/development.md.
add_guest(released released/x86_64/guest.c)
target_compile_options(${guest_target} PRIVATE -fno-stack-protector)
target_link_options(${guest_target} PRIVATE -static -nostdlib -Wl,-eStart)

add_guest(twins-tsan guests/twins.c)
target_compile_options(${guest_target} PRIVATE -fsanitize=thread)
target_link_options(${guest_target} PRIVATE -fsanitize=thread)

# GCC takes gtest/gtest.h.gch in place of the header. CMake's own precompiled headers would put an
# option into the compile commands that clang-tidy cannot read.
set(pch_dir ${CMAKE_CURRENT_BINARY_DIR}/precompiled)
find_file(GTEST_HEADER gtest/gtest.h REQUIRED)
file(CONFIGURE OUTPUT ${pch_dir}/gtest/gtest.h CONTENT
  "#include \"${GTEST_HEADER}\"\n#include <chrono>\n#include <filesystem>\n#include <functional>\n")
add_custom_command(OUTPUT ${pch_dir}/gtest/gtest.h.gch
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -O0 -g1 -x c++-header gtest/gtest.h
  WORKING_DIRECTORY ${pch_dir} DEPENDS ${pch_dir}/gtest/gtest.h ${GTEST_HEADER})

find_package(nlohmann_json REQUIRED)
file(GLOB test_sources CONFIGURE_DEPENDS *_test.cc harness/*.cc)
add_executable(integration_test ${test_sources} ${pch_dir}/gtest/gtest.h.gch)
target_include_directories(integration_test SYSTEM BEFORE PRIVATE ${pch_dir})
target_compile_options(integration_test PRIVATE -O0)
set_property(SOURCE harness/paths.cc PROPERTY COMPILE_DEFINITIONS
  SAMERUN_BUILD_DIR="${PROJECT_BINARY_DIR}" SAMERUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(integration_test
  PRIVATE supervisor nlohmann_json::nlohmann_json GTest::gtest_main)
add_dependencies(integration_test guests samerun)
gtest_discover_tests(integration_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES TIMEOUT 600)
