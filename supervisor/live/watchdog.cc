#include "supervisor/live/watchdog.h"

#include <poll.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "supervisor/trace/memory_hash.h"
#include "supervisor/trace/x86_64/loop_probe.h"

namespace samerun {
namespace {

constexpr std::int64_t kTick = 4 * kMillisecond;
constexpr std::int64_t kIdleTick = 16 * kMillisecond;
constexpr std::int64_t kPatience = kSecond;
// A replay has to search through all of this time for the stop.
constexpr std::int64_t kRecordingTimerPatience = 200 * kMillisecond;
constexpr std::int64_t kInputDelay = 3 * kMillisecond;
constexpr std::int64_t kTimeSlice = 16 * kMillisecond;
// A lane that begins requests this often is only working through a full window, which new input
// would have to queue behind anyway.
constexpr std::int64_t kBriskRequest = 250'000;
constexpr std::int64_t kStopDelay = 6 * kMillisecond;
constexpr std::size_t kMostLoops = 256;
constexpr int kMostStepsToPlace = 64;
constexpr std::size_t kSampledPages = 1024;

// Whether a thread can be sent back to this address, and a replay can plant a site on it.
bool IsPlace(const Tracee& tracee, std::uint64_t address) {
  return !tracee.patcher().InArena(address) && !InAgentCode(address);
}

}  // namespace

bool Watchdog::SomebodyWaits(std::int64_t cpu_time) {
  const State& state = world_.state;
  Control& control = world_.control;
  const Thread* first = ThreadAt(world_, state.timers.top());
  const bool timer = first != nullptr && first->real_due < MonotonicNow();
  overdue_ = timer ? overdue_ + cpu_time : 0;
  const auto has_input = [this] {
    pollfd entry{epoll_, POLLIN, 0};
    return poll(&entry, 1, 0) > 0;
  };
  if (without_window_ >= kInputDelay && control.messages_taken != control.messages_posted)
    return true;
  if (state.real_time) {
    return (without_window_ >= kTimeSlice && !state.runnable.empty()) ||
           (without_window_ >= kInputDelay && (timer || control.replies_waiting || has_input()));
  }
  const bool starving = without_point_ >= kPatience &&
                        (!state.runnable.empty() || !state.awaiting_admission.empty() ||
                         (first != nullptr && first->wait == Wait::kDisk) ||
                         (state.last_thread_id > 1 && has_input()));
  const bool recording = control.mode == Mode::kRecord;
  if (starving || overdue_ >= (recording ? kRecordingTimerPatience : kPatience))
    control.out_of_patience = true;
  return control.out_of_patience;
}

std::int64_t Watchdog::Tick() {
  Control& control = world_.control;
  Tracee* holder = supervisor_.Holder();
  const std::uint64_t last_points = std::exchange(points_, world_.state.points);
  const bool passed_point = last_points != points_;
  const bool opened_window = std::exchange(admissions_, world_.state.admissions) != admissions_;
  const std::uint64_t last_requests =
      std::exchange(requests_, world_.state.matcher.counts().requests);
  if (holder == nullptr || !holder->has_agent()) return kTick;
  const std::int64_t cpu = holder->CpuTime();
  const std::int64_t used =
      std::exchange(holder_, holder->pid()) == holder_ ? cpu - holder_cpu_ : 0;
  holder_cpu_ = cpu;
  const bool idle = control.idle;
  if (!idle && !world_.state.runnable.empty() &&
      (world_.state.points - last_points) * kLongStep < static_cast<std::uint64_t>(used)) {
    queueing_time_ += used;
  }
  const bool brisk = (requests_ - last_requests) * kBriskRequest > static_cast<std::uint64_t>(used);
  without_window_ = opened_window || brisk || idle ? 0 : without_window_ + used;
  without_point_ = passed_point || idle ? 0 : without_point_ + used;
  if (without_point_ == 0) {
    next_look_ = kInputDelay;
    sample_.clear();
  }
  if (idle) {
    overdue_ = 0;
    return passed_point ? kTick : kIdleTick;
  }
  const bool was_urgent = control.urgent;
  if (SomebodyWaits(used)) control.urgent = true;
  asleep_ = !passed_point && control.may_offload && used < kTick / 8;
  // A stop costs a recording a pass over memory, which must stay a small part of its time.
  force_ = was_urgent && without_point_ >= std::max(kStopDelay, 4 * stop_cost_);
  const bool look = without_point_ >= next_look_ && world_.state.last_thread_id > 1;
  if (look) next_look_ = without_point_ + without_point_ / 2;
  if (asleep_ || force_ || look) supervisor_.Interrupt(*holder);
  return kTick;
}

void Watchdog::OnInterrupted(Tracee& tracee) {
  if (&tracee != supervisor_.Holder()) return;
  Registers registers(tracee);
  if (asleep_ && world_.control.may_offload && registers.woken_from_syscall()) {
    registers.set_result(kBlocked);
    registers.Apply(tracee);
    return;
  }
  // The agent calls the vDSO, on its own stack.
  if (InAgent(registers.stack_pointer()) || InAgent(registers.pc()) ||
      world_.state.points != points_ || without_point_ == 0) {
    return;
  }
  const std::array<std::uint64_t, 16> general = registers.general();
  int differences = 0;
  for (std::size_t i = 0; i < general.size(); ++i)
    differences += general[i] != last_registers_[i] ? 1 : 0;
  last_registers_ = general;
  const bool forced = std::exchange(force_, false);
  // Stepping is slow, so it is spared a thread that is plainly getting somewhere.
  if (!forced && differences > 2) return;
  if (world_.control.mode == Mode::kRecord && sample_.empty()) {
    SampleMemory(tracee, registers.stack_pointer());
    next_look_ = 0;
  } else {
    Stop(tracee, forced);
  }
}

void Watchdog::Stop(Tracee& tracee, bool forced) {
  const std::int64_t start = MonotonicNow();
  const bool recording = world_.control.mode == Mode::kRecord;
  const Loop loop = ProbeLoop(tracee);
  const bool impatient = world_.state.real_time || world_.control.out_of_patience;
  const bool spins =
      loop.shape == Loop::Shape::kWaiting || (loop.shape == Loop::Shape::kPolling && impatient);
  if (tracee.pending_status || !(spins || forced)) return;

  // The place is the same whenever the loop is found. A trap would slow every pass of a working
  // one.
  Patcher& patcher = tracee.patcher();
  const auto can_jump = [&](std::uint64_t address) {
    return IsPlace(tracee, address) && patcher.CanJump(tracee, address);
  };
  const auto best = std::ranges::find_if(loop.addresses, can_jump);
  const bool has_best = best != loop.addresses.end();
  const bool in_loop = !loop.addresses.empty();
  std::uint64_t previous = Registers(tracee).pc();
  for (int steps = 0;; ++steps) {
    if (InAgentCode(previous) || steps == kMostStepsToPlace || !tracee.Step()) return;
    const std::uint64_t pc = Registers(tracee).pc();
    // A string instruction repeats in place, where nothing can find it again.
    const bool arrived = std::exchange(previous, pc) != pc || loop.addresses.size() == 1;
    const bool good_enough = !recording || in_loop || steps >= kMostStepsToPlace / 2;
    if (has_best
            ? pc == *best
            : (arrived || !recording) && IsPlace(tracee, pc) && (good_enough || can_jump(pc))) {
      break;
    }
  }
  Registers registers(tracee);
  const std::uint64_t pc = registers.pc();
  const MappedModule* mapping = world_.control.threads_away == 0 ? patcher.ModuleAt(pc) : nullptr;
  const bool first_time = !world_.state.real_time && world_.control.out_of_patience;
  std::optional<SiteRole> role;
  if (mapping != nullptr && spins) {
    role = SiteRole::kSpin;
  } else if (mapping != nullptr && (recording || first_time) && planted_loops_ < kMostLoops &&
             can_jump(pc)) {
    role = SiteRole::kLoop;
    ++planted_loops_;
  }
  if (!role && !forced) return;
  StopRecord record{};
  record.planted = role ? static_cast<std::uint16_t>(*role) + 1 : 0;
  if (recording) Fingerprint(tracee, registers, record);
  world_.control.stop = record;
  if (role) patcher.Plant(tracee, RequestFor(pc, *role));
  if (role && (spins || first_time))
    learner_.NoteSite({{mapping->module->id(), pc - mapping->bias}, *role});
  SendIntoAgent(tracee, registers, kStopDetour);
  stop_cost_ = MonotonicNow() - start;
}

void Watchdog::SampleMemory(const Tracee& tracee, std::uint64_t stack_pointer) {
  // A loop's counters are most likely on its stack, or else in a small mapping of variables.
  std::vector<MapsEntry> mappings = tracee.Maps();
  std::erase_if(mappings, [](const MapsEntry& mapping) { return !IsGuestData(mapping); });
  const auto holds_stack = [=](const MapsEntry& mapping) {
    return stack_pointer >= mapping.start && stack_pointer < mapping.end;
  };
  std::ranges::stable_sort(mappings, {}, [&](const MapsEntry& mapping) {
    return holds_stack(mapping) ? 0 : mapping.end - mapping.start;
  });
  for (MapsEntry& mapping : mappings) {
    if (holds_stack(mapping))
      mapping.start = std::max(mapping.start, PageFloor(stack_pointer - 128));
    const std::uint64_t room = std::min(kSampledPages - sample_.size(), kSampledPages / 4);
    mapping.end = std::min(mapping.end, mapping.start + room * kPageSize);
    ForEachUsedPage(tracee, mapping,
                    [this](std::uint64_t address, std::span<const std::byte> page) {
                      std::vector<std::uint64_t> words(kPageSize / sizeof(std::uint64_t));
                      std::memcpy(words.data(), page.data(), kPageSize);
                      sample_.emplace_back(address, std::move(words));
                    });
  }
}

void Watchdog::Fingerprint(const Tracee& tracee, const Registers& registers, StopRecord& record) {
  // A few words of each page, so that one busy buffer does not crowd the counters out.
  constexpr int kWordsPerPage = 8;
  record.pc = registers.pc();
  record.registers = registers.general();
  for (std::size_t i = 0; i < last_registers_.size(); ++i) {
    if (record.registers[i] != last_registers_[i]) record.changing_registers |= 1U << i;
  }
  record.vector_digest = VectorDigest(tracee);
  record.memory_hash = HashMemory(tracee);
  std::vector<std::uint64_t> now(kPageSize / sizeof(std::uint64_t));
  for (const auto& [address, before] : std::exchange(sample_, {})) {
    if (!tracee.Read(address, std::as_writable_bytes(std::span(now)))) continue;
    for (std::size_t i = 0, taken = 0;
         i < now.size() && taken < kWordsPerPage && record.word_count < record.words.size(); ++i) {
      if (now[i] == before[i]) continue;
      // Trampolines compare 32 bits.
      const int half = static_cast<std::uint32_t>(now[i] ^ before[i]) != 0 ? 0 : 1;
      record.words[record.word_count++] = {address + 8 * i + 4UL * half,
                                           static_cast<std::uint32_t>(now[i] >> 32 * half)};
      ++taken;
    }
  }
}

}  // namespace samerun
