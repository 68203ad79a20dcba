/* The agent image: code and constants at kAgentBase, zeroed data at kAgentData (layout.h). */
ENTRY(samerun_gate)
SECTIONS {
  . = 0x6a0000000000;
  .text : { KEEP(*(.head)) *(.text .text.* .rodata .rodata.* .data.rel.ro .data.rel.ro.* .got .got.plt) }
  ASSERT(. <= 0x6a0000100000, "the agent's code must end before kAgentData")
  .data : { *(.data .data.* .init_array) }
  ASSERT(SIZEOF(.data) == 0, "the agent's variables must start as zeros")
  . = 0x6a0000100000;
  .bss : { *(.bss .bss.* COMMON) }
  ASSERT(. <= 0x6a0002000000, "the agent's data must end before kFarArena")
  samerun_world = 0x6a0023000000;
  /DISCARD/ : { *(.note.* .comment .eh_frame) }
}
