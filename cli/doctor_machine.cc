#include <fcntl.h>
#include <fmt/core.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>

#include "cli/doctor.h"
#include "cli/x86_64/doctor_cpu.h"
#include "schedstore/store.h"
#include "schedstore/support/error.h"

namespace samerun {
namespace {

constexpr unsigned kProbeSeconds = 10;
constexpr std::size_t kPage = 4096;

// Inside a probe: ends it with errno unless a call succeeded.
void Require(bool succeeded) {
  if (!succeeded) _exit(errno != 0 ? errno : EINVAL);
}

// Returns the wait status of a child that runs `probe`.
int InChild(const std::function<void()>& probe) {
  const pid_t child = CheckCall(fork(), "fork");
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    alarm(kProbeSeconds);
    errno = 0;
    probe();
    _exit(0);
  }
  int status = 0;
  CheckCall(waitpid(child, &status, 0), "waitpid");
  return status;
}

void TraceChild() {
  const pid_t child = fork();
  Require(child >= 0);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sleep(kProbeSeconds);
    _exit(0);
  }
  Require(ptrace(PTRACE_SEIZE, child, nullptr, nullptr) == 0);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

void TraceParent() {
  const pid_t parent = getpid();
  // This covers our descendants. It fails without Yama, where it is not needed.
  prctl(PR_SET_PTRACER, parent);
  const int status =
      InChild([parent] { Require(ptrace(PTRACE_SEIZE, parent, nullptr, nullptr) == 0); });
  if (WIFSIGNALED(status)) raise(WTERMSIG(status));
  _exit(WEXITSTATUS(status));
}

void InstallFilter() {
  sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  const sock_fprog program{1, &allow};
  Require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  Require(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0);
}

void* MapCode(int fd) {
  const int flags = MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0);
  void* const code = mmap(nullptr, kPage, PROT_READ | PROT_EXEC, flags, fd, 0);
  Require(code != MAP_FAILED);
  return code;
}

void MapCodeFromMemfd() {
  const int fd = memfd_create("doctor", 0);
  Require(fd >= 0 && ftruncate(fd, kPage) == 0);
  MapCode(fd);
}

void WriteCode() {
  const auto* const code = static_cast<volatile char*>(MapCode(-1));
  const int memory = open("/proc/self/mem", O_RDWR);
  Require(memory >= 0 && pwrite(memory, "x", 1, reinterpret_cast<off_t>(code)) == 1);
  Require(*code == 'x');
}

void MakeDataExecutable() { Require(mprotect(MapCode(-1), kPage, PROT_WRITE | PROT_EXEC) == 0); }
void StopRandomizing() { Require(personality(ADDR_NO_RANDOMIZE) >= 0); }
void AllocateKey() { Require(pkey_alloc(0, 0) >= 0); }
void EnterUserNamespace() { Require(unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0); }

// Makes a file in the folder, or where the folder would be made.
void WriteIn(std::filesystem::path folder) {
  while (access(folder.c_str(), F_OK) != 0 && errno == ENOENT) folder = folder.parent_path();
  std::string name = folder / ".samerun-doctor-XXXXXX";
  Require(mkstemp(name.data()) >= 0);
  unlink(name.c_str());
}

Finding Try(const std::string& what, const std::function<void()>& probe, Finding::Level level,
            const std::string& fix) {
  const int status = InChild(probe);
  if (status == 0) return {Finding::kFine, what};
  const std::string why = WIFEXITED(status)            ? ErrnoText(WEXITSTATUS(status))
                          : WTERMSIG(status) == SIGSYS ? "killed by a seccomp filter"
                                                       : strsignal(WTERMSIG(status));
  return {level, what + ": " + why, fix};
}

Finding TryStateFolder() {
  const std::string fix = "set XDG_STATE_HOME to a writable folder, or give every command --store";
  try {
    const std::filesystem::path folder = std::filesystem::absolute(DefaultStoreFolder());
    return Try(
        "writing stores in " + folder.string(), [&] { WriteIn(folder); }, Finding::kBlocker, fix);
  } catch (const UserError& error) {
    return {Finding::kBlocker, error.what(), fix};
  }
}

// Only a note, since distributions bring newer features to older kernels.
Finding ReadKernelVersion() {
  utsname system{};
  uname(&system);
  const std::string name = fmt::format("Linux {}", system.release);
  if (strverscmp(system.release, "5.11") >= 0) return {Finding::kFine, name};
  return {Finding::kNote, name + " is older than samerun supports", "use Linux 5.11 or later"};
}

std::string AllowCall(std::string_view call) {
  return fmt::format(
      "under systemd add SystemCallFilter={0}; in a container allow {0} in its seccomp profile",
      call);
}

}  // namespace

std::vector<Finding> ExamineMachine() {
  using enum Finding::Level;
  int yama = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> yama;
  const std::string ptrace_fix =
      yama >= 3   ? "set kernel.yama.ptrace_scope=1 in /etc/sysctl.d and reboot"
      : yama == 2 ? "run sysctl kernel.yama.ptrace_scope=1, or grant CAP_SYS_PTRACE"
                  : AllowCall("ptrace") + "; do not run samerun under a debugger or under itself";
  const std::string cpu_fix =
      "use Linux 5.11 or later; in a virtual machine, pass the host's processor features through";
  return {
      ReadKernelVersion(),
      {yama >= 2 ? kNote : kFine,
       fmt::format("Yama ptrace scope {}{}", yama, yama >= 2 ? " restricts ptrace" : "")},
      prctl(PR_GET_SECCOMP) == 0
          ? Finding{kFine, "no inherited seccomp filter"}
          : Finding{kNote,
                    "a seccomp filter is inherited, from systemd's SystemCallFilter or a "
                    "container's profile; it matters only if a check below fails"},
      Try("ptrace of a child", TraceChild, kBlocker, ptrace_fix),
      Try("ptrace of a parent", TraceParent, kBlocker, ptrace_fix),
      Try("installing a seccomp filter", InstallFilter, kBlocker, AllowCall("seccomp")),
      Try("mapping code from a memfd", MapCodeFromMemfd, kBlocker,
          AllowCall("memfd_create") + "; allow executable memory files in SELinux or AppArmor"),
      Try("writing code through /proc/PID/mem", WriteCode, kBlocker,
          "mount /proc read-write, and boot with proc_mem.force_override=always"),
      Try("writable code, which MemoryDenyWriteExecute forbids", MakeDataExecutable, kNote,
          "none needed, unless the program itself generates code"),
      Try("turning off address randomization", StopRandomizing, kBlocker,
          "set LockPersonality=no; " + AllowCall("personality") + ", with any argument"),
      Try("FSGSBASE", UseFsgsbase, kBlocker, cpu_fix),
      Try("XSAVE", UseXsave, kBlocker, cpu_fix),
      Try("AVX", UseAvx, kBlocker, cpu_fix),
      Try("protection keys", AllocateKey, kNote, "optional: they make page traps cheaper"),
      Try("user namespaces", EnterUserNamespace, kNote,
          "`explore` needs them, and they confine a replay further; see sysctl "
          "user.max_user_namespaces"),
      TryStateFolder(),
  };
}

}  // namespace samerun
