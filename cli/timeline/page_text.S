// page.html, as a C string.
  .section .rodata
  .globl samerun_timeline_page
samerun_timeline_page:
  .incbin "cli/timeline/page.html"
  .byte 0

  .section .note.GNU-stack, "", @progbits
