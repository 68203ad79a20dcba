// Calls that take a path. The kernel knows only the lane, so a thread's folder in /proc is the
// lane's, apart from its name.
#include <fcntl.h>
#include <sys/mman.h>

#include <array>
#include <string_view>

#include "enforce/runtime/files.h"
#include "enforce/runtime/kernel.h"
#include "enforce/runtime/lifecycle.h"

namespace samerun::agent {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kThreadSelf = "/proc/thread-self";

class Path {
 public:
  Path() = default;
  // Empty unless it is a short path under /proc or /dev.
  explicit Path(GuestPtr<char> address) {
    for (char next = 1; next != '\0';) {
      const bool other = size_ == 5 && text() != "/proc" && text() != "/dev/";
      if (other || size_ + 1 == text_.size() || !(address + size_).Load(next)) {
        size_ = 0;
        return;
      }
      if (next != '\0') text_[size_++] = next;
    }
  }

  std::string_view text() const { return {text_.data(), size_}; }
  Path& operator<<(std::string_view more) {
    for (const char next : more) {
      if (size_ + 1 < text_.size()) text_[size_++] = next;
    }
    return *this;
  }
  Path& operator<<(int number) {
    int power = 1;
    while (number / power >= 10) power *= 10;
    for (; power > 0; power /= 10) *this << std::string_view(&"0123456789"[number / power % 10], 1);
    return *this;
  }

 private:
  std::array<char, 96> text_{};
  std::size_t size_ = 0;
};

bool Skip(std::string_view& text, std::string_view prefix) {
  if (text.size() < prefix.size() || std::string_view(text.data(), prefix.size()) != prefix) {
    return false;
  }
  text.remove_prefix(prefix.size());
  return true;
}

int SkipNumber(std::string_view& text) {
  int number = 0;
  for (; !text.empty() && text[0] >= '0' && text[0] <= '9' && number < INT32_MAX / 10 - 1;
       text.remove_prefix(1)) {
    number = number * 10 + text[0] - '0';
  }
  return number;
}

// The thread whose folder the path is in; `rest` keeps what follows the folder.
Thread* ThreadOfPath(std::string_view& rest) {
  if (Skip(rest, kThreadSelf)) return &Self();
  if (!Skip(rest, "/proc/") || (!Skip(rest, "self") && SkipNumber(rest) != ThisProcess().pid) ||
      !Skip(rest, "/task/")) {
    return nullptr;
  }
  Thread* thread = FindThread(SkipNumber(rest));
  return thread != nullptr && thread->process == &ThisProcess() ? thread : nullptr;
}

long OpenName(const Thread& thread, int flags) {
  const long fd =
      AddDescriptor(Kernel(SYS_memfd_create, "comm", (flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0));
  if (fd < 0) return fd;
  Path line;
  line << thread.name.data() << "\n";
  Kernel(SYS_pwrite64, fd, line.text().data(), line.text().size(), 0);
  PeekFile(static_cast<int>(fd))->names_thread = thread.tid;
  return fd;
}

// The descriptor that a path such as /dev/stdout opens again, or -1.
int DescriptorOfPath(std::string_view path) {
  if (path == "/dev/stdout"sv) return 1;
  if (path == "/dev/stderr"sv) return 2;
  return Skip(path, "/dev/fd/") || Skip(path, "/proc/self/fd/") ? SkipNumber(path) : -1;
}

}  // namespace

long Open(const Call& call) {
  const int at = call.number == SYS_open ? 0 : 1;
  const int flags = call.Int(at + 1);
  const Path path(call.Ptr<char>(at));
  std::string_view rest = path.text();
  const Thread* thread = ThreadOfPath(rest);
  if (thread != nullptr && rest == "/comm"sv) return OpenName(*thread, flags);
  Path of_lane;
  if (thread != nullptr) of_lane << kThreadSelf << rest;
  const long fd =
      AddDescriptor(MayBlock(thread != nullptr ? call.With(at, of_lane.text().data()) : call));
  if (fd < 0) return fd;
  File& file = *PeekFile(static_cast<int>(fd));
  file.nonblocking = (flags & O_NONBLOCK) != 0;
  file.synchronous = (flags & (O_DIRECT | O_DSYNC)) != 0;
  file.mode_known = true;
  if (const File* original = PeekFile(DescriptorOfPath(path.text())))
    file.stream = original->stream;
  return fd;
}

long ReadLink(const Call& call) {
  if (Path(call.Ptr<char>(0)).text() != kThreadSelf) return Pass(call);
  Path target;
  target << ThisProcess().pid << "/task/" << Self().tid;
  const std::uint64_t size = std::min(target.text().size(), call[2]);
  return call.Ptr<char>(1).Store(target.text().data(), size) ? static_cast<long>(size) : -EFAULT;
}

}  // namespace samerun::agent
