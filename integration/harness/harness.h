// All that an integration test needs. Include it first: GoogleTest is precompiled.
#pragma once

#include <gtest/gtest.h>

#include "integration/harness/json.h"
#include "integration/harness/machine.h"
#include "integration/harness/paths.h"
#include "integration/harness/process.h"
#include "integration/harness/workspace.h"

namespace samerun {

// For EXPECT_TRUE and ASSERT_TRUE. On failure each prints the status and both outputs.
testing::AssertionResult Exited(const Outcome& outcome, int status);
inline testing::AssertionResult Succeeded(const Outcome& outcome) { return Exited(outcome, 0); }
testing::AssertionResult Contains(const std::string& text, const std::string& part);
// samerun itself failed with `status` and a line "samerun: cause; remedy" that holds `mention`.
testing::AssertionResult Refused(const Outcome& outcome, int status, const std::string& mention);
// The same status, signal and stdout, and the same stderr apart from samerun's own lines.
testing::AssertionResult SameBehaviour(const Outcome& expected, const Outcome& actual);
// Successful native runs of `guest` give at least two different outputs.
testing::AssertionResult VariesNatively(const Argv& guest);

// For a test that forbids ptrace, which LeakSanitizer needs.
inline const Launch kWithoutLeakCheck{.environment = {{"ASAN_OPTIONS", "detect_leaks=0"}}};

// One SCENARIO of a guest that includes guests/scenario.h.
struct Scenario {
  std::string guest;
  std::string name;
  Argv Command() const { return Guest(guest, {name}); }
};
void PrintTo(const Scenario& scenario, std::ostream* stream);

// Asks the guests for their scenarios.
std::vector<Scenario> ScenariosOf(const std::vector<std::string>& guests);

// The status of a guest that needs something which this machine lacks.
inline constexpr int kGuestSkipped = 77;

// A test for each scenario, which is skipped if its guest is:
//   class Mine : public ScenarioTest {};
//   INSTANTIATE_TEST_SUITE_P(, Mine, testing::ValuesIn(ScenariosOf({"mine"})), ScenarioName);
class ScenarioTest : public testing::TestWithParam<Scenario> {
 protected:
  void SetUp() override;
  const Argv guest_ = GetParam().Command();
  const Outcome native_ = Workspace().RunNatively(guest_);  // It succeeded.
};
std::string ScenarioName(const testing::TestParamInfo<Scenario>& info);

}  // namespace samerun
