samerun_library(windowing SOURCES *.cc)
