cmake_minimum_required(VERSION 3.25)
project(samerun VERSION 0.1.0 LANGUAGES C CXX ASM)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1")
add_compile_options(-Wall -Wextra -Werror -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
include_directories(${PROJECT_SOURCE_DIR})

option(SAMERUN_SANITIZE "Build the hosted code with ASan and UBSan" OFF)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(GTest REQUIRED)
include(GoogleTest)
enable_testing()

# Code that runs in our own processes, as opposed to the agent, which runs in the guest's.
add_library(hosted INTERFACE)
target_link_libraries(hosted INTERFACE fmt::fmt Threads::Threads)
if(SAMERUN_SANITIZE)
  target_compile_options(hosted INTERFACE -Og -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(hosted INTERFACE -fsanitize=address,undefined)
endif()

# The agent's code. It has no C library, and leaves the guest's vector registers and red zone alone.
add_library(freestanding INTERFACE)
target_compile_options(freestanding INTERFACE -fPIE -fvisibility=hidden -fno-stack-protector
  -fcf-protection=none -fno-asynchronous-unwind-tables -ffunction-sections -mgeneral-regs-only
  -flto -mno-red-zone -mcrc32 -mpopcnt -mfxsr -mxsave -mfsgsbase -U_FORTIFY_SOURCE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions;-fno-rtti;-fno-threadsafe-statics>")

# samerun_agent_library(NAME glob...)
function(samerun_agent_library name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "_test\\.cc$")
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC freestanding)
endfunction()

# samerun_library(NAME [OBJECT] SOURCES glob... [USES target...])
# A hosted library. The *_test.cc files among the sources become the GoogleTest program NAME_test.
function(samerun_library name)
  cmake_parse_arguments(ARG "OBJECT" "" "SOURCES;USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  set(tests ${sources})
  list(FILTER tests INCLUDE REGEX "_test\\.cc$")
  list(FILTER sources EXCLUDE REGEX "_test\\.cc$")
  if(NOT sources)
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE hosted ${ARG_USES})
  else()
    if(ARG_OBJECT)
      add_library(${name} OBJECT ${sources})
    else()
      add_library(${name} STATIC ${sources})
    endif()
    target_link_libraries(${name} PUBLIC hosted ${ARG_USES})
  endif()
  if(tests)
    add_executable(${name}_test ${tests})
    target_compile_options(${name}_test PRIVATE -O0)
    target_link_libraries(${name}_test PRIVATE ${name} GTest::gmock GTest::gtest_main)
    gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
  endif()
endfunction()

# Each folder may use only those before it.
foreach(folder schedstore windowing enforce racemem supervisor cli integration bench)
  add_subdirectory(${folder})
endforeach()
