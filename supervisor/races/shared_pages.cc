#include "supervisor/races/shared_pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "racemem/trace_format.h"
#include "supervisor/replay/replay_session.h"
#include "windowing/samples.h"

namespace samerun {
namespace {

constexpr int kOpen = PROT_READ | PROT_WRITE;

class Survey final : public ReplaySession {
 public:
  explicit Survey(const std::string& recording)
      : ReplaySession({.recording = recording, .show_output = false}) {
    world().control.observing = Observing::kPages;
    world().observation.use_keys = std::getenv("SAMERUN_NO_KEYS") == nullptr;
    // It learns every path anew, to show in which window each is first taken.
    Matcher& matcher = world().state.matcher;
    if (matcher.trie().size() != 0) std::construct_at(&matcher);
    matcher.Configure({});
  }

  std::vector<std::uint64_t> Samples() const {
    return SampleEdges(world().state.matcher, world().state.admissions);
  }

  std::vector<bool> Result() const {
    if (world().state.last_thread_id <= 1) return {};
    std::vector<bool> shared(kPageTableSize);
    const auto& table = world().observation.shared_pages;
    for (std::size_t i = 0; i < kPageTableSize; ++i) {
      if (table[i] != 0) shared[i] = true;
    }
    return shared;
  }

  std::uint64_t Serve(Tracee& tracee, Request request, const RequestArguments& arguments) override {
    if (request != Request::kObserve) return ReplaySession::Serve(tracee, request, arguments);
    watched_ = {arguments[1]};
    const auto ranges = std::make_unique<PageRanges>();
    for (const MapsEntry& mapping : tracee.Maps()) {
      if (mapping.shared || (mapping.protection & PROT_WRITE) == 0 || InAgent(mapping.start)) {
        continue;
      }
      if (mapping.protection != kOpen || !ranges->PushBack({mapping.start, mapping.end, 0})) {
        for (std::uint64_t page = mapping.start; page < mapping.end; page += kPageSize) {
          world().observation.shared_pages[PageIndex(page)] = 1;
        }
      }
    }
    tracee.Store(watched_, *ranges);
    return 0;
  }

 private:
  std::vector<MapsEntry> MappingsOf(const Tracee& tracee) const override {
    const auto watched = std::make_unique<PageRanges>();
    tracee.Read(watched_.address, std::as_writable_bytes(std::span(watched.get(), 1)));
    std::vector<MapsEntry> mappings;
    for (const MapsEntry& mapping : tracee.Maps()) {
      mappings.push_back(mapping);
      if (mapping.protection != PROT_NONE) continue;
      for (const PageRange& range : *watched) {
        if (range.start >= mapping.end || range.end <= mapping.start) continue;
        MapsEntry& closed = mappings.emplace_back(mapping);
        closed.start = std::max(range.start, mapping.start);
        closed.end = std::min(range.end, mapping.end);
        closed.protection = kOpen;
      }
    }
    return mappings;
  }

  TraceePtr<PageRanges> watched_{};  // The same in every process.
};

}  // namespace

std::vector<bool> FindSharedPages(const std::string& recording,
                                  std::vector<std::uint64_t>* sample_edges) {
  Survey survey(recording);
  // Nobody saw the threads of a snapshot start, nor what they have shared.
  if (survey.origin()) return std::vector<bool>(kPageTableSize, true);
  survey.Run();
  if (sample_edges != nullptr) *sample_edges = survey.Samples();
  return survey.Result();
}

}  // namespace samerun
