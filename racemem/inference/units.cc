#include "racemem/inference/units.h"

#include <algorithm>
#include <bit>

namespace samerun {
namespace {

constexpr std::size_t kTracksPerThread = 32;
constexpr std::uint64_t kLongestGap = 256;

Code CodeOf(const AccessProbe& probe) { return {probe.module, probe.offset}; }

std::optional<Split::Kind> Classify(const auto& first, const auto& second) {
  if (first.written != 0) {
    const bool partial = second.written != 0 && (first.written & second.written) == 0;
    return partial ? std::optional(Split::kPartialUpdate) : std::nullopt;
  }
  // A look at several fields is whole in itself, if what follows takes its own look at no others.
  const bool whole = std::popcount(first.read) > 1 && (second.read & ~first.read) == 0 &&
                     (second.written & ~second.read) == 0;
  return whole ? std::nullopt : std::optional(Split::kStaleRead);
}

}  // namespace

Units::Units(Fields& fields, const std::vector<AtomicSet>& sets)
    : Walker(fields), sets_(sets), workers_(sets.size()), writers_(sets.size()) {
  for (std::size_t set = 0; set < sets.size(); ++set) {
    for (std::size_t i = 0; i < sets[set].fields.size(); ++i) {
      members_[sets[set].fields[i]] = {set, std::uint64_t{1} << i % 64};
    }
  }
}

Units::Track& Units::TrackOf(ThreadId thread, std::size_t set, Location object) {
  std::vector<Track>& tracks = tracks_[thread];
  const auto found = std::ranges::find_if(
      tracks, [&](const Track& track) { return track.set == set && track.object == object; });
  if (found != tracks.end()) return *found;
  if (tracks.size() < kTracksPerThread) return tracks.emplace_back(Track{set, object});
  Track& oldest =
      *std::ranges::min_element(tracks, {}, [](const Track& track) { return track.current.end; });
  Judge(thread, oldest);
  return oldest = {set, object};
}

void Units::Open(const Strand& thread, Track& track, const Access& access, const Field& field) {
  Judge(thread.id, track);
  track.previous = std::exchange(track.current, {});
  Section& section = track.current;
  section.path = thread.calls;
  section.path.push_back({access.probe, 0, 0});
  section.field = &field;
  section.address = access.address;
  section.start = thread.clock;
  section.after_wait = thread.last_wait > track.previous.end;
  for (const Hold& hold : thread.holds) {
    if (!Protects(thread, hold, field, track.object)) continue;
    if (section.holds.empty()) {
      const Place caller = execution().PlaceOf(hold.lock.caller);
      section.lock = hold.field;
      section.locked_at = {caller.module, caller.origin};
    }
    section.holds.push_back(hold.serial);
  }
  std::erase_if(track.first_seen, [&thread](const auto& entry) {
    const std::uint64_t call = entry.first.first;
    return call != 0 && std::ranges::count(thread.calls, call, &Call::serial) == 0;
  });
  std::uint64_t call = 0;
  for (const Call& step : section.path) {
    track.first_seen.try_emplace({std::exchange(call, step.serial), step.probe}, thread.clock);
  }
}

// A lock that merely happens to be held is no protection to give up.
bool Units::IsUnderItsLock(const Strand& thread, const Field& field) {
  if (!field.write_locks) return !thread.holds.empty() && !field.used_unlocked;
  return std::ranges::any_of(thread.holds, [&field](const Hold& hold) {
    return hold.field == nullptr || field.write_locks->empty() ||
           std::ranges::count(*field.write_locks, hold.field) != 0;
  });
}

void Units::OnField(Strand& thread, const Access& access, Fields::Cell& cell, int) {
  const Field& field = cell.field->Root();
  const auto member = members_.find(&field);
  if (member == members_.end()) return;
  const auto [set, bit] = member->second;
  const bool writes = access.probe->writes();
  ++thread.clock;
  Track& track = TrackOf(thread.id, set, cell.object);
  if (watching_) NoteIntrusion(thread.id, track, writes);
  const bool sets_up = thread.holds.empty() && thread.id == cell.maker;
  if (!watching_ && !sets_up) {
    if (writes && writers_[set].size() < 2) writers_[set].insert(thread.id);
    workers_[set].try_emplace(access.probe->site(), CodeOf(*access.probe));
  }
  if (!IsUnderItsLock(thread, field)) return;
  Section& section = track.current;
  if (std::ranges::find_first_of(thread.holds, section.holds, {}, &Hold::serial) ==
      thread.holds.end()) {
    Open(thread, track, access, field);
  }
  (writes ? section.written : section.read) |= bit;
  section.end = thread.clock;
}

void Units::Judge(ThreadId thread, const Track& track) {
  const Section& first = track.previous;
  const Section& second = track.current;
  if (first.holds.empty() || second.holds.empty() || second.after_wait ||
      second.start - first.end > kLongestGap ||
      (first.field == second.field && first.address != second.address)) {
    return;
  }
  const std::optional<Split::Kind> kind = Classify(first, second);
  if (!kind) return;
  std::size_t depth = 0;
  while (first.path[depth].serial != 0 && first.path[depth].serial == second.path[depth].serial) {
    ++depth;
  }
  const auto since = [&](const Section& section) {
    const std::uint64_t call = depth == 0 ? 0 : section.path[depth - 1].serial;
    return track.first_seen.at({call, section.path[depth].probe});
  };
  if (since(first) >= since(second)) return;
  const Key key{{first.path[depth].probe->site(), second.path[depth].probe->site(),
                 first.path.back().probe->site(), second.path.back().probe->site()},
                track.set};
  if (watching_) {
    if (first.intruded) intruded_.insert(key);
    return;
  }
  const auto side = [](const Section& section) {
    Split::Side side{{}, section.field, section.written != 0, section.lock, section.locked_at};
    for (const Call& call : section.path) side.stack.push_back(CodeOf(*call.probe));
    return side;
  };
  if (!splits_.contains(key)) {
    splits_.emplace(key, Split{*kind, track.set, {side(first), side(second)}, depth, thread});
  }
  Split& split = splits_.at(key);
  split.several_threads = split.several_threads || split.thread != thread;
  ++split.count;
}

void Units::NoteIntrusion(ThreadId intruder, const Track& entered, bool writes) {
  for (auto& [thread, tracks] : tracks_) {
    for (Track& track : tracks) {
      if (thread != intruder && track.set == entered.set && track.object == entered.object &&
          (writes || track.current.written != 0)) {
        track.current.intruded = true;
      }
    }
  }
}

// The run may have failed while the thread was still between the two sections.
void Units::NoteUnfinished(ThreadId thread, const Track& track) {
  const std::vector<Call>& path = track.current.path;
  const std::vector<Call>& calls = StrandOf(thread).calls;
  for (const auto& [key, split] : splits_) {
    const std::size_t depth = split.depth;
    if (split.set == track.set && depth < path.size() && depth <= calls.size() &&
        (depth == 0 || calls[depth - 1].serial == path[depth - 1].serial) &&
        path[depth].probe->site() == key.first[0] && path.back().probe->site() == key.first[2]) {
      intruded_.insert(key);
    }
  }
}

void Units::End() {
  for (const auto& [thread, tracks] : tracks_) {
    for (const Track& track : tracks) {
      Judge(thread, track);
      if (track.current.intruded) NoteUnfinished(thread, track);
    }
  }
  tracks_.clear();
}

std::map<Units::Key, Split> Units::Violations() const {
  std::map<Key, Split> violations = splits_;
  std::erase_if(violations, [this](const auto& entry) {
    const Split& split = entry.second;
    const std::vector<const Field*>& fields = sets_[split.set].fields;
    if (std::ranges::none_of(fields, &Field::shared)) {
      return std::ranges::none_of(fields, &Field::used_under_own_lock);
    }
    const std::set<ThreadId>& writers = writers_[split.set];
    return split.kind == Split::kStaleRead &&
           (writers.empty() || (!split.several_threads && writers == std::set{split.thread}));
  });
  return violations;
}

}  // namespace samerun
