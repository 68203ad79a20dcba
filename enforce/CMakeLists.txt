add_subdirectory(patch)
