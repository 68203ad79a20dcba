#include "supervisor/trace/tracee.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>

#include "enforce/shared/world.h"
#include "schedstore/support/error.h"

namespace samerun {
namespace {

PartOpener part_opener;

void AddDetail(std::string_view line, MapsEntry& entry) {
  if (line.starts_with("Anonymous:") || line.starts_with("Swap:") ||
      line.find("_Hugetlb:") != std::string::npos) {
    entry.used += 1024 * std::stoull(std::string(line.substr(line.find(':') + 1)));
  } else if (line.starts_with("VmFlags:")) {
    entry.dont_fork = line.find(" dc") != std::string::npos;
    entry.wipe_on_fork = line.find(" wf") != std::string::npos;
  }
}

std::vector<MapsEntry> ReadMaps(const UniqueFd& file) {
  std::string text;
  std::array<char, 16384> chunk{};
  for (ssize_t size = 0;
       (size = pread(file.get(), chunk.data(), chunk.size(), std::ssize(text))) > 0;) {
    text.append(chunk.data(), size);
  }
  std::vector<MapsEntry> entries;
  for (std::size_t at = 0, end = 0; (end = text.find('\n', at)) != std::string::npos;
       at = end + 1) {
    text[end] = '\0';
    if (std::isupper(static_cast<unsigned char>(text[at])) != 0 && !entries.empty()) {
      AddDetail(&text[at], entries.back());
      continue;
    }
    MapsEntry entry;
    std::array<char, 5> rights{};
    int path_at = 0;
    if (std::sscanf(&text[at], "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n",
                    &entry.start, &entry.end, rights.data(), &entry.offset, &entry.inode,
                    &path_at) < 5) {
      continue;
    }
    entry.protection = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) |
                       (rights[2] == 'x' ? PROT_EXEC : 0);
    entry.shared = rights[3] == 's';
    entry.path = &text[at + path_at];
    entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace

void SetPartOpener(PartOpener opener) { part_opener = std::move(opener); }

UniqueFd Tracee::OpenPart(const std::string& part, int flags) const {
  UniqueFd file(open(fmt::format("/proc/{}/{}", pid_, part).c_str(), flags | O_CLOEXEC));
  if (file || errno != EACCES || !part_opener) return file;
  file = part_opener(pid_, part);
  errno = EACCES;
  return file;
}

void Tracee::AttachMemory(std::shared_ptr<Patcher> patcher) {
  memory_ = OpenPart("mem", O_RDWR);
  if (!memory_ && errno != ESRCH) {
    throw UserError(
        Cause{fmt::format("cannot open the memory of process {}: {}", pid_, ErrnoText())},
        Remedy{"a program that is unreadable, or forks after making itself undumpable, "
               "needs samerun to run as root"});
  }
  maps_ = OpenPart("maps", O_RDONLY);
  pagemap_ = OpenPart("pagemap", O_RDONLY);
  patcher_ = std::move(patcher);
}

bool Tracee::Read(std::uint64_t address, std::span<std::byte> bytes) const {
  return pread(memory_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) ==
         std::ssize(bytes);
}

bool Tracee::Write(std::uint64_t address, std::span<const std::byte> bytes) {
  return pwrite(memory_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) ==
         std::ssize(bytes);
}

void Tracee::ReadPages(std::uint64_t address, std::span<std::byte> pages) const {
  const iovec local{pages.data(), pages.size()};
  const iovec remote{reinterpret_cast<void*>(address), pages.size()};
  const ssize_t done = std::max<ssize_t>(process_vm_readv(pid_, &local, 1, &remote, 1, 0), 0);
  if (done == 0 && Read(address, pages)) return;
  for (std::size_t offset = PageFloor(done); offset < pages.size(); offset += kPageSize) {
    const auto page = pages.subspan(offset, kPageSize);
    if (!Read(address + offset, page)) std::ranges::fill(page, std::byte{});
  }
}

std::string Tracee::ReadText(std::uint64_t address) const {
  std::string text;
  while (text.size() < kPageSize) {
    const char next = Load(TraceePtr<char>{address + text.size()}).value_or('\0');
    if (next == '\0') break;
    text += next;
  }
  return text;
}

std::vector<MapsEntry> Tracee::Maps() const { return ReadMaps(maps_); }

std::vector<MapsEntry> Tracee::DetailedMaps() const {
  return ReadMaps(OpenPart("smaps", O_RDONLY));
}

void Tracee::ReadPagemap(std::uint64_t address, std::span<std::uint64_t> entries) const {
  const auto offset = static_cast<off_t>(address / kPageSize * sizeof(std::uint64_t));
  if (pread(pagemap_.get(), entries.data(), entries.size_bytes(), offset) !=
      static_cast<ssize_t>(entries.size_bytes())) {
    std::ranges::fill(entries, ~std::uint64_t{0});  // Any of them may be present.
  }
}

std::int64_t Tracee::CpuTime() const {
  constexpr int kScheduledTime = 2;
  timespec time{};
  clock_gettime(static_cast<clockid_t>(~static_cast<unsigned>(pid_) << 3 | kScheduledTime), &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

// A tracee that was killed meanwhile fails every request, and is then reported as dead.
void Tracee::Resume(int signal) const { ptrace(PTRACE_CONT, pid_, 0, signal); }

void Tracee::HoldSignals(std::uint64_t signals) {
  held_signals = signals;
  ptrace(PTRACE_SETSIGMASK, pid_, sizeof signals, &signals);
}

int Tracee::AwaitStop() const {
  // A death stays to be collected by the supervisor's loop, which may have files to finish first.
  siginfo_t info{};
  while (waitid(P_PID, pid_, &info, WEXITED | WSTOPPED | WNOWAIT | __WALL) != 0 && errno == EINTR) {
  }
  int status = 0;
  if (info.si_code == CLD_TRAPPED) waitpid(pid_, &status, __WALL | WNOHANG);
  return status;
}

bool Tracee::Step() {
  ptrace(PTRACE_SINGLESTEP, pid_, 0, 0);
  const int status = AwaitStop();
  siginfo_t info{};
  if (status >> 8 == SIGTRAP && ptrace(PTRACE_GETSIGINFO, pid_, 0, &info) == 0 &&
      info.si_code == TRAP_TRACE) {
    return true;
  }
  pending_status = status;
  return false;
}

}  // namespace samerun
