// The ways into and out of the agent. frame.h asserts the offsets; layout.h names the addresses.
  .intel_syntax noprefix

  .set LANE_SCRATCH_RAX, 0
  .set LANE_CONTEXT, 32
  .set LANE_JUMP, 48
  .set LANE_ON_SITE, 56
  .set FRAME_FLAGS, 128
  .set FRAME_RESUME, 136
  .set FRAME_SITE, 144

  // Applies `op` to each register but rax and rsp, with its number.
  .macro EACH_REGISTER op
    .set number, 0
    .irp register, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
      .if number != 0 && number != 4
        \op \register, number
      .endif
      .set number, number + 1
    .endr
  .endm
  .macro SAVE register, number
    mov [rsp + 8 * \number], \register
  .endm
  .macro RESTORE register, number
    mov \register, [rsp + 8 * \number]
  .endm

  .section .head, "ax"
  .globl samerun_gate, samerun_ask
samerun_gate:
  syscall
  ret
  .org 8
samerun_ask:
  int3
  ret
  .org 16
  jmp boot
  .org 24

// A trampoline jumps here with its descriptor in rax.
site_entry:
  mov gs:[LANE_JUMP], rsp
  mov rsp, gs:[LANE_CONTEXT]
  mov [rsp + FRAME_SITE], rax
  EACH_REGISTER SAVE
  mov rax, gs:[LANE_SCRATCH_RAX]
  mov [rsp], rax
  mov rax, gs:[LANE_JUMP]
  mov [rsp + 32], rax
  pushfq
  pop qword ptr [rsp + FRAME_FLAGS]
  cld
  mov rdi, rsp
  call qword ptr gs:[LANE_ON_SITE]
  .globl samerun_resume
samerun_resume:
  mov rax, [rsp + FRAME_RESUME]
  mov gs:[LANE_JUMP], rax
  // popfq is slow, and needed only for the direction flag.
  test byte ptr [rsp + FRAME_FLAGS + 1], 0x04
  jz 1f
  std
1:
  movzx eax, word ptr [rsp + FRAME_FLAGS]
  xchg al, ah
  and al, 0x08
  add al, 0x78  // Overflows if the overflow flag was set.
  sahf
  EACH_REGISTER RESTORE
  mov rax, [rsp]
  mov rsp, [rsp + 32]
  jmp qword ptr gs:[LANE_JUMP]

// Where a new thread's context starts, with the stack pointer at its frame.
  .globl samerun_first_resume
samerun_first_resume:
  mov rdi, rsp
  call samerun_before_resume
  jmp samerun_resume

// The supervisor jumps here after an exec. r12: kWorldFd; r13: the process's slot; the other
// registers hold the arguments of an mmap that maps the agent's private memory.
boot:
  call samerun_gate
  mov qword ptr [rsp - 8], 0  // Leave no trace on the guest's stack.
  lea rsp, [rip + boot_stack_end]
  mov rdi, r12
  mov rsi, r13
  call samerun_boot
  ud2

  .text
// (uint64_t* save, uint64_t stack_pointer)
  .globl samerun_switch_stack
samerun_switch_stack:
  .irp register, rbx, rbp, r12, r13, r14, r15
    push \register
  .endr
  mov [rdi], rsp
  mov rsp, rsi
  .irp register, r15, r14, r13, r12, rbp, rbx
    pop \register
  .endr
  ret

// (to, from, size) -> whether it worked. The fault handler moves a fault on to `failed`.
  .globl samerun_copy, samerun_copy_end, samerun_copy_failed
samerun_copy:
  cmp rdx, 64
  ja 4f
  jmp 2f
1:
  mov rax, [rsi + rdx]
  mov [rdi + rdx], rax
2:
  sub rdx, 8
  jae 1b
  add rdx, 8
  jz 5f
3:
  movzx eax, byte ptr [rsi + rdx - 1]
  mov [rdi + rdx - 1], al
  dec rdx
  jnz 3b
  jmp 5f
4:
  mov rcx, rdx
  rep movsb
5:
  mov eax, 1
  ret
samerun_copy_end:
samerun_copy_failed:
  xor eax, eax
  ret

  .globl samerun_signal_return
samerun_signal_return:
  mov eax, 15  // rt_sigreturn
  jmp samerun_gate

// A helper returns from clone to here, with its function and that one's argument on the stack.
  .globl samerun_helper_start
samerun_helper_start:
  pop rax
  pop rdi
  call rax
  ud2

  .bss
  .balign 64
  .skip 32768
boot_stack_end:

  .section .note.GNU-stack, "", @progbits
