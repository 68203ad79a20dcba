#include "supervisor/gdb/checkpoints.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <utility>

namespace samerun {
namespace {

constexpr std::size_t kFewest = 6;
constexpr std::size_t kMost = 128;
constexpr std::size_t kMostProcesses = 512;
constexpr std::uint64_t kRecentUses = 4;
// Gaps grow with the distance from the present, between these two.
constexpr std::int64_t kNear = 200 * kMillisecond;
constexpr std::int64_t kFar = 5 * kSecond;

bool IsMemoryShort() {
  std::ifstream figures("/proc/meminfo");
  std::uint64_t total = 0;
  std::string name, unit;
  for (std::uint64_t size = 0; figures >> name >> size >> unit;) {
    if (name == "MemTotal:") total = size;
    if (name == "MemAvailable:") return size < total / 5;
  }
  return false;
}

}  // namespace

bool Checkpoints::Add(Machine& machine, std::int64_t time) {
  const std::int64_t start = MonotonicNow();
  const Checkpoint* similar = Before(machine.position());
  auto saved = machine.Save(similar != nullptr ? similar->saved.get() : nullptr);
  if (saved == nullptr) return false;
  const State& state = machine.state();
  // Times differ from one run to the next, but the order must not.
  if (similar != nullptr) time = std::max(time, similar->time + 1);
  const auto place = std::ranges::upper_bound(
      list_, std::pair(saved->position.stretch, time), {},
      [](const Checkpoint& other) { return std::pair(other.position().stretch, other.time); });
  list_.insert(place, {std::move(saved), time, state.admissions, ++uses_});

  const auto processes = std::ranges::count_if(state.processes.touched(),
                                               [](const Process& one) { return one.pid != 0; });
  std::size_t limit = std::min(kMost, kMostProcesses / std::max(processes, 1L));
  if (IsMemoryShort()) limit = list_.size() - std::min<std::size_t>(list_.size(), 2);
  while (list_.size() > std::max(limit, kFewest)) DropOne(time);
  cost_ = MonotonicNow() - start;
  return true;
}

// The one that leaves the smallest gap, for its distance from the present.
void Checkpoints::DropOne(std::int64_t now) {
  std::size_t chosen = 1;
  double least = INFINITY;
  for (std::size_t i = 1; i < list_.size(); ++i) {
    if (list_[i].last_use + kRecentUses > uses_ || i + 1 == list_.size()) continue;
    const double loss = static_cast<double>(list_[i + 1].time - list_[i - 1].time) /
                        static_cast<double>(std::clamp(std::abs(list_[i].time - now), kNear, kFar));
    if (loss < least) {
      least = loss;
      chosen = i;
    }
  }
  list_.erase(list_.begin() + static_cast<long>(chosen));
}

const Checkpoint* Checkpoints::Before(const Position& to, bool strictly) {
  Checkpoint* best = nullptr;
  for (Checkpoint& one : list_) {
    if (!Leads(one.position(), to) || (strictly && one.position() == to)) continue;
    if (best == nullptr || Leads(best->position(), one.position())) best = &one;
  }
  if (best != nullptr && best->last_use != uses_) best->last_use = ++uses_;
  return best;
}

const Checkpoint& Checkpoints::BeforeWindow(std::uint64_t window) const {
  const auto later = std::ranges::lower_bound(list_, window, {}, &Checkpoint::window);
  return later == list_.begin() ? *later : *std::prev(later);
}

std::int64_t Checkpoints::spacing() const {
  return std::clamp(4 * cost_, 50 * kMillisecond, 2 * kSecond);
}

}  // namespace samerun
