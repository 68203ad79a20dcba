#include "enforce/search/agent/rewind.h"

#include <sys/wait.h>

#include <utility>

#include "enforce/search/agent/calls.h"
#include "enforce/search/agent/search.h"
#include "enforce/search/agent/snapshot.h"

namespace samerun::agent::search {
namespace {

void EndChildren() {
  Ask(Request::kSearch, SearchRequest::kEndOthers);
  while (Raw(SYS_wait4, -1, nullptr, WNOHANG | __WALL, nullptr) > 0) {
  }
  control.messages_taken = control.messages_posted.load();
  ForgetPageList();
}

}  // namespace

void NoteOriginalState() {
  Job& job = ThisJob();
  job.forked = false;
  job.saved_paths.Truncate(0);
  job.contents.Truncate(0);
  NoteOriginalMappings();
  NoteOriginalDescriptors();
}

long PerformUndoably(const Call& call, Performer perform) {
  if (OwnsSnapshot()) {
    if (const std::optional<long> result = MapUndoably(call, perform)) return *result;
    if (Forks(call)) {
      ThisJob().forked = ThisJob().forks = true;
      NoteAllPositions();
    }
  } else if (IsPrivate(call)) {
    return perform(call);
  }
  if (!IsHarmless(call) && !PrepareDescriptors(call) && !PreparePaths(call)) DropSnapshot();
  return perform(call);
}

bool UndoCalls() {
  if (!HasSnapshot() || !OwnsSnapshot() || !state.awaiting_helpers.empty()) return false;
  if (std::exchange(ThisJob().forked, false)) EndChildren();
  UndoMappings();
  return UndoDescriptors() && UndoPaths() && TrackNewPages();
}

bool MemoryTellsAll() {
  const Job& job = ThisJob();
  return !job.shares_memory && job.saved_paths.empty() && !HidesMemory() &&
         DescriptorsAreOriginal();
}

}  // namespace samerun::agent::search
