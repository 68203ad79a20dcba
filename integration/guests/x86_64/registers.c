// Processor state that a thread keeps across switches and signal handlers.
#include <fenv.h>
#include <sched.h>

#include "integration/guests/scenario.h"

static volatile int stop;
static atomic_int finished;

THREAD(KeepRoundingMode) {
  const int modes[] = {FE_DOWNWARD, FE_UPWARD, FE_TOWARDZERO};
  OK(fesetround(modes[(long)argument]));
  const unsigned control = __builtin_ia32_stmxcsr();
  for (int i = 0; i < 5; ++i) {
    OK(raise(SIGUSR1));
    SleepMs(1);
    CHECK_EQ(fegetround(), modes[(long)argument]);
    CHECK_EQ(__builtin_ia32_stmxcsr(), control);
  }
  return NULL;
}

HANDLER(ChangeRoundingMode) {
  CHECK_EQ(fegetround(), FE_TONEAREST);
  OK(fesetround(FE_UPWARD));
}

SCENARIO(rounding_mode) {
  Handle(SIGUSR1, ChangeRoundingMode, 0);
  Together(3, KeepRoundingMode);
}

// Runs `instructions` with values in two AVX registers, on the x87 stack, in a scratch register
// and in the red zone, and checks that they are all still there.
#define CHECK_KEPT_ACROSS(seed, instructions)                                           \
  do {                                                                                  \
    const long in[4] = {(seed), (seed) + 1, (seed) + 2, (seed) + 3};                    \
    long out[11];                                                                       \
    __asm__ volatile(                                                                   \
        "vmovdqu (%0), %%ymm1; vmovdqu (%0), %%ymm15; fildq (%0)\n"                     \
        "mov (%0), %%r10; mov %%r10, -128(%%rsp)\n" instructions                        \
        "\nvmovdqu %%ymm1, (%1); vmovdqu %%ymm15, 32(%1); fistpq 64(%1)\n"              \
        "mov %%r10, 72(%1); mov -128(%%rsp), %%r10; mov %%r10, 80(%1); vzeroupper"      \
        :                                                                               \
        : "r"(in), "r"(out), "m"(stop), "i"(SYS_sched_yield)                            \
        : "rax", "rcx", "rdx", "r10", "r11", "xmm1", "xmm15", "st(7)", "cc", "memory"); \
    for (int i = 0; i < 11; ++i) CHECK_EQ(out[i], in[i < 8 ? i % 4 : 0]);               \
  } while (false)

#define SPIN_UNTIL_STOPPED "1: cmpl $0, %2; je 1b"

static void NeedAvx(void) {
  if (!__builtin_cpu_supports("avx")) Skip("needs AVX");
}

THREAD(KeepAcrossPoints) {
  const long seed = 1000 * ((long)argument + 1);
  for (int round = 0; round < 50; ++round) {
    CHECK_KEPT_ACROSS(seed, "mov %3, %%eax; syscall");
    CHECK_KEPT_ACROSS(seed, "pause");
    CHECK_KEPT_ACROSS(seed, "rdtsc");
  }
  return NULL;
}

SCENARIO(across_points) {
  NeedAvx();
  Together(3, KeepAcrossPoints);
}

THREAD(KeepWhileSpinning) {
  if (++finished == 3) {
    SleepMs(5);
    stop = 1;
  }
  CHECK_KEPT_ACROSS(1000 * ((long)argument + 1), SPIN_UNTIL_STOPPED);
  return NULL;
}

SCENARIO(across_preemption) {
  NeedAvx();
  Together(3, KeepWhileSpinning);
}

HANDLER(Clobber) {
  CHECK_KEPT_ACROSS(-50L, "");
  if (++signals_counted == 3) stop = 1;
}

SCENARIO(across_handlers) {
  NeedAvx();
  Handle(SIGALRM, Clobber, 0);
  Every(ITIMER_REAL, 2);
  CHECK_KEPT_ACROSS(1000L, SPIN_UNTIL_STOPPED);
  Every(ITIMER_REAL, 0);
}

HANDLER(SkipAndAnswer) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  registers[REG_RIP] += number == SIGILL ? 2 : 0;
  registers[REG_RAX] = number;
}

SCENARIO(handler_edits_the_context) {
  Handle(SIGILL, SkipAndAnswer, 0);
  Handle(SIGTRAP, SkipAndAnswer, 0);
  long answer;
  __asm__ volatile("ud2" : "=a"(answer));
  CHECK_EQ(answer, SIGILL);
  __asm__ volatile("int3" : "=a"(answer));
  CHECK_EQ(answer, SIGTRAP);
}

SCENARIO(syscall_in_generated_code) {
  unsigned char code[] = {0xb8, SYS_gettid, 0, 0, 0, 0x0f, 0x05, 0xc3};  // mov, syscall, ret
  void* page = MapAnonymous(4096, MAP_PRIVATE);
  for (int i = 0; i < 4; ++i) {
    code[1] = i % 2 ? SYS_getppid : SYS_gettid;
    OK(mprotect(page, 4096, PROT_READ | PROT_WRITE));
    memcpy(page, code, sizeof code);
    OK(mprotect(page, 4096, PROT_READ | PROT_EXEC));
    CHECK_EQ(((long (*)(void))page)(), syscall(code[1]));
    OK(memcmp(page, code, sizeof code));
  }
}
