#include "supervisor/trace/filter.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <memory>

#include "schedstore/support/error.h"
#include "supervisor/trace/shared_world.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

class Rules {
 public:
  explicit Rules(std::uint32_t otherwise) : context_(seccomp_init(otherwise), seccomp_release) {
    seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS));
  }

  void Allow(int number, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    errno = -seccomp_rule_add_array(context_.get(), SCMP_ACT_ALLOW, number, conditions.size(),
                                    conditions.begin());
    CheckCall(-errno, "seccomp_rule_add");
  }

  void AppendTo(Filter& filter) const {
    const UniqueFd file(CheckCall(memfd_create("filter", MFD_CLOEXEC), "memfd_create"));
    errno = -seccomp_export_bpf(context_.get(), file.get());
    CheckCall(-errno, "seccomp_export_bpf");
    const off_t size = lseek(file.get(), 0, SEEK_CUR);
    const std::size_t start = filter.size();
    filter.resize(start + size / sizeof(sock_filter));
    CheckCall(pread(file.get(), &filter[start], size, 0), "pread");
  }

 private:
  std::unique_ptr<void, decltype(&seccomp_release)> context_;
};

}  // namespace

Filter GateFilter() {
  // libseccomp cannot test where a call comes from.
  constexpr std::uint64_t kReturn = kGate + kSyscallLength;
  constexpr std::uint32_t kPointer = offsetof(seccomp_data, instruction_pointer);
  Filter filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kPointer + 4),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kReturn >> 32, 0, 3),
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kPointer),
                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kReturn & 0xffffffff, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  Rules rules(SCMP_ACT_TRAP);
  rules.Allow(SYS_mmap, {{0, SCMP_CMP_EQ, kAgentBase, 0}});  // The gate itself, after an exec.
  rules.AppendTo(filter);
  return filter;
}

Filter ConfinementFilter() {
  Rules rules(SCMP_ACT_ERRNO(EPERM));
  for (const int number : {SYS_munmap, SYS_mremap, SYS_mprotect, SYS_pkey_alloc, SYS_pkey_mprotect,
                           SYS_futex, SYS_exit, SYS_exit_group, SYS_poll, SYS_write, SYS_close,
                           SYS_execveat, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
                           SYS_sigaltstack, SYS_restart_syscall, SYS_seccomp, SYS_clock_gettime}) {
    rules.Allow(number);
  }
  // Stdout and stderr may be files, so they cannot be mapped or written at an offset. Only the low
  // half of a descriptor's argument counts.
  const auto allow_unless_stream = [&rules](int number, unsigned argument) {
    for (std::uint64_t bit = 4; bit < 1UL << 32; bit *= 2) {
      rules.Allow(number, {{argument, SCMP_CMP_MASKED_EQ, bit, bit}});
    }
    rules.Allow(number, {{argument, SCMP_CMP_EQ, 3, 0}});
  };
  allow_unless_stream(SYS_mmap, 4);
  allow_unless_stream(SYS_pwrite64, 0);
  allow_unless_stream(SYS_dup2, 0);
  constexpr std::uint64_t kFirstPrivilegedAdvice = 100;
  rules.Allow(SYS_madvise, {{2, SCMP_CMP_LT, kFirstPrivilegedAdvice, 0}});
  rules.Allow(SYS_clone, {{0, SCMP_CMP_MASKED_EQ, ~std::uint64_t{CLONE_VM | CSIGNAL}, 0}});
  rules.Allow(SYS_prctl, {{0, SCMP_CMP_EQ, PR_SET_TSC, 0}});
  Filter filter;
  rules.AppendTo(filter);
  return filter;
}

bool InstallFilter(const Filter& filter) {
  const sock_fprog program{static_cast<unsigned short>(filter.size()),
                           const_cast<sock_filter*>(filter.data())};
  const auto install = [&program] {
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                   &program) == 0;
  };
  // Root needs no no_new_privs, and keeps its setuid helpers working without it.
  return install() || (errno == EACCES && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && install());
}

void MapGate(int image_fd) {
  if (mmap(reinterpret_cast<void*>(kAgentBase), kPageSize, PROT_READ | PROT_EXEC,
           MAP_PRIVATE | MAP_FIXED_NOREPLACE, image_fd, 0) == MAP_FAILED) {
    throw UserError(Cause{"cannot map the agent: " + ErrnoText()},
                    Remedy{errno == EEXIST ? "samerun cannot run under samerun: start it directly"
                                           : "run `samerun doctor` to see what forbids it"});
  }
}

__attribute__((no_sanitize("address", "undefined"))) long GateCall(long number, const void* first,
                                                                   const void* second,
                                                                   const void* third,
                                                                   const void* fourth, long fifth) {
  register const void* r10 asm("r10") = fourth;
  register long r8 asm("r8") = fifth;
  // The call must not overwrite the red zone.
  asm volatile("sub $128, %%rsp; call *%[gate]; add $128, %%rsp"
               : "+a"(number)
               : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), [gate] "r"(kGate)
               : "rcx", "r11", "memory", "cc");
  return number;
}

}  // namespace samerun
