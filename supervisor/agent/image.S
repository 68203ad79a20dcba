// Embeds the agent image in the samerun executable.
  .section .rodata
  .globl samerun_agent_image, samerun_agent_image_size
samerun_agent_image:
  .incbin "agent.bin"
image_end:
  .balign 8
samerun_agent_image_size:
  .quad image_end - samerun_agent_image

  .section .note.GNU-stack, "", @progbits
