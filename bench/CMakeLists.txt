pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)

add_executable(slow_fsync slow_fsync.cc)
target_link_libraries(slow_fsync PRIVATE support PkgConfig::SECCOMP)

# The demo's racy program is one of the guests.
add_custom_target(bench_tools DEPENDS slow_fsync guest_racy)
add_dependencies(integration_test bench_tools)
