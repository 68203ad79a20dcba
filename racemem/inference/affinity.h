// The odds that two fields are tied by an invariant, and the atomic sets that follow from them.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "racemem/inference/walker.h"

namespace samerun {

struct AtomicSet {
  std::vector<const Field*> fields;
  // Of its weakest tie. For a single field, of its being used under a lock.
  double log_odds = 0;
  std::uint64_t uses = 0;
  std::vector<std::size_t> aliases{};  // Sets in other objects that are used as one with it.
};

// The second pass.
class Affinities final : public Walker {
 public:
  using Walker::Walker;
  void End() override { recent_.clear(); }

  // Every field that matters and was used is in exactly one.
  std::vector<AtomicSet> Sets() const;

 private:
  // A thread's last use of a field in one object.
  struct Use {
    const Field* field;
    Location object;
    std::uint64_t clock, stretch;
    std::uint64_t hold;  // The serial of the outermost lock that protected it, or 0.
    std::uint64_t call;  // The serial of the innermost call.
    Instant moment;
    bool stored;  // An atomic count is whole in itself, and is left out.
  };
  struct Tally {
    const Field* field = nullptr;
    std::uint64_t uses = 0, locked = 0;
  };
  struct Evidence {
    double log_ratio = 0;
    std::uint64_t meetings = 0;  // Uses of the two in a row, atomic or not.
  };
  using Pair = std::pair<std::uint32_t, std::uint32_t>;

  void OnField(Strand& thread, const Access& access, Fields::Cell& cell, int piece) override;
  void Weigh(const Strand& thread, const Use& earlier, const Use& later, bool interleaved);
  // Those with good odds, as logarithms.
  std::map<Pair, double> Ties() const;

  std::unordered_map<ThreadId, std::vector<Use>> recent_;
  std::map<std::uint32_t, Tally> tallies_;
  std::map<Pair, Evidence> evidence_;
};

}  // namespace samerun
