// Leads sampled runs back to situations that few runs have reached. A bug that takes several
// unlikely switches is then found a switch at a time, and not only by a run that draws them all.
#pragma once

#include <array>
#include <cstdint>

#include "enforce/search/decision.h"
#include "enforce/shared/containers.h"

namespace samerun {

class Guide {
 public:
  // If the run `returns`, it begins with the choices that once led to a rare situation.
  void BeginRun(Random& random, bool returns);
  bool leading() const { return decisions_ < led_; }
  std::uint32_t Lead(const Decision& decision) const;

  // The last step that was chosen found `before` in the word at its location, and left `after`.
  void NoteWord(std::uint64_t before, std::uint64_t after);
  // After every decision.
  void NoteChoice(const Decision& decision, std::uint32_t choice, Random& random);
  void EndRun() { forks_.Truncate(forks_kept_); }

 private:
  // Later decisions of a run are left to chance.
  static constexpr std::uint32_t kMaxDecisions = 1 << 12;
  static constexpr std::uint32_t kMaxForks = 1 << 19;
  static constexpr std::uint32_t kSituations = 1 << 14;
  // What tells situations apart. Each view has a table, so that one in which every situation is
  // new does not crowd out the others.
  enum View : std::uint8_t {
    kMemory,   // What the shared words hold.
    kState,    // That, and where the threads are.
    kReading,  // What a step found, and how its thread came to it.
    kPlaces,   // Where the threads are.
    kViews
  };

  // A choice other than the default. The forks of all runs form a tree.
  struct Fork {
    std::uint32_t previous;  // Its index plus one, or 0.
    std::uint16_t decision;
    std::uint16_t choice;
  };
  struct Situation {
    std::uint32_t tag;
    std::uint32_t visits;
    std::uint32_t fork;  // The way there: as `previous`, and then the default up to `decision`.
    std::uint16_t decision;
    std::uint16_t last_run;
  };
  struct Table {
    std::array<Situation, kSituations> situations;
    FixedVector<std::uint16_t, kSituations> used;
  };
  struct Track {
    std::uint64_t place;
    std::uint64_t key;
    std::uint64_t earlier_key;
  };

  void Visit(View view, std::uint64_t hash, Random& random);

  // Of the run under way.
  std::uint32_t decisions_;
  std::uint32_t led_;
  FixedVector<std::uint32_t, kMaxDecisions> way_;  // The forks yet to be taken, last first.
  std::uint32_t fork_;
  std::uint64_t memory_;
  std::uint64_t places_;
  std::uint64_t found_;
  std::uint64_t location_;
  std::array<Track, kTrackedThreads> tracks_;

  std::uint16_t run_;
  std::uint32_t forks_kept_;
  FixedVector<Fork, kMaxForks> forks_;
  std::array<Table, kViews> tables_;
};

}  // namespace samerun
