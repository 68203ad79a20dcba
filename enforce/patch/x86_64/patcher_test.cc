// Patches this program and a private copy of libc, and runs them under a stand-in for the agent.
#include "enforce/patch/patcher.h"

#include <asm/prctl.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <csignal>
#include <cstring>
#include <map>
#include <random>
#include <set>

#include "enforce/patch/elf_image.h"
#include "enforce/patch/frame_table.h"
#include "enforce/patch/own_process_testing.h"
#include "enforce/patch/x86_64/code_map.h"
#include "schedstore/support/error.h"

// The agent counts an arrival at detail[0], sets the countdown to detail[1], and does syscalls.
asm(R"(
  .intel_syntax noprefix
  .pushsection .text
  .macro function name
    .p2align 4
    .type \name, @function
    \name: .cfi_startproc
  .endm
function FakeAgent
  mov gs:[32], rcx
  mov gs:[40], rdx
  mov rcx, [rax + 8]
  mov gs:[48], rcx
  mov rcx, [rax + 32]
  mov gs:[24], rcx
  mov rcx, [rax + 24]
  mov rdx, [rcx]
  lea rdx, [rdx + 1]
  mov [rcx], rdx
  movzx ecx, byte ptr [rax + 16]
  mov rdx, gs:[40]
  mov rax, gs:[0]
  jrcxz 1f
  mov rcx, gs:[32]
  jmp gs:[48]
1:syscall
  jmp gs:[48]
  .cfi_endproc

function SetTrapFlag
  pushfq
  and qword ptr [rsp], ~0x100
  shl edi, 8
  or [rsp], rdi
  popfq
  ret
  .cfi_endproc

function SumTo  # 1 + ... + rdi, by unusual instructions.
  endbr64
  mov rcx, rdi
  xor eax, eax
  lea rdx, [rip + AddRcx]
  push rdx
  jrcxz 1f
SumLoop:
  call [rsp]
  cmp byte ptr [rip + EndOfTable - 1], 0xe5
  jne 1f
  loop SumLoop
1:pop rdx
  ret
  .cfi_endproc
function AddRcx
  add rax, rcx
  ret
  .cfi_endproc

function TwoWaysToGetPid
  test edi, edi
  jnz 1f
  mov eax, 39
SharedSyscall:
  syscall
  ret
1:mov eax, 39
  jmp SharedSyscall
  .cfi_endproc

function EveryKind
  pause
  rdtsc
  rdtscp
  cpuid
  vpaddd zmm17, zmm18, [rax + 0x310f]
  rdrand r9w
  rdseed rbx
  rdpid r10
  mov eax, 0x90f3a20f
  ret
  .cfi_endproc
  .rept 64
    .quad 0x310f0000310fa20f, 0xe590f3ec6c90f3fa
  .endr
EndOfTable:
  .popsection
  .att_syntax
)");
extern "C" {
void FakeAgent();
void SetTrapFlag(bool set);
std::uint64_t SumTo(std::uint64_t last);
void SumLoop();
int TwoWaysToGetPid(int way);
void SharedSyscall();
void EveryKind();
void EndOfTable();
}

namespace samerun {
namespace {

using Planted = Patcher::Planted;

std::uint64_t AddressOf(auto* pointer) { return reinterpret_cast<std::uint64_t>(pointer); }

void* Libc(const char* name) {
  static void* const kLibc = dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW);
  return dlsym(kLibc, name);
}

// Calls libc's formatting and parsing, which are full of jump tables, and catches an exception.
struct Workload {
  [[gnu::noinline]] static int Compare(const void* a, const void* b) {
    return *static_cast<const char*>(a) - *static_cast<const char*>(b);
  }
  [[gnu::noinline]] static void Throw(int value) { throw value; }

  [[gnu::noinline]] void Run() {
    const int size = print(text, sizeof text, "%5d|%-8s|%#x|%.9g|%c|%lu|%d", -42, "site", 0xbeef,
                           parse("6.02214076e23", nullptr), 'q', SumTo(5),
                           match("*[a-c]?.so*", "libc6.so.6", 0));
    sort(text + size - 12, 12, 1, Compare);
    try {
      Throw(size);
    } catch (int value) {
      text[0] = static_cast<char>(value);
    }
  }

  decltype(&snprintf) print = reinterpret_cast<decltype(print)>(Libc("snprintf"));
  decltype(&strtod) parse = reinterpret_cast<decltype(parse)>(Libc("strtod"));
  decltype(&fnmatch) match = reinterpret_cast<decltype(match)>(Libc("fnmatch"));
  decltype(&qsort) sort = reinterpret_cast<decltype(sort)>(Libc("qsort"));
  char text[128] = {};  // NOLINT(modernize-avoid-c-arrays): std::array's code is shared.
};

class PatcherTest : public testing::Test {
 protected:
  static constexpr std::uint64_t kArenaSize = 16 << 20;

  void SetUp() override {
    current = this;
    lane[kLaneEntry / 8] = AddressOf(&FakeAgent);
    lane[kLaneCountdown / 8] = 1;
    ASSERT_EQ(syscall(SYS_arch_prctl, ARCH_SET_GS, lane.data()), 0);
    struct sigaction action {};
    action.sa_sigaction = OnTrap;
    action.sa_flags = SA_SIGINFO;
    ASSERT_EQ(sigaction(SIGTRAP, &action, nullptr), 0);
    const std::uint64_t libc = AddressOf(Libc("read"));
    const auto modules = OwnModules();
    for (const std::uint64_t address : {AddressOf(&SumTo), libc}) {
      patcher.AddModule(*FindMapping(modules, address));
      patcher.AddArena(AddressOf(MapNear(address)), kArenaSize);
    }
  }

  void TearDown() override {
    for (const auto& [site, _] : hits) patcher.Unplant(memory, site.first, site.second);
  }

  static void* MapNear(std::uint64_t address) {
    for (std::uint64_t at = address & ~(kArenaSize - 1);; at -= kArenaSize) {
      void* mapped = mmap(reinterpret_cast<void*>(at), kArenaSize, PROT_READ | PROT_EXEC,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
      if (mapped != MAP_FAILED || errno != EEXIST) return mapped;
    }
  }

  static void OnTrap(int /*signal*/, siginfo_t* info, void* context) {
    auto& pc = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
    if (info->si_code == TRAP_TRACE) {
      if (current->trace.size() < current->trace.capacity()) current->trace.push_back(pc);
      return;
    }
    ++current->traps;
    pc = static_cast<greg_t>(current->patcher.TrampolineAt(pc - 1).value_or(0));
  }

  std::uint64_t& Hits(std::uint64_t address, SiteKind kind) { return hits[{address, kind}]; }

  Planted Plant(std::uint64_t address, SiteKind kind, std::vector<Witness> witnesses = {}) {
    return patcher.Plant(
        memory, {address, kind, 0, {AddressOf(&Hits(address, kind)), 1}, std::move(witnesses)});
  }

  // How often each instruction of the workload runs, by single-stepping.
  std::map<std::uint64_t, std::uint64_t> Profile(Workload& workload) {
    trace.reserve(1 << 20);
    SetTrapFlag(true);
    workload.Run();
    SetTrapFlag(false);
    std::map<std::uint64_t, std::uint64_t> runs;
    // Sanitizers link their runtime in, and that runs outside the workload too.
    std::set<std::uint64_t> own;
    const MappedModule& self = patcher.modules().front();
    for (const FunctionSymbol& symbol : self.module->elf().Functions()) {
      if (symbol.name.find("N_18Workload") == std::string_view::npos) continue;
      for (std::uint64_t i = 0; i < symbol.size; ++i) own.insert(self.bias + symbol.start + i);
    }
    for (const std::uint64_t pc : trace) {
      const bool in_asm = pc >= AddressOf(&SumTo) && pc < AddressOf(&TwoWaysToGetPid);
      if (in_asm || own.contains(pc) || patcher.ModuleAt(pc) == &patcher.modules().back())
        ++runs[pc];
    }
    return runs;
  }

  // Whether the module's code, read through `reader`, is that of its file.
  bool Pristine(const MappedModule& mapping, const Patcher& reader) {
    const Region text = mapping.module->elf().Section(".text");
    std::vector<std::byte> bytes(text.bytes.size());
    if (!memory.Read(mapping.bias + text.start, bytes)) return false;
    reader.Unpatch(mapping.bias + text.start, bytes);
    return std::memcmp(bytes.data(), text.bytes.data(), bytes.size()) == 0;
  }

  static inline PatcherTest* current;
  std::array<std::uint64_t, 8> lane{};
  OwnMemory memory;
  Patcher patcher;
  std::map<std::pair<std::uint64_t, SiteKind>, std::uint64_t> hits;
  std::vector<std::uint64_t> trace;
  int traps = 0;
};

TEST_F(PatcherTest, SitesFireOnEveryPassWhateverTheOrderOfPlanting) {
  Workload workload;
  workload.Run();  // Binds symbols.
  const auto runs = Profile(workload);
  const std::string expected = workload.text;
  ASSERT_GT(runs.size(), 1500U);
  std::vector<std::uint64_t> addresses;
  for (const auto& [address, _] : runs) {
    // Stepping stops at each repeat of a string instruction.
    if (*reinterpret_cast<const std::uint8_t*>(address) != 0xf3) addresses.push_back(address);
  }
  constexpr std::array kKinds{SiteKind::kAccess, SiteKind::kLoop, SiteKind::kSeek};
  std::mt19937 random(1);
  std::set<std::pair<std::uint64_t, SiteKind>> planted;
  std::map<Planted, int> outcomes;
  for (int round = 0; round < 40; ++round) {
    for (int i = 0; i < 150; ++i) {
      const std::pair site{addresses[random() % addresses.size()], kKinds[random() % 3]};
      if (round % 10 >= 7 && !planted.empty()) {
        const auto victim = planted.lower_bound(site);
        if (victim == planted.end()) continue;
        patcher.Unplant(memory, victim->first, victim->second);
        planted.erase(victim);
      } else {
        const bool can_jump = i % 10 == 0 && patcher.CanJump(memory, site.first);
        const Planted outcome = Plant(site.first, site.second);
        ASSERT_TRUE(i % 10 != 0 || can_jump == (outcome == Planted::kJump));
        ++outcomes[outcome];
        planted.insert(site);
      }
    }
    std::memset(workload.text, 0, sizeof workload.text);
    for (auto& [_, count] : hits) count = 0;
    workload.Run();
    ASSERT_EQ(workload.text, expected);
    for (const auto& [site, count] : hits) {
      ASSERT_EQ(count, planted.contains(site) ? runs.at(site.first) : 0)
          << "round " << round << ", offset " << std::hex
          << site.first - patcher.ModuleAt(site.first)->bias;
      ASSERT_FALSE(patcher.IsInterior(site.first));
    }
  }
  EXPECT_EQ(outcomes[Planted::kFailed], 0);
  EXPECT_GT(outcomes[Planted::kJump], 4 * outcomes[Planted::kTrap]);
  EXPECT_GT(traps, 0);
  for (const MappedModule& mapping : patcher.modules()) {
    EXPECT_FALSE(Pristine(mapping, Patcher()));
    EXPECT_TRUE(Pristine(mapping, patcher));
  }
}

TEST_F(PatcherTest, ALoopSiteEntersWhenTheCountdownEnds) {
  const std::uint64_t loop = AddressOf(&SumLoop);
  ASSERT_EQ(Plant(loop, SiteKind::kLoop), Planted::kJump);
  lane[kLaneCountdown / 8] = 98;
  EXPECT_EQ(SumTo(100), 5050U);
  EXPECT_EQ(Hits(loop, SiteKind::kLoop), 3U);
  EXPECT_EQ(traps, 0);
  const std::uint64_t trampoline = patcher.TrampolineAt(loop).value_or(0);
  EXPECT_TRUE(patcher.InArena(trampoline));
  EXPECT_EQ(patcher.GuestAddress(trampoline), loop);
}

TEST_F(PatcherTest, ASeekSiteEntersOnlyWhenAllWitnessesHold) {
  const std::uint64_t loop = AddressOf(&SumLoop);
  std::uint32_t word = 0x80000007;
  Plant(loop, SiteKind::kSeek,
        {{Witness::kMemory, AddressOf(&word), word},
         {Witness::kRegister, 1, 8},
         {Witness::kRegister, 0, 19}});
  EXPECT_EQ(SumTo(10) + SumTo(11), 55U + 66U);
  EXPECT_EQ(Hits(loop, SiteKind::kSeek), 1U);
  ++word;
  SumTo(10);
  EXPECT_EQ(Hits(loop, SiteKind::kSeek), 1U);
}

TEST_F(PatcherTest, AnOldResumePointerLeadsToSitesPlantedSince) {
  const std::uint64_t entry = AddressOf(&SumTo);
  Plant(entry, SiteKind::kSyncCall);
  SumTo(1);
  auto* resume = reinterpret_cast<decltype(&SumTo)>(lane[6]);
  patcher.Unplant(memory, entry, SiteKind::kSyncCall);
  Plant(entry, SiteKind::kProbe);
  Plant(entry + 4, SiteKind::kProbe);
  EXPECT_EQ(resume(4), 10U);
  EXPECT_EQ(Hits(entry, SiteKind::kSyncCall), 1U);
  EXPECT_EQ(Hits(entry, SiteKind::kProbe), 1U);
  EXPECT_EQ(Hits(entry + 4, SiteKind::kProbe), 1U);
}

TEST_F(PatcherTest, PlantingASyscallAgainCatchesAnotherPath) {
  const std::uint64_t site = AddressOf(&SharedSyscall);
  ASSERT_EQ(Plant(site, SiteKind::kSyscall), Planted::kJump);
  EXPECT_EQ(TwoWaysToGetPid(0), getpid());
  EXPECT_EQ(TwoWaysToGetPid(1), getpid());
  EXPECT_EQ(Hits(site, SiteKind::kSyscall), 1U);
  ASSERT_EQ(Plant(site, SiteKind::kSyscall), Planted::kJump);
  EXPECT_EQ(TwoWaysToGetPid(1), getpid());
  EXPECT_EQ(Hits(site, SiteKind::kSyscall), 2U);
  EXPECT_EQ(Plant(site, SiteKind::kSyscall), Planted::kTrap);
  EXPECT_EQ(Plant(site + 2, SiteKind::kSyscall), Planted::kFailed);
}

TEST_F(PatcherTest, LibcGetsJumpsAtItsSyncFunctionsAndNearlyAllSyscalls) {
  const MappedModule libc = patcher.modules().back();
  std::set<Operation> operations;
  for (const FoundSite& site : libc.module->Sites()) {
    if (site.kind != SiteKind::kSyncCall) continue;
    operations.insert(static_cast<Operation>(site.tag));
    const std::uint64_t address = libc.bias + site.offset;
    Plant(address, site.kind);
    EXPECT_NE(*reinterpret_cast<const std::uint8_t*>(address), 0xcc) << std::hex << site.offset;
  }
  EXPECT_EQ(operations.size(), 16U);

  std::map<Planted, int> outcomes;
  const Region text = libc.module->elf().Section(".text");
  for (std::size_t i = 0; i + 1 < text.bytes.size(); ++i) {
    if (std::memcmp(&text.bytes[i], "\x0f\x05", 2) != 0) continue;
    if (!libc.module->code().InstructionWithOpcodeAt(text.start + i)) continue;
    ++outcomes[Plant(libc.bias + text.start + i, SiteKind::kSyscall)];
  }
  EXPECT_GT(outcomes[Planted::kJump], 300);
  EXPECT_LT(outcomes[Planted::kTrap] * 50, outcomes[Planted::kJump]);
  EXPECT_EQ(outcomes[Planted::kFailed], 0);

  EXPECT_EQ(reinterpret_cast<decltype(&syscall)>(Libc("syscall"))(SYS_getpid), getpid());
  EXPECT_EQ(reinterpret_cast<decltype(&write)>(Libc("write"))(-1, "", 0), -1);
  std::uint64_t total = 0;
  for (const auto& [_, count] : hits) total += count;
  EXPECT_EQ(total, 2U);
}

TEST_F(PatcherTest, GeneratedCodeIsDetouredOrTrapped) {
  const std::array<std::uint8_t, 8> get_pid{0xb8, SYS_getpid, 0, 0, 0, 0x0f, 0x05, 0xc3};
  void* page = MapNear(1ULL << 32);
  const std::uint64_t code = AddressOf(page);
  ASSERT_TRUE(memory.Write(code, std::as_bytes(std::span(get_pid))));
  const std::uint64_t detour = patcher.Detour(memory, code + 5, SiteKind::kSyscall);
  EXPECT_EQ(patcher.GuestAddress(detour), code + 5);
  EXPECT_EQ(patcher.Detour(memory, code + 5, SiteKind::kSyscall), detour);
  EXPECT_EQ(patcher.Detour(memory, code + 5, SiteKind::kRdtsc), 0U);
  EXPECT_EQ(std::memcmp(page, get_pid.data(), get_pid.size()), 0);

  ASSERT_EQ(Plant(code, SiteKind::kProbe), Planted::kTrap);
  EXPECT_EQ(reinterpret_cast<int (*)()>(page)(), getpid());
  EXPECT_EQ(Hits(code, SiteKind::kProbe), 1U);
  // The guest generates other code in the same place: mov al, 7; movzx eax, al; ret.
  const std::array<std::uint8_t, 6> seven{0xb0, 7, 0x0f, 0xb6, 0xc0, 0xc3};
  ASSERT_TRUE(memory.Write(code, std::as_bytes(std::span(seven))));
  ASSERT_EQ(Plant(code, SiteKind::kProbe), Planted::kTrap);
  EXPECT_EQ(reinterpret_cast<int (*)()>(page)(), 7);
  patcher.Unplant(memory, code, SiteKind::kProbe);
  EXPECT_EQ(std::memcmp(page, seven.data(), seven.size()), 0);
}

TEST_F(PatcherTest, RemovingARangeForgetsItsModulesAndSites) {
  const std::uint64_t loop = AddressOf(&SumLoop);
  Plant(loop, SiteKind::kProbe);
  Patcher copy = patcher;
  copy.RemoveRange(loop, loop + 16);
  EXPECT_EQ(copy.ModuleAt(loop), nullptr);
  EXPECT_NE(copy.ModuleAt(loop + 16), nullptr);
  EXPECT_FALSE(copy.TrampolineAt(loop));
  EXPECT_TRUE(patcher.TrampolineAt(loop));
}

TEST_F(PatcherTest, ComesBackFromItsBytesAndRefusesOrSurvivesDamage) {
  const std::uint64_t loop = AddressOf(&SumLoop);
  Plant(loop, SiteKind::kSeek, {{Witness::kRegister, 1, 8}});
  const std::uint64_t trampoline = patcher.TrampolineAt(loop).value();
  const std::string bytes = patcher.ToBytes();
  EXPECT_EQ(Patcher::FromBytes(bytes).ToBytes(), bytes);
  EXPECT_EQ(Patcher::FromBytes(bytes).SitesAt(loop), patcher.SitesAt(loop));
  int refused = 0;
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::string damaged = bytes;
    damaged[bit / 8] ^= static_cast<char>(1 << bit % 8);
    try {
      const Patcher copy = Patcher::FromBytes(damaged);
      EXPECT_TRUE(!copy.GuestAddress(trampoline) || copy.InArena(trampoline)) << bit;
    } catch (const UserError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

TEST_F(PatcherTest, FindsRealSitesButNotOperandsOrTables) {
  const MappedModule& self = patcher.modules().front();
  std::vector<std::tuple<SiteKind, int, int>> found;
  for (const FoundSite& site : self.module->Sites()) {
    const std::uint64_t address = self.bias + site.offset;
    if (address < AddressOf(&EveryKind) || address >= AddressOf(&EndOfTable)) continue;
    const Effect effect = Recognize(self.module->elf().BytesFrom(site.offset)).value_or(Effect{});
    found.emplace_back(site.kind, effect.reg, effect.width);
  }
  using enum SiteKind;
  EXPECT_EQ(found, (decltype(found){{kPause, 0, 0},
                                    {kRdtsc, 0, 0},
                                    {kRdtscp, 0, 0},
                                    {kCpuid, 0, 0},
                                    {kRdrand, 9, 2},
                                    {kRdrand, 3, 8},
                                    {kRdpid, 10, 8}}));
}

// Decode() remembers heads only where it is given room for the longest instruction.
TEST(Decode, GivesTheSameForAHeadThatItHasSeen) {
  const auto loader = Module::Open("/lib64/ld-linux-x86-64.so.2");
  const auto text = loader->elf().Section(".text").bytes;
  std::vector<std::byte> bytes(text.begin(), text.end());
  std::mt19937 random(1);
  for (int i = 0; i < 100000; ++i) {
    bytes.push_back(static_cast<std::byte>(random() % 4 == 0 ? 0x0f : random()));
  }
  for (std::size_t at = 0; at + kMaxInstructionSize <= bytes.size(); ++at) {
    const auto code = std::span(bytes).subspan(at, kMaxInstructionSize);
    const std::optional<Instruction> instruction = Decode(code, at);
    if (instruction && instruction->length == kMaxInstructionSize) continue;
    ASSERT_TRUE(instruction == Decode(code.first(kMaxInstructionSize - 1), at)) << at;
  }
}

TEST(Module, ReadsTheBuildIdOfElfFilesOnly) {
  EXPECT_EQ(ReadBuildId("/proc/self/exe"), Module::Open("/proc/self/exe")->build_id());
  EXPECT_NE(ReadBuildId("/proc/self/exe"), ReadBuildId("/bin/sh"));
  EXPECT_EQ(ReadBuildId("/etc/passwd"), "");
  EXPECT_EQ(ReadBuildId("/no/such/file"), "");
}

TEST(Module, SurvivesDamagedFiles) {
  const auto loader = Module::Open("/lib64/ld-linux-x86-64.so.2");
  ASSERT_FALSE(loader->Sites().empty());
  const auto file = loader->bytes();
  const Region frames = loader->elf().Section(".eh_frame_hdr");
  std::mt19937 random(1);
  int opened = 0;
  for (int round = 0; round < 200; ++round) {
    std::vector<std::byte> bytes(file.begin(), file.end());
    for (int i = 0; i < 10; ++i) {
      bytes[random() % 1024] = static_cast<std::byte>(random());
      bytes[bytes.size() - 1 - random() % 2048] = static_cast<std::byte>(random());
    }
    for (int i = 0; i < 200; ++i) {
      bytes[frames.bytes.data() - file.data() + random() % 8192] = static_cast<std::byte>(random());
    }
    if (round % 8 == 0) bytes.resize(random() % bytes.size());
    const UniqueFd damaged(memfd_create("damaged", MFD_CLOEXEC));
    ASSERT_EQ(write(damaged.get(), bytes.data(), bytes.size()), std::ssize(bytes));
    const auto module = Module::Open(damaged.get(), "damaged");
    if (!module) continue;
    ++opened;
    for (const FoundSite& site : module->Sites()) {
      EXPECT_FALSE(module->elf().BytesFrom(site.offset).empty());
      module->code().DeadPaddingNear(site.offset);
    }
  }
  EXPECT_GT(opened, 100);
}

}  // namespace
}  // namespace samerun
