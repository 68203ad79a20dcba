#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "enforce/runtime/files.h"
#include "enforce/search/agent/calls.h"
#include "enforce/search/agent/search.h"
#include "enforce/search/agent/snapshot.h"
#include "enforce/search/agent/undo.h"

namespace samerun::agent::search {
namespace {

// Spare copies go from here up, where a guest's own descriptors seldom reach.
constexpr int kFirstSpare = 900;

// A descriptor that was open at the snapshot.
struct Original {
  int fd;
  const File* file;
  long offset;  // To go back to; negative if the run has not moved it.
  long spare;   // A copy, if the run has closed it; otherwise negative.
  long flags;
};
FixedVector<Original, kFirstSpare> originals;

Original* OriginalAt(int fd) {
  Original* found = std::ranges::find(originals, fd, &Original::fd);
  return found != originals.end() ? found : nullptr;
}

// Whatever is done to a file that this run has opened goes with it, or was saved by its path.
bool IsNew(const File* file) { return file == nullptr || file->serial > ThisJob().last_old_file; }

// Whether the file's offset is of no account, or will be put back.
bool CanReadAgain(int fd) {
  const File* file = FileOf(fd);
  if (IsNew(file) || IsDiscarded(fd)) return true;
  if (file->kind != FileKind::kPlain) return false;
  for (Original& original : originals) {
    if (original.file == file && original.offset < 0 && OwnsSnapshot()) {
      original.offset = Raw(SYS_lseek, fd, 0, SEEK_CUR);
    }
  }
  return true;
}

bool CanClose(int fd) {
  Original* original = OwnsSnapshot() ? OriginalAt(fd) : nullptr;
  if (original == nullptr || original->spare >= 0) return true;
  // The copy would keep the other end of a pipe from seeing its end.
  if (!IsDiscarded(fd) && FileOf(fd)->kind != FileKind::kPlain) return false;
  original->flags = Raw(SYS_fcntl, fd, F_GETFD) == FD_CLOEXEC ? O_CLOEXEC : 0;
  original->spare = Raw(SYS_fcntl, fd, F_DUPFD_CLOEXEC, kFirstSpare);
  return original->spare >= 0;
}

bool IsExtra(int fd) { return PeekFile(fd) != nullptr && OriginalAt(fd) == nullptr; }

}  // namespace

void NoteOriginalDescriptors() {
  ThisJob().last_old_file = state.file_serial;
  for (int fd = 0; fd < static_cast<int>(ThisProcess().descriptor_end); ++fd) {
    if (const File* file = PeekFile(fd)) originals.PushBack({fd, file, -1, -1, 0});
  }
}

bool PrepareDescriptors(const Call& call) {
  static constexpr auto kOnNewFiles = std::to_array<int>(
      {SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_ftruncate, SYS_fallocate, SYS_flock, SYS_listen,
       SYS_connect, SYS_accept, SYS_accept4, SYS_sendto, SYS_recvfrom, SYS_sendmsg, SYS_recvmsg,
       SYS_shutdown, SYS_setsockopt, SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait});
  if (ThisProcess().descriptor_end >= kFirstSpare) return false;
  const int fd = call.Int(0);
  const File* file = PeekFile(fd);
  switch (call.number) {
    case SYS_close:
      return CanClose(fd);
    case SYS_dup2:
    case SYS_dup3:
      return call.Int(1) < kFirstSpare && CanClose(call.Int(1));
    case SYS_read:
    case SYS_readv:
    case SYS_lseek:
    case SYS_getdents64:
      return CanReadAgain(fd);
    case SYS_write:
    case SYS_writev:
      return IsNew(file) || IsDiscarded(fd);
    case SYS_ioctl:
      return call[1] == TCGETS || call[1] == TIOCGWINSZ || call[1] == FIONREAD ||
             (call[1] == FIONBIO && IsNew(file));
    case SYS_fcntl:
      return call[1] == F_GETFD || call[1] == F_GETFL || call[1] == F_DUPFD ||
             call[1] == F_DUPFD_CLOEXEC || IsNew(file);
    default:
      return IsNew(file) && std::ranges::find(kOnNewFiles, call.number) != kOnNewFiles.end();
  }
}

void NoteAllPositions() {
  for (const Original& original : originals) CanReadAgain(original.fd);
}

bool UndoDescriptors() {
  for (int fd = 0; fd < static_cast<int>(ThisProcess().descriptor_end); ++fd) {
    if (IsExtra(fd)) Raw(SYS_close, fd);
  }
  for (Original& original : originals) {
    // The kernel would go on reporting it.
    if (original.file->registered && !IsNew(original.file)) return false;
    if (original.spare >= 0) {
      Raw(SYS_dup3, original.spare, original.fd, original.flags);
      Raw(SYS_close, original.spare);
    }
    if (original.offset >= 0) Raw(SYS_lseek, original.fd, original.offset, SEEK_SET);
    original.offset = original.spare = -1;
  }
  return true;
}

bool DescriptorsAreOriginal() {
  for (int fd = 0; fd < static_cast<int>(ThisProcess().descriptor_end); ++fd) {
    if (IsExtra(fd)) return false;
  }
  return std::ranges::all_of(originals, [](const Original& original) {
    return original.offset < 0 && original.spare < 0;
  });
}

}  // namespace samerun::agent::search
