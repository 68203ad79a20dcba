// The statistics behind a verdict. `alpha` is the accepted chance of a wrong claim.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace samerun::trial {

struct Proportion {
  int failures = 0;
  int runs = 0;
  double rate() const { return runs == 0 ? 0 : static_cast<double>(failures) / runs; }
};

struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;
};

// The rate with its exact (Clopper-Pearson) two-sided interval.
Estimate EstimateRate(Proportion sample, double alpha);

// The mean with Student's interval. `values` must not be empty; one value gives no width.
Estimate EstimateMean(std::span<const double> values, double alpha);

// Fisher's exact test, two-sided: the chance of a table that is no more likely than this one.
double FisherExact(Proportion a, Proportion b);

// Holm's step-down correction, in the order given.
std::vector<double> HolmAdjust(std::span<const double> p_values);

// Runs per arm that tell two different rates apart with chance `power`: the normal approximation,
// with the continuity correction that makes it fit the exact test.
std::int64_t RunsNeeded(double rate_a, double rate_b, double alpha, double power);

}  // namespace samerun::trial
