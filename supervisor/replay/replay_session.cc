#include "supervisor/replay/replay_session.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <utility>

#include "schedstore/book_codec.h"
#include "schedstore/support/printable.h"
#include "supervisor/flight/carried_agent.h"
#include "supervisor/flight/restore.h"
#include "supervisor/replay/confinement.h"
#include "supervisor/replay/divergence.h"
#include "supervisor/trace/memory_hash.h"
#include "supervisor/trace/x86_64/registers.h"
#include "supervisor/trace/x86_64/this_cpu.h"

namespace samerun {
namespace {

constexpr std::int64_t kTick = 200 * kMillisecond;

void CheckCpu(const RecordingStart& start) {
  CheckMachine();
  const std::vector<std::string> here = VisibleCpuFeatures(false);
  std::string missing;
  for (const std::string& feature : start.cpu_features) {
    if (std::ranges::count(here, feature) == 0) missing += " " + Printable(feature);
  }
  if ((start.setup.vector_state & ~AvailableVectorState(false)) != 0 && missing.empty())
    missing = " xsave";
  if (!missing.empty()) {
    throw UserError(Cause{"this CPU lacks features that the recorded guest was shown:" + missing},
                    Remedy{"replay on a CPU that has them, or record with --portable"});
  }
}

void WriteAt(int fd, std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        CheckCall(pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)),
                  "cannot unpack a recorded file");
    bytes = bytes.subspan(written);
    offset += written;
  }
}

}  // namespace

ReplaySession::ReplaySession(const ReplayOptions& options)
    : options_(options),
      recording_(options.recording),
      start_(ReadStart(recording_)),
      progress_(ReadProgress(recording_)),
      agent_(origin_ ? AgentOf(recording_, *origin_) : AgentImage()),
      supervisor_(*world_, -1),
      learner_(*world_, DecodeBook(ReadValue(recording_, kInitialBookKey)),
               {start_.frozen, start_.approved_only}),
      files_(CheckCall(memfd_create("samerun-files", MFD_CLOEXEC), "memfd_create")) {
  CheckCpu(start_);
  // Damage is better found before any output than half way through it.
  recording_.Verify();
  CheckCall(ftruncate(files_.get(), INT64_MAX), "cannot reserve room for the recorded files");
  for (const RecordingReader::File& file : recording_.files()) file_list_[file.id] = file;
  world_->setup = start_.setup;
  world_->control.mode = Mode::kReplay;
  world_->control.snapshot_wanted = origin_.has_value();
}

void ReplaySession::StartStub() {
  const UniqueFd image = CreateAgentImage(agent_);
  const UniqueFd stub(CheckCall(open("/proc/self/exe", O_PATH | O_CLOEXEC), "/proc/self/exe"));
  std::array<int, 2> ends{};
  CheckCall(pipe2(ends.data(), O_CLOEXEC), "pipe");
  const UniqueFd attached(ends[0]);
  UniqueFd tell(ends[1]);
  const pid_t pid = CheckCall(fork(), "fork");
  if (pid == 0) {
    tell = {};
    try {
      if (char go = 0; read(attached.get(), &go, 1) == 1) {
        ConfineAndExec(
            start_.setup,
            {image.get(), world_.fd(), image.get(), image.get(), files_.get(), stub.get()},
            options_.show_output);
      }
    } catch (const std::exception& error) {
      Say(error.what());
    }
    _exit(0);
  }
  supervisor_.Attach(pid);
  CheckCall(write(tell.get(), "", 1), "write");
  if (!origin_) return;
  supervisor_.RunUntilHeld(*this);
  RestoreOrigin(*origin_, recording_, supervisor_, *this, shared_files());
  OnRestored();
  for (const auto& entry : supervisor_.tracees()) supervisor_.Continue(*entry.second);
}

int ReplaySession::Run() {
  StartStub();
  try {
    supervisor_.Run(*this);
  } catch (...) {
    ClearProgress();
    supervisor_.RemoveAll();
    throw;
  }
  ClearProgress();
  // With no status, the recorder was killed, and the guest with it.
  return progress_.status.value_or(progress_.cut == kSavedLive ? 0 : SIGKILL);
}

std::shared_ptr<const Module> ReplaySession::ModuleOf(std::uint32_t file) {
  const auto listed = file_list_.find(file);
  if (listed == file_list_.end()) return nullptr;
  const auto [module, is_new] = modules_.try_emplace(file);
  if (is_new) {
    // The guest can write to its own copy.
    const UniqueFd copy(CheckCall(memfd_create("samerun-module", MFD_CLOEXEC), "memfd_create"));
    recording_.ReadFile(file, [&](std::uint64_t offset, std::span<const std::byte> bytes) {
      WriteAt(copy.get(), offset, bytes);
    });
    module->second = Module::Open(copy.get(), listed->second.path);
  }
  return module->second;
}

std::vector<SiteRequest> ReplaySession::ExtraSites(Tracee&, const MappedModule& mapping) {
  return RequestsFor(learner_.sites(), mapping);
}

void ReplaySession::Refill(bool needed) {
  JournalRing& ring = world_->control.journal;
  const std::uint64_t cursor = ring.cursor;
  std::uint64_t limit = std::clamp<std::uint64_t>(ring.limit, cursor, cursor + JournalRing::kSize);
  // A little at a time stays in the cache.
  for (std::size_t got = 1; got > 0 && limit < cursor + kMiB; limit += got) {
    const std::uint64_t offset = limit % JournalRing::kSize;
    const std::span room =
        std::span(ring.bytes).subspan(offset, std::min(JournalRing::kSize - offset, kMiB));
    got = recording_.ReadLog(limit, std::as_writable_bytes(room));
  }
  ring.limit = limit;
  ring.exhausted = limit >= recording_.log_size();
  if (!needed || limit > cursor) return;
  if (recording_.complete() && progress_.cut.empty()) {
    Diverge(*supervisor_.Holder(), "expected the end of the guest, but saw it go on");
  }
  was_cut_ = true;
  supervisor_.Abort();
}

void ReplaySession::LoadFile(std::uint32_t file, std::uint64_t region) {
  const std::uint64_t base = region * kRegionSize & INT64_MAX;
  fallocate(files_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(base),
            kRegionSize - 1);
  if (const std::shared_ptr<const Module> module = ModuleOf(file))
    return WriteAt(files_.get(), base, module->bytes());
  recording_.ReadFile(file, [&](std::uint64_t offset, std::span<const std::byte> bytes) {
    WriteAt(files_.get(), base + offset, bytes);
  });
}

void ReplaySession::Seek(Tracee& tracee) {
  const StopRecord stop = world_->control.stop;
  SiteRequest request{stop.pc, SiteKind::kSeek};
  // The sooner a witness differs, the less a pass costs.
  const auto add_registers = [&](unsigned which) {
    for (std::size_t i = 0; i < stop.registers.size(); ++i) {
      if ((which >> i & 1) == 0) continue;
      request.witnesses.push_back(
          {Witness::kRegister, i, static_cast<std::uint32_t>(stop.registers[i])});
    }
  };
  add_registers(stop.changing_registers);
  for (std::size_t i = 0; i < std::min<std::size_t>(stop.word_count, stop.words.size()); ++i) {
    request.witnesses.push_back(
        {Witness::kMemory, stop.words[i].address, static_cast<std::uint32_t>(stop.words[i].value)});
  }
  add_registers(~stop.changing_registers);
  if (tracee.patcher().Plant(tracee, request) == Patcher::Planted::kFailed) {
    Diverge(tracee, fmt::format("expected code at {:#x} to stop in, but saw none", stop.pc));
  }
}

bool ReplaySession::Arrived(Tracee& tracee) {
  const StopRecord stop = world_->control.stop;
  const auto frame =
      tracee.Load(TraceePtr<Frame>{ContextAddress(world_->state.current_slot % kMaxThreads)});
  if (!frame || frame->registers != stop.registers ||
      HashMemory(tracee, MappingsOf(tracee)) != stop.memory_hash)
    return false;
  tracee.patcher().Unplant(tracee, stop.pc, SiteKind::kSeek);
  if (stop.planted != 0)
    tracee.patcher().Plant(tracee, RequestFor(stop.pc, static_cast<SiteRole>(stop.planted - 1)));
  return true;
}

std::uint64_t ReplaySession::Serve(Tracee& tracee, Request request,
                                   const RequestArguments& arguments) {
  switch (request) {
    case Request::kJournal:
      Refill(arguments[0] != 0);
      return 0;
    case Request::kLoadFile:
      LoadFile(arguments[0], arguments[1]);
      return 0;
    case Request::kHashMemory:
      return HashMemory(tracee, MappingsOf(tracee));
    case Request::kSeek:
      Seek(tracee);
      return 0;
    case Request::kArrived:
      return Arrived(tracee) ? 1 : 0;
    case Request::kKill:
      if (Tracee* victim = supervisor_.TraceeIn(arguments[0]);
          victim != nullptr && victim != &tracee) {
        supervisor_.Remove(*victim);
      }
      return 0;
    case Request::kSnapshot:
      supervisor_.Hold();
      return 0;
    case Request::kDiverged:
      Diverge(tracee, DescribeDivergence(arguments));
    default:
      return 0;
  }
}

void ReplaySession::Diverge(const Tracee& tracee, const std::string& difference) {
  const State& state = world_->state;
  Symbolizer names;
  const bool generates_code = tracee.Load(Registers(tracee).lane()).value_or(Lane{}).cycles_trapped;
  throw UserError(
      Cause{fmt::format(
          "the replay diverged in window {}, thread {}: {}{}\n  the replay stops here",
          state.admissions, static_cast<unsigned>(state.threads[state.current_slot].id), difference,
          FormatStack(StackOf(tracee, state.current_slot % kMaxThreads, names)))},
      Remedy{generates_code
                 ? "the guest generates code, in which cpuid cannot be recorded: record and replay "
                   "it on the same core, with `taskset -c 0`, or see docs/recording.md"
                 : "if the file is as it was recorded, see the limits in docs/recording.md"});
}

std::int64_t ReplaySession::OnTick() {
  const std::uint64_t cursor = world_->control.journal.cursor;
  if (options_.show_progress && MonotonicNow() - started_ > kSecond && isatty(STDERR_FILENO) != 0) {
    fmt::print(stderr, "samerun: replaying, {}%\r",
               cursor * 100 / std::max<std::uint64_t>(recording_.log_size(), 1));
    progress_shown_ = true;
  }
  // No step can take many times longer than the whole recorded run did.
  const std::int64_t slowdown = world_->control.observing == Observing::kNothing ? 50 : 2000;
  if (const Tracee* holder = supervisor_.Holder()) {
    const std::int64_t cpu = holder->CpuTime();
    if (std::exchange(last_position_, Mix(cursor, holder->pid())) != last_position_)
      cpu_at_last_position_ = cpu;
    if ((cpu - cpu_at_last_position_) / slowdown > progress_.duration + kSecond) {
      Diverge(*holder,
              "expected it to ask for input, but saw it run on for far longer than was recorded");
    }
  }
  return kTick;
}

void ReplaySession::ClearProgress() {
  if (std::exchange(progress_shown_, false)) fmt::print(stderr, "\x1b[K");
}

void ReplaySession::OnDeath(const Tracee& tracee, int status, bool orderly) {
  if (!tracee.has_agent()) {
    throw UserError(Cause{"cannot confine the replay with seccomp"},
                    Remedy{"run `samerun doctor` to see what forbids it"});
  }
  const bool at_end = world_->control.journal.cursor == recording_.log_size();
  if (!orderly || (supervisor_.tracees().size() == 1 && !at_end)) {
    throw UserError(Cause{fmt::format("the replay diverged: expected the guest to go on, but saw a "
                                      "process end with status {:#x}",
                                      status)},
                    Remedy{"check that nothing killed it, such as a lack of memory"});
  }
  // What is left was killed from outside while it was parked.
  if (at_end && supervisor_.tracees().size() > 1) {
    was_cut_ = true;
    supervisor_.Abort();
  }
}

}  // namespace samerun
