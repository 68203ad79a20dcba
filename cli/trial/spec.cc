#include "cli/trial/spec.h"

#include <fmt/format.h>
#include <toml++/toml.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <random>
#include <sstream>

#include "cli/duration.h"
#include "cli/text_file.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/lanes/lane_planner.h"

namespace samerun::trial {
namespace {

constexpr int kMostRuns = 1'000'000;
constexpr std::size_t kMostArms = 32;
constexpr std::size_t kLargestFile = 1 << 20;
constexpr std::array<std::string_view, 3> kUnderNames{"native", "one-core", "samerun"};

// A value in the file, which knows where it stands.
struct Field {
  std::string_view key;
  const toml::node& node;

  [[noreturn]] void Reject(std::string_view problem, const std::string& remedy) const {
    const toml::source_region& source = node.source();
    throw UserError(Cause{fmt::format("{}:{}: key '{}' {}", source.path ? *source.path : "",
                                      source.begin.line, Printable(key), problem)},
                    Remedy{remedy});
  }

  std::string Text() const {
    if (!node.is_string()) Reject("is not a string", "put the value in quotes");
    const std::string& text = node.as_string()->get();
    if (text.find('\0') != std::string::npos) Reject("holds a NUL character", "remove it");
    return text;
  }

  std::vector<std::string> Words() const {
    if (!node.is_array()) Reject("is not a list", R"(write one string per word: ["a", "b"])");
    std::vector<std::string> words;
    for (const toml::node& word : *node.as_array()) words.push_back(Field{key, word}.Text());
    return words;
  }

  bool Flag() const {
    if (!node.is_boolean()) Reject("is not a boolean", "write true or false, without quotes");
    return node.as_boolean()->get();
  }

  template <typename T>
  T Number(T least, T most) const {
    const std::optional<T> value = node.is_number() ? node.value<T>() : std::nullopt;
    if (value && *value >= least && *value <= most) return *value;
    Reject(std::is_integral_v<T> ? "is not a whole number in range" : "is not a number in range",
           fmt::format("write one from {} to {}, without quotes", least, most));
  }

  std::chrono::nanoseconds Duration() const {
    try {
      const auto duration = ParseDuration(node.value_or(std::string_view()));
      if (duration.count() > 0) return duration;
    } catch (const UserError&) {
      Reject("is not a duration", R"(write a number and a unit in quotes, such as "90s" or "5m")");
    }
    Reject("is zero", "allow some time");
  }
};

void ReadUnder(const Field& field, Arm& arm) {
  const auto* const found = std::ranges::find(kUnderNames, field.Text());
  if (found == kUnderNames.end()) {
    field.Reject("has an unknown value",
                 fmt::format("use one of {}", fmt::join(kUnderNames, ", ")));
  }
  arm.under = static_cast<Under>(found - kUnderNames.begin());
}

void ReadCommand(const Field& field, Arm& arm) {
  arm.command = field.Words();
  if (arm.command.empty() || arm.command[0].empty()) field.Reject("is empty", "name a program");
}

void ReadEnv(const Field& field, Arm& arm) {
  if (!field.node.is_table()) field.Reject("is not a table", R"(write { NAME = "value" })");
  for (const auto& [name, node] : *field.node.as_table()) {
    const Field variable{name.str(), node};
    if (name.empty() || name.str().find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
      variable.Reject("cannot name an environment variable", "use letters, digits and _");
    }
    arm.env[std::string(name.str())] = variable.Text();
  }
}

struct ArmKey {
  std::string_view name;
  void (*read)(const Field&, Arm&);
  bool samerun_only = false;
};

constexpr auto kArmKeys = std::to_array<ArmKey>({
    {"name", [](const Field& f, Arm& arm) { arm.name = f.Text(); }},
    {"under", ReadUnder},
    {"command", ReadCommand},
    {"env", ReadEnv},
    {"runs", [](const Field& f, Arm& arm) { arm.runs = f.Number(1, kMostRuns); }},
    {"timeout", [](const Field& f, Arm& arm) { arm.timeout = f.Duration(); }},
    {"prepare", [](const Field& f, Arm& arm) { arm.prepare = f.Text(); }},
    {"ready", [](const Field& f, Arm& arm) { arm.ready = f.Text(); }},
    {"load", [](const Field& f, Arm& arm) { arm.load = f.Text(); }},
    {"check", [](const Field& f, Arm& arm) { arm.check = f.Text(); }},
    {"cleanup", [](const Field& f, Arm& arm) { arm.cleanup = f.Text(); }},
    {"store", [](const Field& f, Arm& arm) { arm.store = f.Text(); }, true},
    {"options", [](const Field& f, Arm& arm) { arm.options = f.Words(); }, true},
    {"lanes", [](const Field& f, Arm& arm) { arm.lanes = f.Number<int>(1, kMaxLanes); }, true},
    {"frozen", [](const Field& f, Arm& arm) { arm.frozen = f.Flag(); }, true},
    {"chaos", [](const Field& f, Arm& arm) { arm.chaos = f.Flag(); }, true},
    {"record", [](const Field& f, Arm& arm) { arm.record = f.Flag(); }, true},
});

void ReadArmKey(const Field& field, Arm& arm) {
  std::string known;
  for (const ArmKey& key : kArmKeys) {
    if (key.name == field.key) {
      key.read(field, arm);
      return;
    }
    known += fmt::format("{}, ", key.name);
  }
  field.Reject("is unknown here", "use " + known + "or, above the first [[arm]], seed or alpha");
}

Arm ReadArm(const toml::table& table, Arm arm, const std::vector<Arm>& earlier) {
  for (const auto& [key, node] : table) ReadArmKey({key.str(), node}, arm);
  // An inherited or missing key is reported at the arm's header.
  const auto at = [&table](std::string_view key) {
    return Field{key, table.contains(key) ? *table.get(key) : table};
  };
  if (arm.name.empty()) at("name").Reject("is missing from this arm", "give each arm a name");
  if (std::ranges::count(earlier, arm.name, &Arm::name) != 0) {
    at("name").Reject("repeats the name of an earlier arm", "give each arm its own name");
  }
  if (arm.command.empty()) {
    at("command").Reject("is missing", "set it above the first [[arm]], or in every arm");
  }
  for (const ArmKey& key : kArmKeys) {
    if (key.samerun_only && arm.under != Under::kSamerun && table.contains(key.name)) {
      at(key.name).Reject("has no effect on this arm", R"(remove it, or set under = "samerun")");
    }
  }
  if (arm.under == Under::kSamerun && arm.chaos && !arm.records()) {
    at("chaos").Reject("works only while recording", "remove record = false and lanes above 1");
  }
  if (arm.under == Under::kSamerun && arm.frozen && arm.store.empty()) {
    at("frozen").Reject("has no store to follow", "name one with the key 'store'");
  }
  return arm;
}

toml::table ParseToml(std::string_view text, const std::string& file_name) {
  try {
    return toml::parse(text, file_name);
  } catch (const toml::parse_error& error) {
    std::istringstream lines{std::string(text)};
    std::string line;
    for (auto i = error.source().begin.line; i > 0; --i) std::getline(lines, line);
    throw UserError(Cause{fmt::format("{}:{}: {}, in `{}`", file_name, error.source().begin.line,
                                      error.description(), Printable(line.substr(0, 60)))},
                    Remedy{"write the trial file as TOML, in UTF-8"});
  }
}

}  // namespace

std::string_view NameOf(Under under) { return kUnderNames.at(static_cast<std::size_t>(under)); }

Spec ParseSpec(std::string_view text, const std::string& file_name) {
  const toml::table root = ParseToml(text, file_name);
  Spec spec;
  Arm defaults;
  for (const auto& [key, node] : root) {
    const Field field{key.str(), node};
    if (key == "seed") {
      spec.seed = field.Number<std::int64_t>(0, INT64_MAX);
    } else if (key == "alpha") {
      spec.alpha = field.Number(1e-9, 0.5);
    } else if (key != "arm") {
      ReadArmKey(field, defaults);
    }
  }
  const Field arms{"arm", root.contains("arm") ? *root.get("arm") : root};
  if (!arms.node.is_array_of_tables() || arms.node.as_array()->size() > kMostArms) {
    arms.Reject(fmt::format("must list 1 to {} arms", kMostArms), "start each arm with [[arm]]");
  }
  for (const toml::node& table : *arms.node.as_array()) {
    spec.arms.push_back(ReadArm(*table.as_table(), defaults, spec.arms));
  }
  std::ostringstream values;
  values << toml::json_formatter(root);
  spec.digest = fmt::format("{:016x}", XXH3_64bits(values.view().data(), values.view().size()));
  return spec;
}

Spec ReadSpec(const std::string& path) { return ParseSpec(ReadTextFile(path, kLargestFile), path); }

std::vector<PlannedRun> PlanRuns(const Spec& spec) {
  std::mt19937_64 random(spec.seed);
  std::multimap<double, PlannedRun> by_position;
  for (std::size_t arm = 0; arm < spec.arms.size(); ++arm) {
    for (int number = 1; number <= spec.arms[arm].runs; ++number) {
      const double jitter = static_cast<double>(random() >> 11) * 0x1p-53;
      by_position.emplace((number - jitter) / spec.arms[arm].runs, PlannedRun{arm, number});
    }
  }
  std::vector<PlannedRun> plan;
  plan.reserve(by_position.size());
  for (const auto& [position, run] : by_position) plan.push_back(run);
  return plan;
}

}  // namespace samerun::trial
