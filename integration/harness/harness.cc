#include "integration/harness/harness.h"

#include <algorithm>

namespace samerun {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

bool IsOurs(const std::string& line) { return line.starts_with("samerun: "); }

std::vector<std::string> GuestErrors(const Outcome& outcome) {
  std::vector<std::string> lines = Lines(outcome.err);
  std::erase_if(lines, IsOurs);
  return lines;
}

}  // namespace

AssertionResult Exited(const Outcome& outcome, int status) {
  if (outcome.status == status) return AssertionSuccess();
  return AssertionFailure() << "expected status " << status << ", got: " << outcome;
}

AssertionResult Contains(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return AssertionSuccess();
  return AssertionFailure() << '"' << part << "\" is not in:\n" << text;
}

AssertionResult Refused(const Outcome& outcome, int status, const std::string& mention) {
  if (outcome.status != status) return Exited(outcome, status);
  for (const std::string& line : Lines(outcome.err)) {
    if (IsOurs(line) && Contains(line, mention) && Contains(line, "; ")) return AssertionSuccess();
  }
  return AssertionFailure() << "no cause and remedy mention \"" << mention << "\": " << outcome;
}

AssertionResult SameBehaviour(const Outcome& expected, const Outcome& actual) {
  if (!actual.timed_out && expected.status == actual.status && expected.signal == actual.signal &&
      expected.out == actual.out && GuestErrors(expected) == GuestErrors(actual)) {
    return AssertionSuccess();
  }
  return AssertionFailure() << "\n=== expected: " << expected << "=== actual: " << actual;
}

AssertionResult VariesNatively(const Argv& guest) {
  const Outcome first = Workspace().RunNatively(guest);
  Outcome latest = first;
  int run = 0;
  // Some differences show only between cores, others only with all cores at hand.
  const auto differs_or_fails = [&] {
    Launch launch;
    if (++run % 4 == 0) launch.core = run / 4;
    latest = Workspace().RunNatively(guest, launch);
    return latest.status != 0 || latest.out != first.out;
  };
  if (first.status != 0) return Succeeded(first);
  if (Eventually(differs_or_fails)) return Succeeded(latest);
  return AssertionFailure() << "the guest must vary on its own, but always gave: " << first;
}

void PrintTo(const Scenario& scenario, std::ostream* stream) {
  *stream << scenario.guest << ' ' << scenario.name;
}

std::vector<Scenario> ScenariosOf(const std::vector<std::string>& guests) {
  // Every test process asks once for each suite that uses a guest.
  static std::map<std::string, Outcome> listings;
  std::vector<Scenario> scenarios;
  for (const std::string& guest : guests) {
    if (!listings.contains(guest)) listings[guest] = RunNatively(Guest(guest, {"--list"}));
    const Outcome& listing = listings[guest];
    if (listing.status != 0) throw std::runtime_error(guest + " --list failed: " + listing.err);
    for (const std::string& name : Lines(listing.out)) scenarios.push_back({guest, name});
  }
  return scenarios;
}

void ScenarioTest::SetUp() {
  if (native_.status == kGuestSkipped) GTEST_SKIP() << native_.out;
  ASSERT_TRUE(Succeeded(native_)) << "without samerun";
}

std::string ScenarioName(const testing::TestParamInfo<Scenario>& info) {
  std::string name = info.param.guest + "_" + info.param.name;
  std::ranges::replace_if(
      name, [](char c) { return c == '-' || c == '/'; }, '_');
  return name;
}

}  // namespace samerun
