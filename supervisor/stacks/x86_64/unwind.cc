#include "supervisor/stacks/unwind.h"

#include <libunwind.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include "enforce/patch/elf_image.h"
#include "enforce/patch/frame_table.h"
#include "enforce/patch/staged_memory.h"

// libunwind exports this for remote unwinders, but declares it in no public header.
extern "C" int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t*,
                                                  unw_proc_info_t*, int, void*);

namespace samerun {
namespace {

// libunwind reads a search table from the guest's memory, but ours may not be there. It is shown
// the current module's at this address, which no guest can map.
constexpr std::uint64_t kTableAddress = std::uint64_t{1} << 62;

constexpr int kRsp = 4;
// From DWARF's register numbers to those of the encoding.
constexpr std::array kEncodingOf{0, 2, 1, 3, 6, 7, 5, kRsp, 8, 9, 10, 11, 12, 13, 14, 15};

struct Thread {
  // Unwind tables come from the file, which saves system calls.
  std::optional<std::uint64_t> Word(std::uint64_t address) {
    std::span<const std::byte> bytes;
    if (module != nullptr && address >= kTableAddress) {
      const auto table = std::as_bytes(module->module->frames().rows());
      bytes = table.subspan(std::min(address - kTableAddress, table.size()));
    } else if (module != nullptr && in_tables) {
      bytes = module->module->elf().BytesFrom(address - module->bias);
    }
    std::vector<std::byte> read;
    if (bytes.empty()) bytes = read = memory.Read(address, sizeof(std::uint64_t));
    if (bytes.empty()) return std::nullopt;
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), std::min(bytes.size(), sizeof word));
    return word;
  }

  StagedMemory memory;
  std::span<const MappedModule> modules;
  std::array<std::uint64_t, 16> registers;
  std::uint64_t pc;
  const MappedModule* module = nullptr;  // Whose table is being searched.
  bool in_tables = false;
};

int FindProcedure(unw_addr_space_t space, unw_word_t pc, unw_proc_info_t* info, int need_rules,
                  void* argument) {
  auto& thread = *static_cast<Thread*>(argument);
  thread.module = FindMapping(thread.modules, pc);
  if (thread.module == nullptr) return -UNW_ENOINFO;
  const FrameTable& frames = thread.module->module->frames();
  if (frames.rows().empty()) return -UNW_ENOINFO;
  unw_dyn_info_t table{};
  table.start_ip = thread.module->start;
  table.end_ip = thread.module->end;
  table.format = UNW_INFO_FORMAT_REMOTE_TABLE;
  table.u.rti.segbase = thread.module->bias + frames.base();
  table.u.rti.table_data = kTableAddress;
  table.u.rti.table_len = frames.rows().size_bytes() / sizeof(unw_word_t);
  thread.in_tables = true;
  const int result =
      UNW_OBJ(dwarf_search_unwind_table)(space, pc, &table, info, need_rules, argument);
  thread.in_tables = false;
  return result;
}

int AccessMemory(unw_addr_space_t /*space*/, unw_word_t address, unw_word_t* value, int write,
                 void* argument) {
  const auto word = static_cast<Thread*>(argument)->Word(address);
  if (write != 0 || !word) return -UNW_EINVAL;
  *value = *word;
  return 0;
}

int AccessRegister(unw_addr_space_t /*space*/, unw_regnum_t number, unw_word_t* value, int write,
                   void* argument) {
  const auto& thread = *static_cast<const Thread*>(argument);
  if (write != 0 || number < 0 || number > UNW_X86_64_RIP) return -UNW_EBADREG;
  *value = number == UNW_X86_64_RIP ? thread.pc : thread.registers[kEncodingOf[number]];
  return 0;
}

// libunwind caches rules by pc, so an address space lasts only while the modules stay the same.
unw_addr_space_t AddressSpaceFor(std::span<const MappedModule> modules) {
  thread_local std::unique_ptr<unw_addr_space, decltype(&unw_destroy_addr_space)> space(
      nullptr, unw_destroy_addr_space);
  thread_local std::vector<std::pair<ModuleId, std::uint64_t>> layout;
  decltype(layout) current;
  for (const MappedModule& mapping : modules)
    current.emplace_back(mapping.module->id(), mapping.bias);
  if (!space) {
    unw_accessors_t accessors{};
    accessors.find_proc_info = FindProcedure;
    accessors.put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {};
    accessors.get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) {
      return -UNW_ENOINFO;
    };
    accessors.access_mem = AccessMemory;
    accessors.access_reg = AccessRegister;
    accessors.access_fpreg = [](unw_addr_space_t, unw_regnum_t, unw_fpreg_t*, int, void*) {
      return -UNW_EBADREG;
    };
    space.reset(unw_create_addr_space(&accessors, 0));
    if (!space) throw std::bad_alloc();
    unw_set_caching_policy(space.get(), UNW_CACHE_GLOBAL);
  }
  if (current != layout) unw_flush_cache(space.get(), 0, 0);
  layout = std::move(current);
  return space.get();
}

}  // namespace

std::vector<std::uint64_t> Unwind(const CodeMemory& memory, std::span<const MappedModule> modules,
                                  const std::array<std::uint64_t, 16>& registers, std::uint64_t pc,
                                  std::size_t max_frames) {
  if (max_frames == 0) return {};
  std::vector<std::uint64_t> stack{pc};
  Thread thread{StagedMemory(memory), modules, registers, pc};
  // After a call through a bad pointer, the return address is on top of the stack.
  if (FindMapping(modules, pc) == nullptr && !thread.Word(pc) && max_frames > 1) {
    const std::uint64_t caller = thread.Word(registers[kRsp]).value_or(0);
    if (FindMapping(modules, caller) != nullptr) {
      stack.push_back(caller);
      thread.pc = caller - 1;
      thread.registers[kRsp] += sizeof caller;
    }
  }
  unw_cursor_t cursor;
  if (unw_init_remote(&cursor, AddressSpaceFor(modules), &thread) != 0) return stack;
  while (stack.size() < max_frames && unw_step(&cursor) > 0) {
    unw_word_t caller = 0;
    if (unw_get_reg(&cursor, UNW_REG_IP, &caller) != 0 || caller == 0) break;
    stack.push_back(caller);
  }
  return stack;
}

}  // namespace samerun
