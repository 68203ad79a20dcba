samerun_library(supervisor SOURCES *.cc USES schedstore patch)
