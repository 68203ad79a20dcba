// Unwinds and describes this program's own stack.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <ucontext.h>

#include <csignal>

#include "enforce/patch/own_process_testing.h"
#include "supervisor/stacks/symbolizer.h"
#include "supervisor/stacks/unwind.h"

asm(R"(
  .pushsection .text
  .type CallWithoutTables, @function
CallWithoutTables:
  push %rbp
  mov %rsp, %rbp
  call *%rdi
  pop %rbp
  ret
  .size CallWithoutTables, . - CallWithoutTables
  .popsection
)");
extern "C" void CallWithoutTables(void (*function)());

namespace samerun {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

std::array<std::uint64_t, 4> a_variable;
std::vector<StackFrame> frames;
int capture_line = 0;

[[gnu::noinline]] void Capture() {
  const auto modules = OwnModules();
  ucontext_t context{};
  capture_line = __LINE__ + 1;
  getcontext(&context);
  const auto& saved = context.uc_mcontext.gregs;
  std::array<std::uint64_t, 16> registers{};
  registers[4] = saved[REG_RSP];
  registers[5] = saved[REG_RBP];
  Symbolizer symbolizer;
  frames.clear();
  for (const std::uint64_t pc : Unwind(OwnMemory(), modules, registers, saved[REG_RIP])) {
    frames.push_back(symbolizer.Describe(modules, pc, true));
  }
}

std::vector<std::string> Functions() {
  std::vector<std::string> names;
  names.reserve(frames.size());
  for (const StackFrame& frame : frames) names.push_back(frame.function);
  return names;
}

TEST(Stacks, GoThroughSignalFramesAndLibcToMain) {
  std::signal(SIGUSR1, [](int) { Capture(); });
  std::raise(SIGUSR1);
  ASSERT_FALSE(frames.empty());
  EXPECT_EQ(frames[0].function, "samerun::(anonymous namespace)::Capture()");
  EXPECT_THAT(frames[0].file, EndsWith("stacks_test.cc"));
  EXPECT_EQ(frames[0].line, capture_line);
  EXPECT_THAT(Functions(), Contains(HasSubstr("GoThroughSignalFrames")));
  EXPECT_THAT(Functions(), Contains("main"));
}

TEST(Stacks, FollowFramePointersWhereThereIsNoTable) {
  CallWithoutTables(Capture);
  ASSERT_GE(frames.size(), 3U);
  EXPECT_EQ(frames[1].function, "CallWithoutTables");
  EXPECT_THAT(frames[2].function, HasSubstr("FollowFramePointers"));
}

TEST(Stacks, ShowWhoCalledANullPointer) {
  const std::array<std::uint64_t, 2> stack{reinterpret_cast<std::uint64_t>(&Capture) + 1, 0};
  std::array<std::uint64_t, 16> registers{};
  registers[4] = reinterpret_cast<std::uint64_t>(stack.data());
  EXPECT_THAT(Unwind(OwnMemory(), OwnModules(), registers, 0), ElementsAre(0, stack[0]));
  EXPECT_THAT(Unwind(OwnMemory(), OwnModules(), {}, stack[0]), ElementsAre(stack[0]));
}

TEST(Symbolizer, NamesVariables) {
  const auto modules = OwnModules();
  const MappedModule& self = *FindMapping(modules, reinterpret_cast<std::uint64_t>(&Capture));
  Symbolizer symbolizer;
  EXPECT_EQ(symbolizer.VariableAt(*self.module,
                                  reinterpret_cast<std::uint64_t>(&a_variable[2]) - self.bias),
            "samerun::(anonymous namespace)::a_variable+16");
  EXPECT_EQ(symbolizer.VariableAt(*self.module, 1), std::nullopt);
}

TEST(Symbolizer, FormatsWhatIsKnown) {
  EXPECT_EQ(FormatFrame({1, "/bin/app", 0x2a, "main", "app.c", 7}), "main at app.c:7 (app+0x2a)");
  EXPECT_EQ(FormatFrame({1, "/bin/app", 0x2a}), "?? (app+0x2a)");
  EXPECT_EQ(FormatFrame(Symbolizer().Describe({}, 0x1234, false)), "?? (0x1234)");
}

}  // namespace
}  // namespace samerun
