#include "supervisor/flight/flight_recorder.h"

#include <algorithm>
#include <cstdlib>

#include "supervisor/control/channel.h"
#include "supervisor/flight/carried_agent.h"

namespace samerun {
namespace {

double Seconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / kSecond; }

}  // namespace

// The history spans two to three intervals: a duration is its least, and a size its most.
FlightRecorder::FlightRecorder(Supervisor& supervisor, Recorder& recorder, Keep keep,
                               const ModuleFiles& modules)
    : supervisor_(supervisor),
      recorder_(recorder),
      modules_(modules),
      keep_(keep),
      interval_(keep.amount / (keep.unit == Keep::kBytes ? 3 : 2)),
      next_mark_(interval_) {
  supervisor.world().control.observing = Observing::kLater;
  recorder.Change([](RecordingWriter& writer) { writer.Set(kAgentKey, Encode(OwnAgent())); });
}

FlightRecorder::~FlightRecorder() {
  supervisor_.world().control.snapshot_wanted = false;
  ending_ = true;
  background_.Drain();
}

std::uint64_t FlightRecorder::Mark() const {
  return keep_.unit == Keep::kBytes ? recorder_.stored_journal() : MonotonicNow() - started_;
}

void FlightRecorder::Tick() {
  if (background_.busy()) return;
  if (!std::exchange(discarded_, true)) capture_->Discard();
  if (recorder_.stopped() || recorder_.held()) return;
  if (!waiting_.empty() && Mark() >= waiting_.front().mark + 2 * interval_) {
    background_.Post([this] { MakeOrigin(); });
  } else if (Mark() >= next_mark_ && MonotonicNow() >= rested_) {
    supervisor_.world().control.snapshot_wanted = true;
  }
}

void FlightRecorder::TakeSnapshot(TraceePtr<SharedMappings> shared) {
  Control& control = supervisor_.world().control;
  control.snapshot_wanted = false;
  if (background_.busy() || recorder_.stopped()) return;
  const std::int64_t start = MonotonicNow();
  try {
    std::unique_ptr<Capture> capture = Capture::Take(supervisor_, shared, forks_);
    if (capture == nullptr) return;
    capture_ = std::move(capture);
  } catch (const UserError& error) {
    next_mark_ = Mark() + interval_;
    return Warn(error);
  }
  discarded_ = false;
  // From here on, a file that the guest maps is copied anew.
  control.known_files = {};
  std::ranges::copy(recorder_.TakeDataFiles(), std::back_inserter(earlier_files_));
  Written snapshot{{.time = start - started_}, Mark(), {}};
  next_mark_ = snapshot.mark + interval_;
  background_.Post([this, snapshot, modules = modules_] { Write(snapshot, modules); });
  ++taken_;
  longest_pause_ = std::max(longest_pause_, MonotonicNow() - start);
}

void FlightRecorder::Write(Written snapshot, const ModuleFiles& modules) {
  const std::int64_t start = MonotonicNow();
  try {
    const std::int64_t time = snapshot.origin.time;
    snapshot.origin =
        capture_->Write(modules, [this](std::string_view block) { return StoreBlock(block); });
    snapshot.origin.time = time;
    snapshot.earlier_files = std::exchange(earlier_files_, {});
    waiting_.push_back(std::move(snapshot));
  } catch (const std::exception& error) {
    if (ending_) return;
    Warn(error);
    RemoveUnusedBlocks();
  }
  // However little is to be kept, snapshots take at most half of a core.
  rested_ = 2 * MonotonicNow() - start;
}

std::string FlightRecorder::StoreBlock(std::string_view block) {
  if (ending_) throw std::runtime_error("the guest has ended");
  std::string key = KeyOfBlock(block);
  if (stored_blocks_.insert(key).second) {
    recorder_.Change([&](RecordingWriter& writer) { writer.Set(key, block); });
  }
  return key;
}

void FlightRecorder::MakeOrigin() {
  Written snapshot = std::move(waiting_.front());
  waiting_.pop_front();
  origin_blocks_ = KeysOf(snapshot.origin);
  origin_time_ = snapshot.origin.time;
  const std::uint64_t position = snapshot.origin.position;
  const std::string value = Encode(std::move(snapshot.origin));
  // No commit comes between these.
  recorder_.Change(
      [&](RecordingWriter& writer) {
        writer.Set(kOriginKey, value);
        writer.DropLog(position);
        for (const std::uint32_t file : snapshot.earlier_files) writer.RemoveFile(file);
      },
      position);
  RemoveUnusedBlocks();
}

void FlightRecorder::RemoveUnusedBlocks() {
  std::set<std::string> used = origin_blocks_;
  for (const Written& snapshot : waiting_) used.merge(KeysOf(snapshot.origin));
  std::erase_if(stored_blocks_, [&](const std::string& key) {
    if (used.contains(key) || ending_) return false;
    recorder_.Change([&key](RecordingWriter& writer) { writer.Remove(key); });
    return true;
  });
}

void FlightRecorder::Warn(const std::exception& error) {
  if (std::exchange(warned_, true)) return;
  Say(std::string("the recording grows until a snapshot succeeds: ") + error.what());
}

bool FlightRecorder::HashWouldStall() const {
  constexpr std::uint64_t kMostKibibytes = 64 * 1024UL;
  return std::ranges::any_of(supervisor_.tracees(), [](const auto& entry) {
    const auto size = [&](const char* field) {
      return std::strtoull(StatusField(entry.first, field).c_str(), nullptr, 10);
    };
    return size("RssAnon") + size("RssShmem") > kMostKibibytes;
  });
}

void FlightRecorder::AddMeasures(Measures& measures) const {
  measures.push_back({"snapshots", static_cast<double>(taken_), true});
  measures.push_back({"longest_snapshot_pause_seconds", Seconds(longest_pause_), false});
  measures.push_back({"history_seconds", Seconds(MonotonicNow() - started_ - origin_time_), false});
}

}  // namespace samerun
