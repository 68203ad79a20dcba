#include "supervisor/explore/chaos_search.h"

#include "supervisor/explore/findings.h"

namespace samerun {

std::optional<Failure> SearchUnderChaos(Campaign& campaign) {
  const ExploreOptions& options = campaign.options;
  std::uint64_t index = 0;
  const auto next = [&]() -> std::optional<Take> {
    if (campaign.Over()) return std::nullopt;
    return Take{.run = {.accesses = campaign.points.chosen()},
                .chaos_seed = Mix(options.seed, index++ * options.shards + options.shard),
                .limits = {.time = campaign.run_time + campaign.skipped_time},
                .real_time = true};
  };
  const auto fails = [&](const Taken& taken) { return !taken.ending.Matches(campaign.passing); };
  const std::optional<Taken> taken =
      campaign.workbench.RecordUntil(options.jobs, campaign.deadline, next, fails);
  if (!taken) return std::nullopt;
  Failure failure = KeepFailure(*taken, options);
  failure.strategy = "chaos";
  StoreSchedule(*taken, Verdict::kBan, options);
  return failure;
}

std::optional<Failure> SearchServer(Campaign& campaign) {
  constexpr std::int64_t kFirstTimeout = 600 * kSecond;
  const std::int64_t start = MonotonicNow();
  const std::optional<Taken> taken = campaign.workbench.Record(
      {.limits = {.time = campaign.timed() ? campaign.run_time : kFirstTimeout},
       .real_time = true});
  if (!taken) return std::nullopt;
  if (!taken->client_started) {
    throw UserError(Cause{"the server never came to wait for a client"},
                    Remedy{"check under `samerun run` that it starts, and that it listens on "
                           "loopback or a Unix socket"});
  }
  if (!taken->ending.Matches(campaign.passing)) {
    Failure failure = KeepFailure(*taken, campaign.options);
    failure.by_default = true;
    return failure;
  }
  if (!campaign.timed()) campaign.run_time = 30 * kSecond + 20 * (MonotonicNow() - start);
  return SearchUnderChaos(campaign);
}

}  // namespace samerun
