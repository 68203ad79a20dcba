#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "cli/trial/report.h"
#include "schedstore/support/printable.h"

namespace samerun::trial {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin: 2rem 0 .25rem; }
.verdict { border-left: 4px solid #3178c6; background: #3178c618; padding: .25rem 1rem; }
.note { opacity: .7; font-size: .9em; margin: 0; }
.wide, pre { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: right; padding: .2rem .6rem; border-bottom: 1px solid #8884; }
th[scope=row] { text-align: left; font-weight: normal; white-space: pre; }
td { white-space: nowrap; }
pre { background: #8882; padding: .6rem; }
summary { cursor: pointer; }
svg { width: 100%; font-size: 13px; fill: currentColor; }
.grid { stroke: #8884; }
.interval { stroke: #3178c6; stroke-width: 3; }
.mean { fill: #3178c6; }
.run { opacity: .3; }
</style>
)";

constexpr std::size_t kMostDots = 500;
constexpr std::size_t kMostRunsListed = 20;

std::string Escape(std::string_view text) {
  std::string escaped;
  for (;;) {
    const std::size_t special = text.find_first_of("&<>\"'\n\t");
    escaped += Printable(text.substr(0, special));
    if (special == std::string_view::npos) return escaped;
    escaped += fmt::format("&#{};", static_cast<int>(text[special]));
    text.remove_prefix(special + 1);
  }
}

// 1, 2 or 5 times a power of ten, such that at most five steps reach `largest`.
double AxisStep(double largest) {
  const double power = std::pow(10, std::floor(std::log10(largest / 5)));
  for (const double factor : {1, 2, 5}) {
    if (5 * factor * power >= largest) return factor * power;
  }
  return 10 * power;
}

// A row for each arm that has the measure: its runs, and its estimate with the interval.
template <typename MeasureOf>
std::string Plot(const Summary& summary, std::string_view title, MeasureOf measure_of) {
  constexpr double kLeft = 20;
  constexpr double kWidth = 750;
  constexpr double kRow = 54;
  std::vector<std::pair<std::string, Measure>> rows;
  double largest = 0;
  for (const ArmSummary& arm : summary.arms) {
    const Measure measure = measure_of(arm);
    if (measure.mean.high <= 0) continue;
    rows.emplace_back(arm.name, measure);
    largest = std::max(largest, measure.mean.high);
    for (const double value : measure.values) largest = std::max(largest, value);
  }
  if (rows.empty()) return "";
  const double step = AxisStep(largest);
  const int steps = static_cast<int>(std::ceil(largest / step));
  const auto x = [&](double value) { return kLeft + kWidth * value / (step * steps); };
  const double bottom = kRow * static_cast<double>(rows.size());
  std::string svg = fmt::format(
      R"(<h2>{0}</h2><svg role="img" aria-label="{0}" viewBox="0 0 800 {1}">)", title, bottom + 24);
  for (int i = 0; i <= steps; ++i) {
    svg += fmt::format(R"(<path class="grid" d="M{0:.1f} 0V{1}"/>)"
                       R"(<text x="{0:.1f}" y="{2}" text-anchor="middle">{3:.9g}</text>)",
                       x(i * step), bottom, bottom + 16, i * step);
  }
  double top = 0;
  for (const auto& [name, measure] : rows) {
    svg += fmt::format(R"(<text x="{}" y="{}">{}: <tspan font-weight="bold">{}</tspan></text>)",
                       kLeft + 6, top + 16, Escape(name), Rounded(measure.mean.value));
    const std::size_t stride = measure.values.size() / kMostDots + 1;
    for (std::size_t i = 0; i < measure.values.size(); i += stride) {
      svg += fmt::format(R"(<circle class="run" cx="{:.1f}" cy="{}" r="2.5"/>)",
                         x(measure.values[i]), top + 39 + static_cast<double>(i * 3 % 8));
    }
    svg += fmt::format(R"(<path class="interval" d="M{0:.1f} {3}H{1:.1f}"/>)"
                       R"(<circle class="mean" cx="{2:.1f}" cy="{3}" r="5"/>)",
                       x(measure.mean.low), x(measure.mean.high), x(measure.mean.value), top + 29);
    top += kRow;
  }
  return svg + "</svg>\n";
}

std::string Plots(const Summary& summary) {
  const auto percent_failed = [](const ArmSummary& arm) {
    const Estimate& rate = arm.failure_rate;
    return Measure{{}, {100 * rate.value, 100 * rate.low, 100 * rate.high}};
  };
  return Plot(summary, "Failure rate, %", percent_failed) +
         Plot(summary, "Requests per second", std::mem_fn(&ArmSummary::throughput)) +
         Plot(summary, "p99 latency, ms", std::mem_fn(&ArmSummary::p99_ms)) +
         Plot(summary, "Seconds per run", std::mem_fn(&ArmSummary::seconds)) +
         fmt::format(R"(<p class="note">Bars are {:g}% confidence intervals. )"
                     "Grey dots are runs that passed.</p>\n",
                     100 * (1 - summary.alpha));
}

std::string Table(const Summary& summary) {
  std::string html;
  for (const std::vector<std::string>& row : FigureTable(summary)) {
    const std::string_view tag = html.empty() ? "th" : "td";
    html += fmt::format(R"(<tr><th scope="row">{}</th>)", Escape(row[0]));
    for (const std::string& cell : std::span(row).subspan(1)) {
      html += fmt::format("<{0}>{1}</{0}>", tag, Escape(cell));
    }
    html += "</tr>\n";
  }
  return R"(<h2>Figures</h2><div class="wide"><table>)" + html + "</table></div>\n";
}

std::string Failures(const Summary& summary) {
  std::string html;
  for (const ArmSummary& arm : summary.arms) {
    for (const FailureGroup& group : arm.groups) {
      html += fmt::format("<details{}><summary>{}</summary>", html.empty() ? " open" : "",
                          Escape(Headline(arm, group)));
      for (const std::string& block :
           {fmt::format("{}", fmt::join(group[0].stack, "\n")), group[0].last_words}) {
        if (!block.empty()) html += "<pre>" + Escape(block) + "</pre>";
      }
      html += "<ul>";
      for (const RunResult& run : std::span(group).first(std::min(group.size(), kMostRunsListed))) {
        html += fmt::format("<li>Run {} on {}: <code>{}</code></li>", run.number, Escape(run.host),
                            Escape(Evidence(run)));
      }
      if (group.size() > kMostRunsListed) html += "<li>summary.json lists the rest.</li>";
      html += "</ul></details>\n";
    }
  }
  return html.empty() ? html : "<h2>Failures</h2>\n" + html;
}

}  // namespace

std::string HtmlReport(const std::string& title, const Summary& summary) {
  std::string html = fmt::format("{0}<title>Trial: {1}</title></head><body><h1>Trial: {1}</h1>\n",
                                 kHead, Escape(title));
  html += R"(<div class="verdict">)";
  for (const std::string& sentence : summary.verdict) html += "<p>" + Escape(sentence) + "</p>";
  html += fmt::format(
      R"(</div><p class="note">Fisher's exact test with Holm's correction, at level {:g}. )"
      "Seed {}. Hosts: {}.</p>\n",
      summary.alpha, summary.seed, Escape(fmt::format("{}", fmt::join(summary.hosts, ", "))));
  return html + Table(summary) + Plots(summary) + Failures(summary) + "</body></html>\n";
}

}  // namespace samerun::trial
