samerun_library(racemem SOURCES *.cc inference/*.cc x86_64/*.cc USES enforce patch)
samerun_agent_library(racemem_agent agent/*.cc)
