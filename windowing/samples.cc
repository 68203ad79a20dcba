#include "windowing/samples.h"

#include <algorithm>
#include <set>

namespace samerun {

std::vector<std::uint64_t> SampleEdges(const Matcher& matcher, std::uint64_t windows) {
  const PathTrie& trie = matcher.trie();
  const std::uint32_t size = std::min(trie.size(), kMaxEdges);
  if (!matcher.serving() || matcher.first_request_edge() >= size) return {};
  std::set<std::uint64_t> starts;
  for (std::uint32_t i = matcher.first_request_edge(); i < size; ++i) {
    // The request began a little before it left the known paths.
    starts.insert(trie[i].born - std::min(trie[i].born, kWindowsPerSample / 4));
  }
  const std::uint64_t first = *starts.begin();
  for (std::uint64_t gap = kWindowsPerSample; first < windows && gap < windows - first;
       gap += gap / 2) {
    starts.insert(first + gap);
  }
  starts.insert(windows - std::min(windows, kWindowsPerSample));
  std::vector<std::uint64_t> edges{first};
  for (const std::uint64_t start : starts) {
    if (start > edges.back()) edges.insert(edges.end(), {start, start});
    edges.back() = std::max(edges.back(), start + kWindowsPerSample);
  }
  edges.pop_back();
  return edges;
}

}  // namespace samerun
