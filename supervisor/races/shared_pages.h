#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace samerun {

// Replays a recording under page traps, and returns for each PageIndex() whether more than one
// thread may have touched that page. Empty if the guest never had a second thread or process.
// Protection keys are used if the machine has them, unless SAMERUN_NO_KEYS is set.
// `sample_edges` is as in ProbeOptions; see windowing/samples.h.
std::vector<bool> FindSharedPages(const std::string& recording,
                                  std::vector<std::uint64_t>* sample_edges = nullptr);

}  // namespace samerun
