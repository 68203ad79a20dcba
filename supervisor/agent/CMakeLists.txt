# The agent is linked at a fixed address with no C library, and embedded as a flat image.
add_executable(agent boot.cc x86_64/string.S)
target_link_libraries(agent PRIVATE enforce_agent racemem_agent windowing_agent)
target_link_options(agent PRIVATE -flto=auto -nostdlib -static -no-pie -T ${CMAKE_CURRENT_SOURCE_DIR}/agent.ld
  -Wl,--gc-sections,--build-id=none,--no-relax,--no-warn-rwx-segments)
set_target_properties(agent PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/agent.ld)

add_custom_command(OUTPUT agent.bin DEPENDS agent
  COMMAND ${CMAKE_OBJCOPY} -O binary -j .text $<TARGET_FILE:agent> agent.bin)
add_library(agent_image STATIC image.S agent.bin)
set_source_files_properties(image.S PROPERTIES OBJECT_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/agent.bin)
target_include_directories(agent_image PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
