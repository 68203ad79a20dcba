// Questions about a book's trie of paths. Pure logic.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "schedstore/format/book.h"

namespace samerun {

// Sixteen hex digits.
std::string ScheduleName(ScheduleId id);

// The edges that a root leads to, parents first.
std::vector<Edge> ReachableEdges(const std::vector<Edge>& edges);
// Those of them that are on the paths of requests.
std::vector<Edge> RequestEdges(const std::vector<Edge>& edges);

// `book` with only its approved schedules and the edges on their paths.
Book ApprovedPart(const Book& book);

// One line for each way in which `book` contradicts itself.
std::vector<std::string> FindInconsistencies(const Book& book);

struct PathStep {
  Step step;
  bool repeats = false;  // A later step can lead back to this one.
};

class PathIndex {
 public:
  explicit PathIndex(const std::vector<Edge>& edges);

  // All program schedules of a book have the same paths: those of the program's threads.
  std::size_t CountPaths(const Schedule& schedule) const { return LastNodes(schedule).size(); }
  // The shortest `max` paths of `schedule`, each without its closing step.
  std::vector<std::vector<PathStep>> Paths(const Schedule& schedule, std::size_t max) const;

 private:
  std::span<const NodeId> LastNodes(const Schedule& schedule) const;

  std::vector<NodeId> program_leaves_;
  std::unordered_map<NodeId, Edge> way_in_;
  std::unordered_set<NodeId> loop_heads_;
  std::unordered_map<ScheduleId, std::vector<NodeId>> last_nodes_;
};

}  // namespace samerun
