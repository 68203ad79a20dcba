// poll and select.
#include <poll.h>

#include <span>

#include "enforce/runtime/admission.h"
#include "enforce/runtime/files.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/replies.h"
#include "enforce/runtime/requests.h"
#include "enforce/runtime/scheduler.h"
#include "enforce/runtime/signals.h"

namespace samerun::agent {
namespace {

// Other threads use these too, so they are filled again after every wait.
std::array<pollfd, kMaxDescriptors> entries;
std::array<pollfd, kMaxDescriptors> for_kernel;

struct Scan {
  long ready = 0;
  bool stale = false;  // The guest may have changed something that only admission would show.
};

Scan ScanEntries(std::span<pollfd> set) {
  Scan scan;
  std::uint32_t asked = 0;
  for (pollfd& entry : set) {
    File* file = FileOf(entry.fd);
    if (file == nullptr) {
      entry.revents = entry.fd < 0 ? 0 : POLLNVAL;
    } else if (file->kind == FileKind::kPollable) {
      for_kernel[asked++] = entry;
      entry.revents = -1;
    } else {
      scan.stale = scan.stale || (file->kind == FileKind::kEpoll && state.files_changed) ||
                   (file->kind == FileKind::kConnection && state.sockets_changed);
      entry.revents =
          static_cast<short>(EventsOf(*file, entry.fd) & (entry.events | POLLERR | POLLHUP));
    }
  }
  if (asked > 0) ReleaseReplies();
  while (asked > 0 && Kernel(SYS_poll, for_kernel.data(), asked, 0) == -EINTR) {
  }
  asked = 0;
  for (pollfd& entry : set) {
    if (entry.revents == -1) entry.revents = for_kernel[asked++].revents;
    scan.ready += entry.revents != 0 ? 1 : 0;
  }
  return scan;
}

// `load` fills `entries` and returns their number. Returns how many are ready; `timeout` keeps
// the time that is left if `report_left`.
template <typename Load>
long AwaitEntries(Load load, std::int64_t& timeout, bool report_left) {
  Deadline deadline;
  bool admitted = false;
  for (bool expired = timeout == 0;;) {
    const long count = load();
    if (count < 0) return count;
    const std::span set(entries.data(), count);
    const Scan scan = ScanEntries(set);
    if (scan.stale && !admitted && (scan.ready > 0 || expired)) {
      admitted = true;
      AwaitAdmission();
      continue;
    }
    if (scan.ready > 0 || expired) {
      if (deadline && report_left) timeout = expired ? 0 : deadline.Remaining();
      return scan.ready;
    }
    EndRequest();
    if (timeout != kNever && !deadline) deadline = Deadline::After(timeout);
    for (const pollfd& entry : set) {
      if (File* file = PeekFile(entry.fd))
        WatchFile(*file, entry.fd, static_cast<std::uint16_t>(entry.events));
    }
    const WakeReason reason = Block(count > 0 ? Wait::kFile : Wait::kSleep, nullptr, deadline);
    if (reason == WakeReason::kSignal) {
      if (deadline && report_left) timeout = deadline.Remaining();
      return kRestartIfUnhandled;
    }
    admitted = true;
    expired = reason == WakeReason::kTimeout;
  }
}

// select's three sets.
class DescriptorSets {
 public:
  explicit DescriptorSets(const Call& call)
      : call_(call), count_(std::min<std::uint32_t>(call.Int(0), kMaxDescriptors)) {}

  long Load() {
    size_ = 0;
    for (std::uint32_t base = 0; base < count_; base += 64) {
      std::array<std::uint64_t, 3> words{};
      for (int set = 0; set < 3; ++set) {
        if (call_[set + 1] != 0 && !WordAt(set, base).Load(words[set])) return -EFAULT;
      }
      for (std::uint64_t left = words[0] | words[1] | words[2]; left != 0; left &= left - 1) {
        const int bit = __builtin_ctzll(left);
        int events = 0;
        for (int set = 0; set < 3; ++set) events |= (words[set] >> bit & 1) != 0 ? kAsked[set] : 0;
        if (base + bit < count_)
          entries[size_++] = {static_cast<int>(base + bit), static_cast<short>(events), 0};
      }
    }
    return size_;
  }

  long Store() const {
    const std::span all(entries.data(), size_);
    if (std::ranges::count(all, POLLNVAL, &pollfd::revents) > 0) return -EBADF;
    long total = 0;
    auto entry = all.begin();
    for (std::uint32_t base = 0; base < count_; base += 64) {
      std::array<std::uint64_t, 3> words{};
      for (; entry != all.end() && Word(entry->fd) < base + 64; ++entry) {
        for (int set = 0; set < 3; ++set) {
          if ((entry->events & kAsked[set]) == 0 || (entry->revents & kReady[set]) == 0) continue;
          words[set] |= 1UL << entry->fd % 64;
          ++total;
        }
      }
      for (int set = 0; set < 3; ++set) {
        if (call_[set + 1] != 0) WordAt(set, base).Store(words[set]);
      }
    }
    return total;
  }

 private:
  static constexpr std::array kAsked{POLLIN, POLLOUT, POLLPRI};
  static constexpr std::array kReady{POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};

  GuestPtr<std::uint64_t> WordAt(int set, std::uint32_t base) const {
    return call_.Ptr<std::uint64_t>(set + 1) + base / 64;
  }

  const Call& call_;
  std::uint32_t count_;
  std::uint32_t size_ = 0;
};

// A look that did not wait and found nothing may be one pass of a spin loop.
long AfterLook(long result, std::int64_t timeout) {
  if (result != 0 || timeout != 0) return result;
  if (Self().signalled) return kRestartIfUnhandled;
  Pause();
  return 0;
}

}  // namespace

long Poll(const Call& call) {
  const auto count = static_cast<std::uint32_t>(call[1]);
  if (count > entries.size()) return -EINVAL;
  std::int64_t timeout = call.Int(2) < 0 ? kNever : call.Int(2) * kMillisecond;
  const bool has_mask = call.number == SYS_ppoll;
  if (has_mask) {
    timeout = call[2] != 0 ? LoadTimespec(call.Ptr<timespec>(2)) : kNever;
    if (timeout < 0) return timeout;
    if (const long error = SetMaskForCall(call.Ptr<SignalSet>(3), call[4])) return error;
  }
  const std::int64_t asked = timeout;
  const long result = AwaitEntries(
      [&] { return call.Ptr<pollfd>(0).Load(entries.data(), count) ? long{count} : -EFAULT; },
      timeout, has_mask);
  if (has_mask && timeout != asked) call.Ptr<timespec>(2).Store(ToTimespec(timeout));
  for (std::uint32_t i = 0; result >= 0 && i < count; ++i) {
    GuestPtr<short>((call.Ptr<pollfd>(0) + i).address() + offsetof(pollfd, revents))
        .Store(entries[i].revents);
  }
  return AfterLook(result, asked);
}

long Select(const Call& call) {
  if (call.Int(0) < 0) return -EINVAL;
  const bool has_mask = call.number == SYS_pselect6;
  std::int64_t timeout = kNever;
  if (call[4] != 0) {
    timespec time{};  // Or a timeval, which has the same layout.
    if (!call.Ptr<timespec>(4).Load(time)) return -EFAULT;
    timeout = has_mask ? ToNanoseconds(time.tv_sec, time.tv_nsec)
                       : ToNanoseconds(time.tv_sec + time.tv_nsec / 1'000'000,
                                       time.tv_nsec % 1'000'000 * 1000);
    if (timeout < 0) return timeout;
  }
  if (std::array<std::uint64_t, 2> mask{}; has_mask && call[5] != 0) {
    if (!call.Ptr<std::uint64_t>(5).Load(mask.data(), 2)) return -EFAULT;
    if (const long error = SetMaskForCall(GuestPtr<SignalSet>(mask[0]), mask[1])) return error;
  }
  const std::int64_t asked = timeout;
  DescriptorSets sets(call);
  const long result = AwaitEntries([&sets] { return sets.Load(); }, timeout, true);
  if (timeout != asked && has_mask) call.Ptr<timespec>(4).Store(ToTimespec(timeout));
  if (timeout != asked && !has_mask) call.Ptr<timeval>(4).Store(ToTimeval(timeout));
  return AfterLook(result < 0 ? result : sets.Store(), asked);
}

}  // namespace samerun::agent
