// One guest process, as the supervisor sees it. Only its lane is traced.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <ctime>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <type_traits>
#include <vector>

#include "enforce/patch/patcher.h"
#include "schedstore/support/unique_fd.h"

namespace samerun {

// An address in a tracee, which cannot be dereferenced by accident.
template <typename T>
struct TraceePtr {
  std::uint64_t address;
};

struct MapsEntry {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t offset = 0;
  std::uint64_t inode = 0;
  int protection = 0;
  bool shared = false;
  std::string path{};
  // Only from DetailedMaps.
  std::uint64_t used = 0;  // Bytes of anonymous pages, in memory or swapped out.
  bool dont_fork = false;
  bool wipe_on_fork = false;
};

// Opens "mem", "maps", "smaps", "pagemap" or "fd/N" of a traced process, once our own rights do not
// suffice.
using PartOpener = std::function<UniqueFd(pid_t, const std::string& part)>;
void SetPartOpener(PartOpener opener);

class Tracee final : public CodeMemory {
 public:
  Tracee(pid_t pid, std::uint32_t slot) : pid_(pid), slot_(slot) {}

  pid_t pid() const { return pid_; }
  std::uint32_t slot() const { return slot_; }
  // False until its first exec.
  bool has_agent() const { return patcher_ != nullptr; }

  // After an exec or a fork. What is opened now keeps working after the guest changes its rights.
  void AttachMemory(std::shared_ptr<Patcher> patcher);
  // Opens a file of its folder in /proc.
  UniqueFd OpenPart(const std::string& part, int flags) const;
  Patcher& patcher() const { return *patcher_; }
  const std::shared_ptr<Patcher>& shared_patcher() const { return patcher_; }

  bool Read(std::uint64_t address, std::span<std::byte> bytes) const override;
  bool Write(std::uint64_t address, std::span<const std::byte> bytes) override;
  template <typename T>
  requires std::is_trivially_copyable_v<T> std::optional<T> Load(TraceePtr<T> from)
  const {
    T value{};
    if (!Read(from.address, std::as_writable_bytes(std::span(&value, 1)))) return std::nullopt;
    return value;
  }
  template <typename T>
  requires std::is_trivially_copyable_v<T>
  bool Store(TraceePtr<T> to, const T& value) {
    return Write(to.address, std::as_bytes(std::span(&value, 1)));
  }
  // Faster for many pages. A page that cannot be read comes as zeros.
  void ReadPages(std::uint64_t address, std::span<std::byte> pages) const;
  std::string ReadText(std::uint64_t address) const;

  std::vector<MapsEntry> Maps() const;
  // Slower, since the kernel looks at every page.
  std::vector<MapsEntry> DetailedMaps() const;
  // The kernel's pagemap entries from `address` on.
  void ReadPagemap(std::uint64_t address, std::span<std::uint64_t> entries) const;
  // Nanoseconds for which the process has run.
  std::int64_t CpuTime() const;

  // For a stopped tracee.
  void Resume(int signal = 0) const;
  // Runs one instruction. False if something else stopped it: that is then in `pending_status`,
  // and it must not be resumed.
  bool Step();
  int AwaitStop() const;

  // Has the kernel keep these signals pending, and no others.
  void HoldSignals(std::uint64_t signals);

  std::uint64_t held_signals = 0;
  std::int64_t last_timer_signal = 0;
  std::optional<int> pending_status;
  std::map<std::uint64_t, int> syscall_traps;        // How often each address has trapped.
  std::map<std::uint64_t, SiteKind> wanted_patches;  // Sites that have trapped, and await a jump.
  std::set<pid_t> children;  // The agent tells it of their deaths, so the kernel must not.

 private:
  pid_t pid_;
  std::uint32_t slot_;
  UniqueFd memory_;
  UniqueFd maps_;
  UniqueFd pagemap_;
  std::shared_ptr<Patcher> patcher_;
};

}  // namespace samerun
