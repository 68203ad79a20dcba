#include "cli/trial/statistics.h"

#include <algorithm>
#include <boost/math/distributions/binomial.hpp>
#include <boost/math/distributions/normal.hpp>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numeric>

namespace samerun::trial {
namespace {

namespace math = boost::math;
// Promotion to long double would only compile everything a second time.
using Policy = math::policies::policy<math::policies::promote_double<false>>;

double LogChoose(int n, int k) {
  const auto log_factorial = [](int x) { return math::lgamma(x + 1.0, Policy()); };
  return log_factorial(n) - log_factorial(k) - log_factorial(n - k);
}

}  // namespace

Estimate EstimateRate(Proportion sample, double alpha) {
  if (sample.runs == 0) return {0, 0, 1};
  using Binomial = math::binomial_distribution<double, Policy>;
  return {sample.rate(), Binomial::find_lower_bound_on_p(sample.runs, sample.failures, alpha / 2),
          Binomial::find_upper_bound_on_p(sample.runs, sample.failures, alpha / 2)};
}

Estimate EstimateMean(std::span<const double> values, double alpha) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  if (values.size() < 2) return {mean, mean, mean};
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const math::students_t_distribution<double, Policy> student(count - 1);
  const double margin = quantile(student, 1 - alpha / 2) * std::sqrt(squares / (count - 1) / count);
  return {mean, mean - margin, mean + margin};
}

double FisherExact(Proportion a, Proportion b) {
  // In logarithms: Boost's hypergeometric takes time linear in the runs for each table.
  const int failures = a.failures + b.failures;
  const double log_tables = LogChoose(a.runs + b.runs, failures);
  const auto log_chance = [&](int in_a) {
    return LogChoose(a.runs, in_a) + LogChoose(b.runs, failures - in_a) - log_tables;
  };
  constexpr double kTieTolerance = 1e-7;
  const double observed = log_chance(a.failures) + kTieTolerance;
  double p = 0;
  for (int in_a = std::max(0, failures - b.runs); in_a <= std::min(failures, a.runs); ++in_a) {
    if (const double chance = log_chance(in_a); chance <= observed) p += std::exp(chance);
  }
  return p > 1 - kTieTolerance ? 1 : p;
}

std::vector<double> HolmAdjust(std::span<const double> p_values) {
  std::vector<std::size_t> ascending(p_values.size());
  std::iota(ascending.begin(), ascending.end(), 0);
  std::ranges::sort(ascending, {}, [&](std::size_t i) { return p_values[i]; });
  std::vector<double> adjusted(p_values.size());
  auto remaining = static_cast<double>(p_values.size());
  double highest = 0;
  for (const std::size_t i : ascending) {
    highest = std::clamp(p_values[i] * remaining--, highest, 1.0);
    adjusted[i] = highest;
  }
  return adjusted;
}

std::int64_t RunsNeeded(double rate_a, double rate_b, double alpha, double power) {
  const math::normal_distribution<double, Policy> normal;
  const double gap = std::abs(rate_a - rate_b);
  const double pooled = (rate_a + rate_b) / 2;
  const double spread =
      quantile(normal, 1 - alpha / 2) * std::sqrt(2 * pooled * (1 - pooled)) +
      quantile(normal, power) * std::sqrt(rate_a * (1 - rate_a) + rate_b * (1 - rate_b));
  const double plain = std::pow(spread / gap, 2);
  const double corrected = plain / 4 * std::pow(1 + std::sqrt(1 + 4 / (plain * gap)), 2);
  return static_cast<std::int64_t>(std::min(std::ceil(corrected), 1e18));
}

}  // namespace samerun::trial
