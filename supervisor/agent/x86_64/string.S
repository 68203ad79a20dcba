// The few C functions that the compiler calls. They use no vector register.
  .intel_syntax noprefix
  .text
  .globl memcpy, memmove, memset, memcmp, strlen

memmove:
  mov rax, rdi
  sub rax, rsi
  cmp rax, rdx
  jae memcpy
1:
  movzx eax, byte ptr [rsi + rdx - 1]
  mov [rdi + rdx - 1], al
  dec rdx
  jnz 1b
  mov rax, rdi
  ret

memcpy:
  mov rax, rdi
  mov rcx, rdx
  rep movsb
  ret

memset:
  mov r8, rdi
  mov eax, esi
  mov rcx, rdx
  rep stosb
  mov rax, r8
  ret

memcmp:
  xor eax, eax
  xor ecx, ecx
1:
  cmp rcx, rdx
  je 2f
  movzx eax, byte ptr [rdi + rcx]
  movzx r8d, byte ptr [rsi + rcx]
  inc rcx
  sub eax, r8d
  jz 1b
2:
  ret

strlen:
  mov rax, -1
1:
  inc rax
  cmp byte ptr [rdi + rax], 0
  jne 1b
  ret

  .section .note.GNU-stack, "", @progbits
