add_subdirectory(patch)

samerun_library(enforce SOURCES *.cc shared/*.cc search/*.cc USES windowing)
samerun_agent_library(enforce_agent runtime/*.cc search/*.cc search/agent/*.cc
  syscalls/*.cc x86_64/*.cc x86_64/*.S)
