#include <asm/termbits.h>
#include <fcntl.h>
#include <linux/close_range.h>
#include <linux/fs.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "enforce/runtime/files.h"
#include "enforce/runtime/journal.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/requests.h"
#include "enforce/syscalls/quirks.h"

namespace samerun::agent {
namespace {

// Each fork copies the table of descriptors up to the highest.
constexpr rlim_t kHighestOwnDescriptor = 1 << 16;

// `copy` is a duplicate of `own`, unless this is a replay.
void Renumber(int& own, int copy) {
  if (Replaying() && Failed(Raw(SYS_dup2, own, copy))) {
    Fail(
        "the recorded guest had a higher limit on descriptors; raise the hard one with ulimit -Hn");
  }
  Raw(SYS_close, std::exchange(own, copy));
}

// The guest wants this number, so ours moves.
void MoveOwnDescriptor(int fd) {
  if (!IsOwnDescriptor(fd)) return;
  int& own = *std::ranges::find(ThisProcess().own_fds, fd);
  const auto moved = static_cast<int>(journal::Input(Tag::kValue, [fd] {
    long copy = -1;
    for (int least = fd; copy < 0 && least > 2; least /= 2)
      copy = Raw(SYS_fcntl, fd, F_DUPFD, least);
    return copy;
  }));
  if (moved < 0) Fail("the guest has used up its descriptors; raise its limit with ulimit -n");
  Renumber(own, moved);
}

// A duplicate of `fd` past a limit that the guest is about to set, if the hard limit allows one.
long CopyPast(rlim_t limit, int fd) {
  rlimit old{};
  Raw(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &old);
  const rlim_t room = limit + 2UL * kOwnFdCount;
  const rlimit wider{room, std::max(room, old.rlim_max)};
  if (Failed(Raw(SYS_prlimit64, 0, RLIMIT_NOFILE, &wider, nullptr))) return -1;
  const long copy = Raw(SYS_fcntl, fd, F_DUPFD, limit);
  Raw(SYS_prlimit64, 0, RLIMIT_NOFILE, &old, nullptr);
  return copy;
}

long ShareFile(int fd, const Call& call) {
  if (PeekFile(fd) == nullptr && FileOf(fd) == nullptr) return -EBADF;
  const long copy = PassWith(call, {});
  return copy == fd ? copy : AddDescriptor(copy, *PeekFile(fd));
}

void ForgetMode(int fd) {
  if (File* file = PeekFile(fd)) file->mode_known = false;
}

// How much the kernel writes for a request that is older than the encoding of sizes.
std::uint16_t LegacyOutputSize(std::uint32_t request) {
  switch (request) {
    case TCGETS:
      return sizeof(termios);
    case TIOCGWINSZ:
      return sizeof(winsize);
    case FIONREAD:
    case TIOCOUTQ:
    case TIOCGPGRP:
    case TIOCGSID:
    case TIOCGETD:
    case TIOCMGET:
    case SIOCATMARK:
    case SIOCGPGRP:
    case SIOCOUTQNSD:
    case BLKSSZGET:
    case BLKPBSZGET:
    case FIGETBSZ:
      return sizeof(int);
    case FIOQSIZE:
    case BLKGETSIZE:
      return sizeof(long);
    default:
      return request >= SIOCGIFNAME && request <= SIOCSIFMAP ? sizeof(ifreq) : 0;
  }
}

long ListInterfaces(const Call& call) {
  const long result = PassWith(call, {Struct<ifconf>(2)});
  ifconf list{};
  if (result == 0 && call.Ptr<ifconf>(2).Load(list) && list.ifc_buf != nullptr) {
    journal::Begin(Tag::kValue);
    journal::Bytes(Word(list.ifc_buf), list.ifc_len);
    journal::End();
  }
  return result;
}

}  // namespace

long Close(const Call& call) {
  if (IsOwnDescriptor(call.Int(0))) return -EBADF;
  if (PeekFile(call.Int(0)) == Self().client) EndRequest();
  const long result = Pass(call);
  DropDescriptor(ThisProcess(), call.Int(0));
  return result;
}

long CloseRange(const Call& call) {
  const auto first = static_cast<std::uint32_t>(call[0]);
  const auto last = static_cast<std::uint32_t>(call[1]);
  if (first > last) return -EINVAL;
  std::array<int, kOwnFdCount> own = ThisProcess().own_fds;
  std::ranges::sort(own);
  const std::uint64_t flags = call[2] & ~std::uint64_t{CLOSE_RANGE_UNSHARE};
  std::uint64_t from = first;
  long result = 0;
  for (const int fd : own) {
    if (fd < 0 || Word(fd) < from || Word(fd) > last) continue;
    if (Word(fd) > from) result = Kernel(SYS_close_range, from, fd - 1, flags);
    from = fd + 1;
  }
  if (from <= last) result = Kernel(SYS_close_range, from, last, flags);
  for (std::uint64_t fd = first;
       result == 0 && flags == 0 && fd <= last && fd < ThisProcess().descriptor_end; ++fd) {
    DropDescriptor(ThisProcess(), static_cast<int>(fd));
  }
  return result;
}

long Duplicate(const Call& call) {
  if (call.number != SYS_dup) MoveOwnDescriptor(call.Int(1));
  return ShareFile(call.Int(0), call);
}

long DescriptorPair(const Call& call) {
  const long result = Pass(call);
  std::array<int, 2> pair{};
  if (result < 0 || !call.Ptr<int>(call.number == SYS_socketpair ? 3 : 0).Load(pair.data(), 2)) {
    return result;
  }
  return std::min({AddDescriptor(pair[0]), AddDescriptor(pair[1]), 0L});
}

long Fcntl(const Call& call) {
  if (IsOwnDescriptor(call.Int(0))) return -EBADF;
  switch (call.Int(1)) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
      return ShareFile(call.Int(0), call);
    case F_SETFL:
      ForgetMode(call.Int(0));
      return Pass(call);
    case F_GETLK:
    case F_OFD_GETLK:
      return PassWith(call, {Struct<struct flock>(2)});
    case F_GETOWN_EX:
    case F_GET_RW_HINT:
      return PassWith(call, {Fixed(2, 8)});
    case F_SETLKW:
    case F_OFD_SETLKW: {
      const long result = Pass(call.With(1, call.Int(1) == F_SETLKW ? F_SETLK : F_OFD_SETLK));
      return result == -EAGAIN || result == -EACCES ? Offload(call, Wait::kCall, {}) : result;
    }
    default:
      return Pass(call);
  }
}

// setrlimit and prlimit64. A server may count on having every descriptor below its limit.
long SetLimit(const Call& call) {
  const int first = call.number == SYS_prlimit64 ? 1 : 0;
  const bool own = first == 0 || call.Int(0) == 0 || call.Int(0) == ThisProcess().pid;
  rlimit limit{};
  if (!KeepsFirstQuirks() && own && call.Int(first) == RLIMIT_NOFILE && call[first + 1] != 0 &&
      call.Ptr<rlimit>(first + 1).Load(limit) && limit.rlim_cur <= kHighestOwnDescriptor) {
    for (int& fd : ThisProcess().own_fds) {
      if (fd < 0 || Word(fd) >= limit.rlim_cur) continue;
      const long copy = journal::Input(Tag::kValue, [&] { return CopyPast(limit.rlim_cur, fd); });
      if (copy >= 0) Renumber(fd, static_cast<int>(copy));
    }
  }
  return first == 0 ? Pass(call) : OnThread(call);
}

long Flock(const Call& call) {
  const long result = Pass(call.With(1, call[1] | LOCK_NB));
  return result == -EAGAIN && (call[1] & LOCK_NB) == 0 ? Offload(call, Wait::kCall, {}) : result;
}

long Ioctl(const Call& call) {
  if (IsOwnDescriptor(call.Int(0))) return -EBADF;
  const auto request = static_cast<std::uint32_t>(call[1]);
  if (request == FIONBIO) ForgetMode(call.Int(0));
  if (request == SIOCGIFCONF) return ListInterfaces(call);
  // A recording could not show what these copy to stdout. Programs fall back to writing.
  const File* file = PeekFile(call.Int(0));
  if (Journaling() && request == FICLONE && file != nullptr && file->stream != 0)
    return -EOPNOTSUPP;
  const bool writes = (_IOC_DIR(request) & _IOC_READ) != 0;
  const long result =
      MayBlockWith(call, {Fixed(2, writes ? _IOC_SIZE(request) : LegacyOutputSize(request))});
  return request == TIOCGPTPEER ? AddDescriptor(result) : result;
}

}  // namespace samerun::agent
