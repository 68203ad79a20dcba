#include "supervisor/explore/sandbox.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <mntent.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "schedstore/support/error.h"
#include "schedstore/support/unique_fd.h"

namespace samerun {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Refuse(const std::string& what) {
  throw UserError(
      Cause{fmt::format("cannot give the search private files and network: {}: {}", what,
                        ErrnoText())},
      Remedy{"allow user namespaces and overlayfs (sysctl user.max_user_namespaces; in Docker, "
             "--privileged), or run `samerun record --chaos` on a copy of the data"});
}

void Require(long result, const std::string& what) {
  if (result < 0) Refuse(what);
}

UniqueFd Hold(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}
std::string PathOf(const UniqueFd& fd) { return fmt::format("/proc/self/fd/{}", fd.get()); }

void Bind(const std::string& from, const std::string& to) {
  Require(mount(from.c_str(), to.c_str(), nullptr, MS_BIND, nullptr), "bind " + to);
}

void MapIds(uid_t uid, gid_t gid) {
  const auto put = [](const char* path, const std::string& text) {
    Require(std::ofstream(path) << text << std::flush ? 0 : -1, path);
  };
  put("/proc/self/setgroups", "deny");
  put("/proc/self/uid_map", fmt::format("{0} {0} 1", uid));
  put("/proc/self/gid_map", fmt::format("{0} {0} 1", gid));
}

// Lays a writable layer, which is kept in memory, over every folder that can take one.
class Layers {
 public:
  Layers() {
    FILE* table = setmntent("/proc/self/mounts", "r");
    Require(table != nullptr ? 0 : -1, "/proc/self/mounts");
    while (const mntent* entry = getmntent(table)) mounts_.emplace_back(entry->mnt_dir);
    endmntent(table);
  }

  // A layer would hide the mounts beneath its folder, so such a folder stays read-only itself.
  void Cover(const std::string& folder) {
    if (!HasMountsBeneath(folder)) return Lay(folder, Hold(folder));
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      const std::string path = entry.path();
      const fs::file_status status = entry.symlink_status(error);
      if (path == "/dev" || path == "/proc" || path == "/sys") continue;
      if (fs::is_directory(status)) Cover(path);
      if (fs::is_socket(status) || fs::is_fifo(status)) Bind("/dev/null", path);
    }
  }

  void Lay(const std::string& folder, const UniqueFd& lower) {
    struct stat status {};
    if (!lower || HasMountsBeneath(folder) || fstat(lower.get(), &status) != 0) return;
    const std::string upper = fmt::format("/dev/.samerun/{}", ++tried_);
    const std::string work = upper + "w";
    Require(mkdir(upper.c_str(), 0700) | mkdir(work.c_str(), 0700), "mkdir");
    // In a user namespace it stays ours, and must not give us rights that we lack.
    const bool same_owner = chown(upper.c_str(), status.st_uid, status.st_gid) == 0;
    const mode_t mode = status.st_mode & 07777;
    chmod(upper.c_str(), same_owner ? mode : (mode & ~0700U) | (mode & 07) << 6);
    const std::string options = fmt::format("lowerdir={},upperdir={},workdir={}{}", PathOf(lower),
                                            upper, work, geteuid() != 0 ? ",userxattr" : "");
    if (mount("samerun", folder.c_str(), "overlay", 0, options.c_str()) == 0) any_ = true;
  }

  bool any() const { return any_; }

 private:
  bool HasMountsBeneath(const std::string& folder) const {
    const std::string prefix = folder == "/" ? folder : folder + "/";
    return std::ranges::any_of(mounts_,
                               [&](const std::string& point) { return point.starts_with(prefix); });
  }

  std::vector<std::string> mounts_;
  int tried_ = 0;
  bool any_ = false;
};

void ReplaceDevices(const std::string& scratch, std::uint64_t room) {
  const UniqueFd devices = Hold("/dev");
  const UniqueFd real_scratch = Hold(scratch);
  Require(mount("samerun", "/dev", "tmpfs", 0, fmt::format("mode=755,size={}", room).c_str()),
          "tmpfs");
  for (const std::string name : {"/null", "/zero", "/full", "/random", "/urandom"}) {
    std::ofstream("/dev" + name).close();
    Bind(PathOf(devices) + name, "/dev" + name);
  }
  fs::create_symlink("/proc/self/fd", "/dev/fd");
  for (int fd = 0; const char* name : {"/dev/stdin", "/dev/stdout", "/dev/stderr"}) {
    fs::create_symlink(fmt::format("fd/{}", fd++), name);
  }
  fs::create_directory("/dev/shm");
  chmod("/dev/shm", 01777);
  fs::create_directories(kScratchInside);
  Bind(PathOf(real_scratch), kScratchInside);
  mount_attr writable{
      .attr_set = 0, .attr_clr = MOUNT_ATTR_RDONLY, .propagation = 0, .userns_fd = 0};
  Require(mount_setattr(AT_FDCWD, kScratchInside, 0, &writable, sizeof writable), scratch);
}

void MakeFilesPrivate(const std::string& scratch, std::uint64_t room, bool in_user_namespace) {
  const std::string start = fs::current_path();
  Layers layers;
  mount_attr frozen{MOUNT_ATTR_RDONLY, 0, MS_PRIVATE, 0};
  Require(mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &frozen, sizeof frozen), "mount_setattr");
  // In a user namespace, a layer cannot take a change beneath a folder of another owner.
  const UniqueFd real_start = Hold(".");
  const UniqueFd real_var_tmp = Hold("/var/tmp");
  ReplaceDevices(scratch, room);
  layers.Cover("/");
  if (in_user_namespace) layers.Lay("/var/tmp", real_var_tmp);
  if (in_user_namespace) layers.Lay(start, real_start);
  Require(layers.any() ? 0 : -1, "overlayfs");
  Require(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr), "/proc");
  // A folder that cannot be reached by name is still the working one, and read-only.
  std::error_code ignored;
  fs::current_path(start, ignored);
}

void StartLoopback() {
  const UniqueFd socket_fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{{"lo"}, {}};
  request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  Require(ioctl(socket_fd.get(), SIOCSIFFLAGS, &request), "loopback");
  // Closed connections would use up the ports of later runs. The setting is the new network's own.
  std::ofstream("/proc/sys/net/ipv4/tcp_max_tw_buckets") << 0;
}

UniqueFd LogIn(const std::string& scratch) {
  return UniqueFd(open((scratch + kLogName).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
}

[[noreturn]] void RunAndExit(const UniqueFd& log, const Child::Body& body) {
  try {
    body();
    _exit(0);
  } catch (const std::exception& error) {
    dup2(log.get(), STDERR_FILENO);
    Say(error.what());
  }
  _exit(kOwnFailureStatus);
}

void Detach() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setsid();
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  const UniqueFd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) dup2(null.get(), fd);
  // What we inherited may lead to real data.
  close_range(STDERR_FILENO + 1, UINT32_MAX, CLOSE_RANGE_CLOEXEC);
}

}  // namespace

void OpenLog(const std::string& scratch) { dup2(LogIn(scratch).get(), STDERR_FILENO); }

pid_t Fork(const std::string& scratch, const Child::Body& body) {
  const pid_t pid = CheckCall(fork(), "fork");
  if (pid == 0) RunAndExit(LogIn(scratch), body);
  return pid;
}

Child::Child(const std::string& scratch, const Body& body)
    : pid_(Fork(scratch, [&body] {
        Detach();
        body();
      })) {}

Child::Child(const std::string& scratch, std::uint64_t room, const Body& body) {
  constexpr long kFlags = CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC | SIGCHLD;
  const uid_t uid = geteuid();
  const gid_t gid = getegid();
  // A file that was opened for writing inside would keep its mount from becoming read-only.
  const UniqueFd log = LogIn(scratch);
  long pid = syscall(SYS_clone, kFlags, 0, 0, 0, 0);
  const bool in_user_namespace = pid < 0;
  if (in_user_namespace) pid = syscall(SYS_clone, kFlags | CLONE_NEWUSER, 0, 0, 0, 0);
  Require(pid, "namespaces");
  pid_ = static_cast<pid_t>(pid);
  if (pid != 0) return;
  RunAndExit(log, [&] {
    if (in_user_namespace) MapIds(uid, gid);
    Detach();
    MakeFilesPrivate(scratch, room, in_user_namespace);
    StartLoopback();
    body();
  });
}

Child::~Child() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

bool Child::Ended() {
  if (pid_ != 0 && waitpid(pid_, &status_, WNOHANG) != 0) pid_ = 0;
  return pid_ == 0;
}

}  // namespace samerun
