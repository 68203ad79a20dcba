#include "enforce/search/agent/rewind.h"

#include <sys/time.h>
#include <sys/wait.h>

#include <utility>

#include "enforce/search/agent/calls.h"
#include "enforce/search/agent/search.h"
#include "enforce/search/agent/snapshot.h"

namespace samerun::agent::search {
namespace {

struct Settings {
  bool changed;
  SavedPath::Name folder;
  long umask;
};
Settings settings;

void NoteSettings() {
  // A timer would run on from one run into the next.
  if (ThisProcess().has_timers ||
      Failed(Raw(SYS_getcwd, settings.folder.data(), settings.folder.size())))
    DropSnapshot();
  settings.umask = Raw(SYS_umask, 0);
  Raw(SYS_umask, settings.umask);
}

bool UndoSettings() {
  if (!std::exchange(settings.changed, false)) return true;
  const itimerval never{};
  for (const int timer : {ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF})
    Raw(SYS_setitimer, timer, &never, nullptr);
  Raw(SYS_umask, settings.umask);
  return Raw(SYS_chdir, settings.folder.data()) == 0;
}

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
  NoteSettings();
  NoteOriginalMappings();
  NoteOriginalDescriptors();
}

long PerformUndoably(const Call& call, Performer perform) {
  if (OwnsSnapshot()) {
    if (const std::optional<long> result = MapUndoably(call, perform)) return *result;
    if (IsSetting(call)) {
      settings.changed = true;
      return perform(call);
    }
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
  return UndoDescriptors() && UndoPaths() && UndoSettings() && TrackNewPages();
}

bool MemoryTellsAll() {
  const Job& job = ThisJob();
  return !job.shares_memory && !settings.changed && job.saved_paths.empty() && !HidesMemory() &&
         DescriptorsAreOriginal();
}

}  // namespace samerun::agent::search
