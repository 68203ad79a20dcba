#include "schedstore/book_paths.h"

#include <fmt/core.h>

#include <algorithm>

namespace samerun {
namespace {

bool IsRoot(NodeId node) { return node == NodeId::kRequestRoot || node == NodeId::kProgramRoot; }
bool IsEnd(const Edge& edge) { return edge.step.operation == Operation::kEnd; }
bool IsLoop(const Edge& edge) { return edge.to != ChildOf(edge.from, KeyOf(edge.step)); }

// The edges met, breadth first, going from `starts` into an edge's `near` and out of its `far` end.
std::vector<Edge> Walk(const std::vector<Edge>& edges, const std::vector<NodeId>& starts,
                       NodeId Edge::*near, NodeId Edge::*far) {
  std::unordered_map<NodeId, std::vector<const Edge*>> unvisited;
  for (const Edge& edge : edges) unvisited[edge.*near].push_back(&edge);
  std::vector<Edge> met;
  const auto visit = [&](NodeId node) {
    const auto found = unvisited.extract(node);
    if (found.empty()) return;
    for (const Edge* edge : found.mapped()) met.push_back(*edge);
  };
  for (const NodeId start : starts) visit(start);
  for (std::size_t next = 0; next < met.size(); ++next) {
    if (!IsEnd(met[next])) visit(met[next].*far);
  }
  return met;
}

}  // namespace

std::string ScheduleName(ScheduleId id) {
  return fmt::format("{:016x}", static_cast<std::uint64_t>(id));
}

std::vector<Edge> ReachableEdges(const std::vector<Edge>& edges) {
  return Walk(edges, {NodeId::kRequestRoot, NodeId::kProgramRoot}, &Edge::from, &Edge::to);
}

std::vector<Edge> RequestEdges(const std::vector<Edge>& edges) {
  return Walk(edges, {NodeId::kRequestRoot}, &Edge::from, &Edge::to);
}

Book ApprovedPart(const Book& book) {
  Book part = book;
  std::erase_if(part.schedules,
                [](const Schedule& schedule) { return schedule.standing != Standing::kApproved; });
  std::unordered_set<ScheduleId> approved;
  bool has_program_schedule = false;
  for (const Schedule& schedule : part.schedules) {
    approved.insert(schedule.id);
    has_program_schedule |= schedule.kind == ScheduleKind::kProgram;
  }

  std::vector<Edge> steps;
  std::vector<Edge> ends;
  std::vector<NodeId> last_nodes;
  for (const Edge& edge : RequestEdges(book.edges)) {
    if (!IsEnd(edge)) {
      steps.push_back(edge);
    } else if (approved.contains(edge.schedule)) {
      ends.push_back(edge);
      last_nodes.push_back(edge.from);
    }
  }
  part.edges = Walk(steps, last_nodes, &Edge::to, &Edge::from);
  part.edges.insert(part.edges.end(), ends.begin(), ends.end());
  if (has_program_schedule) {  // A program's paths are common to all its orders.
    for (const Edge& edge : Walk(book.edges, {NodeId::kProgramRoot}, &Edge::from, &Edge::to)) {
      if (edge.schedule == ScheduleId::kNone || approved.contains(edge.schedule)) {
        part.edges.push_back(edge);
      }
    }
  }
  return part;
}

std::vector<std::string> FindInconsistencies(const Book& book) {
  std::vector<std::string> faults;
  std::unordered_set<ScheduleId> known{ScheduleId::kNone};
  for (const Schedule& schedule : book.schedules) {
    known.insert(schedule.id);
    const std::string name = "schedule " + ScheduleName(schedule.id);
    if (schedule.kind == ScheduleKind::kProgram &&
        schedule.id != ProgramScheduleId(schedule.departures)) {
      faults.push_back(name + " does not match its departures");
    }
    if (schedule.precondition.min_length > schedule.precondition.max_length) {
      faults.push_back(name + " has a precondition that no request can meet");
    }
  }

  std::unordered_map<NodeId, Step> reached_by;
  std::size_t astray = 0;
  std::size_t orphans = 0;
  for (const Edge& edge : ReachableEdges(book.edges)) {
    if (IsEnd(edge)) {
      orphans += known.contains(edge.schedule) ? 0 : 1;
    } else if (!IsLoop(edge)) {
      reached_by.emplace(edge.to, edge.step);
    } else {
      const auto head = reached_by.find(edge.to);
      astray += head != reached_by.end() && head->second == edge.step ? 0 : 1;
    }
  }
  if (astray > 0) faults.push_back(fmt::format("edges that lead to a wrong node: {}", astray));
  if (orphans > 0) faults.push_back(fmt::format("paths that name a missing schedule: {}", orphans));
  return faults;
}

PathIndex::PathIndex(const std::vector<Edge>& edges) {
  for (const Edge& edge : ReachableEdges(edges)) {
    if (IsEnd(edge)) {
      last_nodes_[edge.schedule].push_back(edge.from);
    } else if (IsRoot(edge.to) || !way_in_.emplace(edge.to, edge).second) {
      loop_heads_.insert(edge.to);
    }
  }
  std::unordered_set<NodeId> parents;
  for (const auto& [node, edge] : way_in_) parents.insert(edge.from);
  for (const Edge& edge : Walk(edges, {NodeId::kProgramRoot}, &Edge::from, &Edge::to)) {
    if (!IsEnd(edge) && !IsLoop(edge) && !parents.contains(edge.to))
      program_leaves_.push_back(edge.to);
  }
}

std::span<const NodeId> PathIndex::LastNodes(const Schedule& schedule) const {
  if (schedule.kind == ScheduleKind::kProgram) return program_leaves_;
  const auto found = last_nodes_.find(schedule.id);
  if (found == last_nodes_.end()) return {};
  return found->second;
}

std::vector<std::vector<PathStep>> PathIndex::Paths(const Schedule& schedule,
                                                    std::size_t max) const {
  const std::span<const NodeId> last_nodes = LastNodes(schedule);
  std::vector<std::vector<PathStep>> paths(std::min(max, last_nodes.size()));
  for (std::size_t i = 0; i < paths.size(); ++i) {
    for (NodeId node = last_nodes[i]; !IsRoot(node);) {
      const Edge& edge = way_in_.at(node);
      paths[i].push_back({edge.step, loop_heads_.contains(node)});
      node = edge.from;
    }
    std::ranges::reverse(paths[i]);
  }
  return paths;
}

}  // namespace samerun
