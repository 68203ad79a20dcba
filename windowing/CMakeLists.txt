samerun_library(windowing SOURCES *.cc)
samerun_agent_library(windowing_agent matcher.cc)
