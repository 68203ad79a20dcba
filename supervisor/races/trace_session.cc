#include "supervisor/races/trace_session.h"

#include <sys/mman.h>
#include <sys/ptrace.h>

#include <algorithm>

#include "supervisor/stacks/unwind.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

constexpr std::size_t kRecords = std::tuple_size_v<decltype(Observation::trace)>;
constexpr std::uint64_t kTraceStart = kTraceEnd - kRecords * sizeof(TraceRecord);
// Waking the other core for each trace would leave it idle for a quarter of the time.
constexpr std::size_t kRecordsPerHandOver = 8 * kRecords;

void Apply(const MachineState& thread, Registers& registers, const Tracee& tracee) {
  Frame frame{};
  frame.registers = thread.registers;
  frame.flags = registers.raw().eflags;
  frame.pc = thread.pc;
  registers.Assign(frame);
  registers.Apply(tracee);
}

bool IsCode(const Tracee& tracee, std::uint64_t address) {
  return tracee.patcher().ModuleAt(address) != nullptr ||
         std::ranges::any_of(tracee.Maps(), [address](const MapsEntry& mapping) {
           return address >= mapping.start && address < mapping.end &&
                  (mapping.protection & PROT_EXEC) != 0;
         });
}

}  // namespace

TraceSession::TraceSession(const std::string& recording, const ProbeOptions& options,
                           Probes& probes, Listener& listener)
    : ReplaySession({.recording = recording, .show_output = false}),
      options_(options),
      probes_(probes),
      execution_(probes, listener, options.shared_pages) {
  world().control.observing = Observing::kAccesses;
  Observation& observation = world().observation;
  observation.cursor = kTraceStart;
  for (std::size_t i = 0; options.shared_pages != nullptr && i < kPageTableSize; ++i) {
    if ((*options.shared_pages)[i]) observation.shared_pages[i] = 1;
  }
}

void TraceSession::StopAt(std::set<Instant> moments, Visitor visit) {
  stops_ = std::move(moments);
  visit_ = std::move(visit);
  Drain();
}

int TraceSession::Trace() {
  try {
    const int status = Run();
    CatchUp();
    return status;
  } catch (...) {
    background_.Drain();  // The listener may be destroyed first.
    throw;
  }
}

void TraceSession::Settle() {
  background_.Drain();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void TraceSession::HandOver() {
  Settle();
  handed_over_.swap(gathered_);
  gathered_.clear();
  background_.Post([this] {
    try {
      execution_.Consume(handed_over_);
    } catch (...) {
      failure_ = std::current_exception();
    }
  });
}

void TraceSession::CatchUp() {
  Drain();
  Settle();
  execution_.Consume(gathered_);
  gathered_.clear();
}

// With stops, it leaves just so much room that the event of the next one finds none.
void TraceSession::Drain() {
  Observation& observation = world().observation;
  const std::size_t end = std::clamp<std::size_t>(
      (observation.cursor - kTraceStart) / sizeof(TraceRecord), first_record_, kRecords);
  const auto records = std::span(observation.trace).first(end).subspan(first_record_);
  if (!visit_) {
    gathered_.insert(gathered_.end(), records.begin(), records.end());
    observation.cursor = kTraceStart;
    if (gathered_.size() >= kRecordsPerHandOver) HandOver();
    return;
  }
  execution_.Consume(records);
  const auto stop = stops_.lower_bound(execution_.now());
  first_record_ =
      stop == stops_.end() ? 0 : kRecords - std::min(kRecords, *stop - execution_.now());
  observation.cursor = kTraceStart + first_record_ * sizeof(TraceRecord);
}

void TraceSession::MakeRoom(const Tracee& tracee, const MachineState& thread) {
  const Instant before = visit_ ? execution_.now() : 0;
  Drain();
  if (!visit_) return;
  const auto stop = stops_.lower_bound(execution_.now());
  if (stop == stops_.end()) return;
  if (*stop == execution_.now()) {
    visit_(tracee, Unwind(tracee, tracee.patcher().modules(), thread.registers, thread.pc));
  } else if (execution_.now() != before || *stop >= before + kRecordsPerNote) {
    return;
  }
  // A stop in the middle of a note can never be reached, and goes unvisited.
  stops_.erase(stop);
  if (stops_.empty()) supervisor().Abort();
  Drain();
}

void TraceSession::Invalidate(Tracee& tracee, std::uint64_t start, std::uint64_t end) {
  const auto cache = caches_.find(&tracee.patcher());
  if (cache != caches_.end()) cache->second.Invalidate(tracee, start, end);
}

std::uint64_t TraceSession::NextSample() {
  const std::vector<std::uint64_t>& edges = options_.sample_edges;
  const auto next = std::ranges::upper_bound(edges, world().state.admissions);
  const bool skipping = (next - edges.begin()) % 2 != 0;
  execution_.SetSkipping(skipping);
  return (next != edges.end() ? *next : INT64_MAX) * 2 + (skipping ? 0 : 1);
}

std::uint64_t TraceSession::Observe(Tracee& tracee, const RequestArguments& arguments) {
  const auto request = static_cast<ObserverRequest>(arguments[0]);
  if (request == ObserverRequest::kDrain) {
    const Frame frame =
        tracee.Load(TraceePtr<Frame>{ContextAddress(world().state.current_slot % kMaxThreads)})
            .value_or(Frame{});
    MakeRoom(tracee, {frame.registers, frame.pc});
    return 0;
  }
  CatchUp();
  if (request == ObserverRequest::kSample) return NextSample();
  execution_.SetModules(tracee.patcher().modules());
  if (request == ObserverRequest::kCodeChanged) {
    Invalidate(tracee, arguments[1], arguments[2]);
  } else {
    caches_.insert_or_assign(&tracee.patcher(),
                             CodeCache(tracee, options_, Registers(tracee).lane().address));
  }
  return 0;
}

// Between samples the guest runs its own code, where calls that leave a state behind need hooks.
std::vector<SiteRequest> TraceSession::ExtraSites(Tracee& tracee, const MappedModule& mapping) {
  std::vector<SiteRequest> sites = ReplaySession::ExtraSites(tracee, mapping);
  if (options_.sample_edges.empty()) return sites;
  Settle();  // The listener reads libraries too.
  for (const auto& [offset, hook] : probes_.LibraryOf(mapping.module).hooks()) {
    const std::uint64_t address = mapping.bias + offset;
    if (hook < Hook::kWrite && address >= mapping.start && address < mapping.end) {
      sites.push_back(HookSite(address, hook));
    }
  }
  return sites;
}

std::uint64_t TraceSession::Serve(Tracee& tracee, Request request,
                                  const RequestArguments& arguments) {
  if (request == Request::kObserve) return Observe(tracee, arguments);
  const std::uint64_t result = ReplaySession::Serve(tracee, request, arguments);
  if (request == Request::kSeek || (request == Request::kArrived && result != 0)) {
    Invalidate(tracee, world().control.stop.pc, world().control.stop.pc + 1);
  }
  return result;
}

bool TraceSession::OnSignal(Tracee& tracee, const siginfo_t& info) {
  if (info.si_code <= 0) return false;
  Registers registers(tracee);
  MachineState thread{registers.general(), registers.pc()};
  const auto found = caches_.find(&tracee.patcher());
  if (!InCache(thread.pc) || found == caches_.end()) return false;
  CodeCache& cache = found->second;
  const auto address = reinterpret_cast<std::uint64_t>(info.si_addr);
  if (info.si_signo == SIGSEGV && address == kTraceEnd) {
    MakeRoom(tracee, cache.AtProbe(tracee, thread));
    CodeCache::RetryProbe(thread, world().observation.cursor);
  } else if (info.si_signo == SIGTRAP && cache.Wanted(tracee, thread.pc - kTrapLength)) {
    Settle();  // Both add probes.
    cache.Supply(
        {tracee, tracee.patcher(), probes_}, thread.pc - kTrapLength,
        [&tracee](std::uint64_t target) { return IsCode(tracee, target); }, thread);
  } else {
    // The guest's own fault, which must look as it did when it was recorded.
    const MachineState original = cache.AtFault(tracee, thread);
    siginfo_t shown = info;
    if (address == thread.pc) shown.si_addr = reinterpret_cast<void*>(original.pc);
    ptrace(PTRACE_SETSIGINFO, tracee.pid(), 0, &shown);
    Apply(original, registers, tracee);
    return false;
  }
  Apply(thread, registers, tracee);
  return true;
}

void TraceSession::OnDeath(const Tracee& tracee, int status, bool orderly) {
  if (tracee.shared_patcher().use_count() == 1) caches_.erase(&tracee.patcher());
  ReplaySession::OnDeath(tracee, status, orderly);
}

}  // namespace samerun
