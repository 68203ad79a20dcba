add_subdirectory(stacks)

samerun_library(supervisor SOURCES *.cc USES schedstore patch stacks)
