#include "supervisor/gdb/x86_64/thread_registers.h"

#include <cpuid.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "supervisor/gdb/x86_64/stepping.h"
#include "supervisor/snapshot/x86_64/vector_area.h"
#include "supervisor/trace/x86_64/registers.h"

namespace samerun {
namespace {

// The general registers as ptrace has them, and then an XSAVE area.
constexpr std::size_t kVectorsAt = sizeof(user_regs_struct);

struct Field {
  std::string_view feature;
  std::string name;
  std::string_view type;
  std::size_t size;
  std::size_t source;
  std::size_t source_size;
  std::size_t place = 0;  // In gdb's layout.
};

std::size_t ComponentAt(unsigned component) {
  unsigned size = 0, offset = 0, unused = 0;
  __cpuid_count(0xd, component, size, offset, unused, unused);
  return offset;
}

std::vector<Field> MakeFields(std::uint64_t vector_state) {
  std::vector<Field> fields;
  std::string_view feature = "core";
  const auto add = [&](std::string name, std::string_view type, std::size_t size,
                       std::size_t source, std::size_t source_size = 0) {
    const std::size_t place = fields.empty() ? 0 : fields.back().place + fields.back().size;
    fields.push_back(
        {feature, std::move(name), type, size, source, source_size ? source_size : size, place});
  };
  const auto add_row = [&](std::string_view before, int first, int count, std::string_view after,
                           std::string_view type, std::size_t size, std::size_t source,
                           std::size_t stride) {
    for (int i = 0; i < count; ++i) {
      add(fmt::format("{}{}{}", before, first + i, after), type, size,
          kVectorsAt + source + i * stride);
    }
  };
#define SAMERUN_GENERAL(name, type, size) add(#name, type, size, offsetof(user_regs_struct, name))
  SAMERUN_GENERAL(rax, "int64", 8);
  SAMERUN_GENERAL(rbx, "int64", 8);
  SAMERUN_GENERAL(rcx, "int64", 8);
  SAMERUN_GENERAL(rdx, "int64", 8);
  SAMERUN_GENERAL(rsi, "int64", 8);
  SAMERUN_GENERAL(rdi, "int64", 8);
  SAMERUN_GENERAL(rbp, "data_ptr", 8);
  SAMERUN_GENERAL(rsp, "data_ptr", 8);
  SAMERUN_GENERAL(r8, "int64", 8);
  SAMERUN_GENERAL(r9, "int64", 8);
  SAMERUN_GENERAL(r10, "int64", 8);
  SAMERUN_GENERAL(r11, "int64", 8);
  SAMERUN_GENERAL(r12, "int64", 8);
  SAMERUN_GENERAL(r13, "int64", 8);
  SAMERUN_GENERAL(r14, "int64", 8);
  SAMERUN_GENERAL(r15, "int64", 8);
  SAMERUN_GENERAL(rip, "code_ptr", 8);
  SAMERUN_GENERAL(eflags, "i386_eflags", 4);
  SAMERUN_GENERAL(cs, "int32", 4);
  SAMERUN_GENERAL(ss, "int32", 4);
  SAMERUN_GENERAL(ds, "int32", 4);
  SAMERUN_GENERAL(es, "int32", 4);
  SAMERUN_GENERAL(fs, "int32", 4);
  SAMERUN_GENERAL(gs, "int32", 4);
  add_row("st", 0, 8, "", "i387_ext", 10, 32, 16);
  add("fctrl", "int", 4, kVectorsAt + 0, 2);
  add("fstat", "int", 4, kVectorsAt + 2, 2);
  add("ftag", "int", 4, kVectorsAt + 4, 1);
  add("fiseg", "int", 4, kVectorsAt + 12);
  add("fioff", "int", 4, kVectorsAt + 8);
  add("foseg", "int", 4, kVectorsAt + 20);
  add("fooff", "int", 4, kVectorsAt + 16);
  add("fop", "int", 4, kVectorsAt + 6, 2);
  feature = "sse";
  add_row("xmm", 0, 16, "", "vec128", 16, 160, 16);
  add("mxcsr", "int", 4, kVectorsAt + 24);
  feature = "linux";
  SAMERUN_GENERAL(orig_rax, "int", 8);
  feature = "segments";
  SAMERUN_GENERAL(fs_base, "int", 8);
  SAMERUN_GENERAL(gs_base, "int", 8);
#undef SAMERUN_GENERAL
  feature = "avx";
  add_row("ymm", 0, 16, "h", "uint128", 16, ComponentAt(2), 16);
  if ((vector_state & 0xe0) == 0) return fields;
  feature = "avx512";
  add_row("xmm", 16, 16, "", "vec128", 16, ComponentAt(7), 64);
  add_row("ymm", 16, 16, "h", "uint128", 16, ComponentAt(7) + 16, 64);
  add_row("k", 0, 8, "", "uint64", 8, ComponentAt(5), 8);
  add_row("zmm", 0, 16, "h", "v2ui128", 32, ComponentAt(6), 32);
  add_row("zmm", 16, 16, "h", "v2ui128", 32, ComponentAt(7) + 32, 64);
  return fields;
}

// A process debugs one recording.
const std::vector<Field>& Fields(std::uint64_t vector_state) {
  static const std::vector<Field> fields = MakeFields(vector_state);
  return fields;
}

// XSAVE keeps a bit for each x87 register, set if it is in use; gdb wants two, both set if not.
std::uint16_t WidenTags(std::uint8_t used) {
  std::uint16_t tags = 0;
  for (int i = 0; i < 8; ++i) tags |= (used >> i & 1) != 0 ? 0 : 3 << 2 * i;
  return tags;
}

std::uint8_t NarrowTags(std::uint16_t tags) {
  std::uint8_t used = 0;
  for (int i = 0; i < 8; ++i) used |= (tags >> 2 * i & 3) == 3 ? 0 : 1 << i;
  return used;
}

// With room for every field, and the general registers left as zeros. Returns the area's own size.
std::size_t ReadVectors(const Tracee& tracee, std::vector<char>& state) {
  const std::vector<char> area = ReadVectorArea(tracee);
  state.resize(kVectorsAt + kLargestVectorArea);
  std::ranges::copy(area, &state[kVectorsAt]);
  return area.size();
}

}  // namespace

std::string TargetDescription(std::uint64_t vector_state) {
  constexpr std::string_view kTypes = R"(
<flags id="i386_eflags" size="4"><field name="CF" start="0" end="0"/>
<field name="PF" start="2" end="2"/><field name="AF" start="4" end="4"/>
<field name="ZF" start="6" end="6"/><field name="SF" start="7" end="7"/>
<field name="IF" start="9" end="9"/><field name="DF" start="10" end="10"/>
<field name="OF" start="11" end="11"/></flags>
<vector id="v4f" type="ieee_single" count="4"/><vector id="v2d" type="ieee_double" count="2"/>
<vector id="v16i8" type="int8" count="16"/><vector id="v8i16" type="int16" count="8"/>
<vector id="v4i32" type="int32" count="4"/><vector id="v2i64" type="int64" count="2"/>
<vector id="v2ui128" type="uint128" count="2"/>
<union id="vec128"><field name="v4_float" type="v4f"/><field name="v2_double" type="v2d"/>
<field name="v16_int8" type="v16i8"/><field name="v8_int16" type="v8i16"/>
<field name="v4_int32" type="v4i32"/><field name="v2_int64" type="v2i64"/>
<field name="uint128" type="uint128"/></union>)";
  std::string text = "<target><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>";
  std::string_view feature;
  for (const Field& field : Fields(vector_state)) {
    if (field.feature != feature) {
      text += fmt::format(R"({}<feature name="org.gnu.gdb.i386.{}">{})",
                          feature.empty() ? "" : "</feature>", field.feature, kTypes);
      feature = field.feature;
    }
    const bool of_x87 = feature == "core" && field.source >= kVectorsAt;
    text += fmt::format(R"(<reg name="{}" bitsize="{}" type="{}"{}/>)", field.name, field.size * 8,
                        field.type, of_x87 ? R"( group="float")" : "");
  }
  return text + "</feature></target>";
}

ThreadRegisters::ThreadRegisters(const Tracee& tracee, std::uint32_t thread_slot,
                                 std::uint64_t vector_state, std::optional<std::uint64_t> pc)
    : vector_state_(vector_state) {
  Registers registers(tracee);
  user_regs_struct& raw = registers.raw();
  std::vector<char> state;
  ReadVectors(tracee, state);
  if (pc) {
    raw.rip = *pc;
  } else if (const auto context = tracee.Load(TraceePtr<Context>{ContextAddress(thread_slot)})) {
    // The last thread that a lane ran has left these in the CPU.
    if (tracee.Load(TraceePtr<std::uint64_t>{raw.gs_base + offsetof(Lane, context)}) !=
        ContextAddress(thread_slot)) {
      raw.fs_base = context->fs_base;
      std::memcpy(&state[kVectorsAt], context->vector_state.data(), kVectorStateSize);
    }
    registers.Assign(context->frame);
    raw.eflags = context->frame.flags;
  }
  raw.eflags = GuestFlags(raw.eflags);
  raw.orig_rax = ~0ULL;
  raw.gs_base = 0;
  std::memcpy(state.data(), &raw, sizeof raw);
  for (const Field& field : Fields(vector_state_)) {
    bytes_.append(&state[field.source], field.source_size).resize(field.place + field.size);
    if (field.name != "ftag") continue;
    const std::uint16_t tags = WidenTags(state[field.source]);
    std::memcpy(&bytes_[field.place], &tags, sizeof tags);
  }
}

bool ThreadRegisters::Set(std::size_t number, std::string_view value) {
  const std::vector<Field>& fields = Fields(vector_state_);
  if (number >= fields.size() || value.size() != fields[number].size) return false;
  bytes_.replace(fields[number].place, value.size(), value);
  return true;
}

void ThreadRegisters::Apply(const Tracee& tracee) const {
  std::vector<char> state;
  const std::size_t size = ReadVectors(tracee, state);
  for (const Field& field : Fields(vector_state_)) {
    std::memcpy(&state[field.source], &bytes_[field.place], field.source_size);
    if (field.name == "ftag") state[field.source] = static_cast<char>(NarrowTags(Word("ftag")));
  }
  state[kVectorsAt + kComponentsAt] |= static_cast<char>(vector_state_);
  WriteVectorArea(tracee, {&state[kVectorsAt], size});
  Registers registers(tracee);
  const std::uint64_t lane = registers.lane().address;
  std::memcpy(&registers.raw(), state.data(), kVectorsAt);
  registers.raw().gs_base = lane;
  registers.set_result(registers.number());
  registers.Apply(tracee);
}

std::uint64_t ThreadRegisters::Word(std::string_view name) const {
  std::uint64_t word = 0;
  for (const Field& field : Fields(vector_state_)) {
    if (field.name == name) std::memcpy(&word, &bytes_[field.place], field.size);
  }
  return word;
}

std::uint64_t ThreadRegisters::pc() const { return Word("rip"); }
std::uint64_t ThreadRegisters::stack_pointer() const { return Word("rsp"); }

std::optional<std::uint64_t> ThreadRegisters::ThreadLocalBlock(const Tracee& tracee,
                                                               std::uint64_t module) const {
  // glibc's table has entries of two words. The one before the first holds their count.
  const auto word_at = [&tracee](std::uint64_t address) {
    return tracee.Load(TraceePtr<std::uint64_t>{address}).value_or(0);
  };
  const std::uint64_t table = word_at(Word("fs_base") + 8);
  const std::uint64_t block = module <= word_at(table - 16) ? word_at(table + 16 * module) : 0;
  return block == 0 || block == ~0UL ? std::nullopt : std::optional(block);
}

}  // namespace samerun
