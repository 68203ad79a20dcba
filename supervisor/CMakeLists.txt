pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)

add_subdirectory(agent)
add_subdirectory(stacks)

samerun_library(supervisor
  SOURCES trace/*.cc trace/x86_64/*.cc report/*.cc live/*.cc lanes/*.cc replay/*.cc control/*.cc
    races/*.cc snapshot/*.cc snapshot/x86_64/*.cc flight/*.cc flight/x86_64/*.cc timeline/*.cc
    explore/*.cc explore/x86_64/*.cc infer/*.cc
  USES schedstore enforce racemem patch stacks agent_image PkgConfig::SECCOMP)
set_property(SOURCE flight/carried_agent.cc PROPERTY COMPILE_DEFINITIONS
  SAMERUN_VERSION="${PROJECT_VERSION}")

samerun_library(gdb_server SOURCES gdb/*.cc gdb/x86_64/*.cc USES supervisor)
