#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>

#include "enforce/search/agent/calls.h"
#include "enforce/search/agent/search.h"
#include "enforce/search/agent/undo.h"

namespace samerun::agent::search {
namespace {

constexpr int kNone = -1;

// The arguments of a call that name what it changes. With no folder it is the working one, and with
// no path it is the descriptor's own file.
struct Target {
  int number;
  int folder;
  int path;
  bool moves = false;
};
constexpr auto kTargets = std::to_array<Target>({
    {SYS_open, kNone, 0},         {SYS_openat, 0, 1},          {SYS_creat, kNone, 0},
    {SYS_truncate, kNone, 0},     {SYS_unlink, kNone, 0},      {SYS_unlinkat, 0, 1},
    {SYS_mkdir, kNone, 0},        {SYS_mkdirat, 0, 1},         {SYS_rmdir, kNone, 0},
    {SYS_chmod, kNone, 0},        {SYS_fchmodat, 0, 1},        {SYS_fchmod, 0, kNone},
    {SYS_chown, kNone, 0},        {SYS_fchownat, 0, 1},        {SYS_fchown, 0, kNone},
    {SYS_utime, kNone, 0},        {SYS_utimensat, 0, 1},       {SYS_rename, kNone, 0, true},
    {SYS_rename, kNone, 1, true}, {SYS_renameat, 0, 1, true},  {SYS_renameat, 2, 3, true},
    {SYS_renameat2, 0, 1, true},  {SYS_renameat2, 2, 3, true}, {SYS_link, kNone, 0},
    {SYS_link, kNone, 1},         {SYS_linkat, 0, 1},          {SYS_linkat, 2, 3},
});

// The path from the root of `name`, which is relative to `folder`. False if it is too long.
bool Resolve(int folder, GuestPtr<char> name, SavedPath::Name& path) {
  char first = '\0';
  if (name && !name.Load(first)) return false;
  long size = 0;
  if (first != '/') {
    std::array<char, 32> link{"/proc/self/fd/"};
    char* digit = std::ranges::find(link, '\0');
    for (int rest = folder / 10; rest > 0; rest /= 10) ++digit;
    for (int rest = folder; rest >= 0; rest = rest < 10 ? -1 : rest / 10) {
      *digit-- = static_cast<char>('0' + rest % 10);
    }
    size = Raw(SYS_readlink, folder == AT_FDCWD ? "/proc/self/cwd" : link.data(), path.data(),
               path.size() - 1);
    if (size < 0) return false;
    if (first != '\0') path[size++] = '/';
  }
  for (std::uint64_t i = 0; size + i < path.size(); ++i) {
    if (first != '\0' && !(name + i).Load(path[size + i])) return false;
    if (path[size + i] == '\0') return true;
  }
  return false;
}

bool SaveContent(SavedPath& saved) {
  Job& job = ThisJob();
  const long fd = Raw(SYS_open, saved.name.data(), O_RDONLY);
  saved.start = job.contents.size();
  const std::uint64_t room = kMaxSavedBytes - saved.start;
  const long size =
      Word(saved.status.st_size) < room ? Raw(SYS_read, fd, job.contents.end(), room) : -1;
  Raw(SYS_close, fd);
  if (size != saved.status.st_size) return false;
  job.contents.Truncate(saved.start + size);
  return true;
}

bool Save(int folder, GuestPtr<char> name, bool moves) {
  SavedPath saved{};
  if (!Resolve(folder, name, saved.name)) return false;
  const long error = Raw(SYS_lstat, saved.name.data(), &saved.status);
  const mode_t mode = saved.status.st_mode;
  // The paths beneath a folder would change with it.
  if (moves && S_ISDIR(mode)) return false;
  auto& paths = ThisJob().saved_paths;
  if (std::ranges::find(paths, saved.name, &SavedPath::name) != paths.end()) return true;
  if (error != 0) return error != -ENOENT || paths.PushBack(saved);
  const bool whole =
      S_ISDIR(mode) || (S_ISREG(mode) && saved.status.st_nlink == 1 && SaveContent(saved));
  return whole && paths.PushBack(saved);
}

bool Restore(const SavedPath& saved) {
  const char* const name = saved.name.data();
  const struct stat& status = saved.status;
  if (status.st_mode == 0) {
    long error = Raw(SYS_unlink, name);
    if (error == -EISDIR) error = Raw(SYS_rmdir, name);
    return error == 0 || error == -ENOENT;
  }
  if (S_ISDIR(status.st_mode)) {
    Raw(SYS_unlink, name);  // The run may have left a file in its place.
    const long error = Raw(SYS_mkdir, name, S_IRWXU);
    if (error != 0 && error != -EEXIST) return false;
  } else {
    const long fd = Raw(SYS_open, name, O_WRONLY | O_CREAT | O_TRUNC, S_IRWXU);
    const long size = Raw(SYS_write, fd, &ThisJob().contents[saved.start], status.st_size);
    Raw(SYS_close, fd);
    if (size != status.st_size) return false;
  }
  // Where these are refused, so were the run's.
  Raw(SYS_chown, name, status.st_uid, status.st_gid);
  Raw(SYS_chmod, name, status.st_mode);
  const std::array times{status.st_atim, status.st_mtim};
  Raw(SYS_utimensat, AT_FDCWD, name, times.data(), 0);
  return true;
}

// The sandbox has only devices that keep nothing.
bool OpensDevice(const Call& call) {
  struct stat status {};
  const bool at = call.number == SYS_openat;
  Raw(SYS_newfstatat, at ? call.Int(0) : AT_FDCWD, call[at ? 1 : 0], &status, 0);
  return S_ISCHR(status.st_mode);
}

bool PrepareBind(const Call& call) {
  sockaddr_un address{};
  const std::uint64_t size = std::min(call[2], sizeof address - 1);
  if (!call.Ptr<char>(1).Load(reinterpret_cast<char*>(&address), size)) return false;
  int type = 0;
  socklen_t type_size = sizeof type;
  Raw(SYS_getsockopt, call[0], SOL_SOCKET, SO_TYPE, &type, &type_size);
  // The last run's connections may still be closing.
  const int yes = 1;
  if (type == SOCK_STREAM) Raw(SYS_setsockopt, call[0], SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  return address.sun_family != AF_UNIX || address.sun_path[0] == '\0' ||
         Save(AT_FDCWD, GuestPtr<char>(Word(&address.sun_path[0])), false);
}

}  // namespace

bool PreparePaths(const Call& call) {
  if (call.number == SYS_bind) return PrepareBind(call);
  if ((call.number == SYS_open || call.number == SYS_openat) &&
      (!OpensToWrite(call) || OpensDevice(call))) {
    return true;
  }
  bool known = false;
  for (const Target& target : kTargets) {
    if (target.number != call.number) continue;
    known = true;
    if (!Save(target.folder != kNone ? call.Int(target.folder) : AT_FDCWD,
              GuestPtr<char>(target.path != kNone ? call[target.path] : 0), target.moves)) {
      return false;
    }
  }
  return known;
}

bool UndoPaths() {
  Job& job = ThisJob();
  for (std::uint32_t i = job.saved_paths.size(); i-- > 0;) {
    if (!Restore(job.saved_paths[i])) return false;
  }
  job.saved_paths.Truncate(0);
  job.contents.Truncate(0);
  return true;
}

}  // namespace samerun::agent::search
