#include "racemem/code_cache.h"

#include <algorithm>
#include <deque>

#include "enforce/patch/staged_memory.h"
#include "enforce/patch/x86_64/trampoline.h"
#include "racemem/x86_64/cache_writer.h"
#include "schedstore/support/error.h"

namespace samerun {
namespace {

// Copying so many instructions ahead takes about as long as one more trap would.
constexpr std::size_t kBatchSize = 200;
constexpr std::size_t kLookAhead = 64;  // Bytes.

constexpr std::uint64_t AddressOf(std::uint64_t target) {
  return target & ((std::uint64_t{1} << kStageShift) - 1);
}

template <typename T>
std::span<const std::byte> BytesOf(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

std::uint64_t ReadData(const CodeMemory& memory, std::size_t offset) {
  std::uint64_t value = 0;
  memory.Read(kCacheData + offset, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

void RestoreRaxAndRcx(const CodeMemory& memory, MachineState& thread) {
  thread.registers[kRax] = ReadData(memory, offsetof(CacheData, saved));
  thread.registers[kRcx] = ReadData(memory, offsetof(CacheData, saved) + sizeof(std::uint64_t));
}

}  // namespace

// One addition to the cache.
class CodeCache::Batch {
 public:
  Batch(CodeCache& cache, CodeMemory& memory)
      : cache_(cache), memory_(memory), staged_(memory), code_(cache.free_) {}

  // Copies the block at `target`, and some that follow it.
  void Explore(const Guest& guest, std::uint64_t target, bool looked_up) {
    wanted_.push_back({target, looked_up});
    // Generated code may not have been written yet.
    const bool ahead = guest.patcher.ModuleAt(AddressOf(target)) != nullptr;
    do {
      const auto [next, needs_entry] = wanted_.front();
      wanted_.pop_front();
      if (next != target && guest.patcher.ModuleAt(next) == nullptr) continue;
      const bool known = cache_.blocks_.contains(next);
      if (known ? next != target : !Fetch(guest, AddressOf(next))) continue;
      if (needs_entry) AddEntry(next);
      known ? code_.ExitTo(next) : AddBlock(guest, next);
    } while (ahead && !wanted_.empty() && instructions_ < kBatchSize);
  }

  void Link(std::uint64_t field, std::uint64_t target) {
    const auto block = cache_.blocks_.find(target);
    if (block != cache_.blocks_.end()) return links_.push_back({field, block->second.body});
    Absent& absent = cache_.absent_[target];
    if (absent.trap == 0) {
      absent.trap = code_.here();
      cache_.traps_[absent.trap] = target;
      code_.Trap();
    }
    absent.fields.push_back(field);
    links_.emplace_back(field, absent.trap);
  }

  void Redirect(std::uint64_t body, std::uint64_t target) {
    Assembler jump(body);
    jump.Jump(body);
    staged_.Write(body, jump.code());
    Link(body + 1, target);
  }

  void Commit() {
    for (const CacheWriter::Exit& exit : code_.exits()) Link(exit.field, exit.target);
    staged_.Write(cache_.free_, code_.code());
    for (const auto& [field, to] : links_) {
      staged_.Write(field, BytesOf(static_cast<std::uint32_t>(to - field - sizeof(std::uint32_t))));
    }
    cache_.free_ = code_.here();
    if (!InCache(cache_.free_) || !staged_.Commit(memory_)) {
      throw UserError(Cause{"there is no room left for the probed copy of the guest's code"},
                      Remedy{"check a shorter recording"});
    }
  }

  CacheWriter& code() { return code_; }

 private:
  struct Fetched {
    std::vector<std::byte> code;  // The instruction, and some that follow.
    Instruction instruction;
    Decoded decoded;
    std::span<const std::byte> bytes() const { return std::span(code).first(instruction.length); }
  };

  std::optional<Fetched> Fetch(const Guest& guest, std::uint64_t address) {
    std::vector<std::byte> bytes = staged_.Read(address, kLookAhead);
    guest.patcher.Unpatch(address, bytes);
    const auto instruction = Decode(bytes, address);
    const auto decoded = Decoded::From(bytes);
    if (!instruction || !decoded) return std::nullopt;
    return Fetched{std::move(bytes), *instruction, *decoded};
  }

  void AddMark(std::uint64_t address) {
    const auto offset = static_cast<std::uint32_t>(code_.here() - kCacheCode);
    cache_.marks_.push_back({address, offset, CacheWriter::kNoRegister});
  }

  void AddEntry(std::uint64_t target) {
    const auto bucket = static_cast<std::uint16_t>(target);
    std::uint64_t& head = cache_.buckets_.try_emplace(bucket, kCacheMiss).first->second;
    const std::uint64_t entry = code_.here();
    code_.Check(target, std::exchange(head, entry));
    memory_.Write(kCacheData + offsetof(CacheData, buckets) + bucket * sizeof entry,
                  BytesOf(entry));
  }

  void AddBlock(const Guest& guest, std::uint64_t target) {
    Block& block = cache_.blocks_[target] = {code_.here()};
    if (const auto absent = cache_.absent_.extract(target)) {
      for (const std::uint64_t field : absent.mapped().fields)
        links_.emplace_back(field, block.body);
    }
    std::uint64_t address = AddressOf(target);
    for (std::uint64_t stage = target >> kStageShift;; stage = 0) {
      const bool first = block.end == 0;
      const auto fetched = Fetch(guest, address);
      if (!fetched || (!first && cache_.blocks_.contains(address))) return code_.ExitTo(address);
      AddMark(address);
      ++instructions_;
      block.end = address = fetched->instruction.end();
      if (!AddInstruction(guest, *fetched, stage)) return;
    }
  }

  // False if the block ends with it.
  bool AddInstruction(const Guest& guest, const Fetched& fetched, std::uint64_t stage) {
    const Instruction& instruction = fetched.instruction;
    const std::uint64_t address = instruction.address;
    const MappedModule* mapping = guest.patcher.ModuleAt(address);
    const Library* library = mapping ? &guest.probes.LibraryOf(mapping->module) : nullptr;
    const auto hook = library ? library->HookAt(address - mapping->bias) : std::nullopt;
    if (AddSites(guest, fetched, hook, stage)) {
      wanted_.push_back({instruction.end(), true});
      return false;
    }
    if (library == nullptr || library->IsProbed(address - mapping->bias)) {
      AddProbes(guest, mapping, fetched);
    }
    if (cache_.options_.calls) AddCallProbe(guest, mapping, fetched);
    const ZydisMnemonic mnemonic = fetched.decoded.instruction.mnemonic;
    if (mnemonic == ZYDIS_MNEMONIC_RET) code_.AwaitedReturn(address);
    const int borrowed = code_.Copy(instruction, fetched.decoded, fetched.bytes());
    cache_.marks_.back().borrowed = borrowed;
    if (instruction.HasCodeTarget()) wanted_.push_back({instruction.target, false});
    if (mnemonic == ZYDIS_MNEMONIC_CALL) wanted_.push_front({instruction.end(), true});
    if (instruction.flow == Flow::kFault) {
      AddMark(instruction.end());  // Where a breakpoint is reported.
      code_.ExitTo(instruction.end());
    }
    return instruction.flow <= Flow::kSyscall;
  }

  // True if one of them replaces the instruction.
  bool AddSites(const Guest& guest, const Fetched& fetched, std::optional<Hook> hook,
                std::uint64_t stage) {
    const std::uint64_t address = fetched.instruction.address;
    std::vector<SiteRequest> sites = guest.patcher.SitesAt(address);
    if (hook && std::ranges::count(sites, SiteKind::kProbe, &SiteRequest::kind) == 0) {
      sites.insert(std::ranges::find_if(sites, ReplacesInstruction, &SiteRequest::kind),
                   HookSite(address, *hook));
    }
    // These trap if they have no site, to the same effect.
    const ZydisMnemonic mnemonic = fetched.decoded.instruction.mnemonic;
    if (mnemonic == ZYDIS_MNEMONIC_SYSCALL) sites.push_back({address, SiteKind::kSyscall});
    if (mnemonic == ZYDIS_MNEMONIC_RDTSC) sites.push_back({address, SiteKind::kRdtsc});
    if (mnemonic == ZYDIS_MNEMONIC_RDTSCP) sites.push_back({address, SiteKind::kRdtscp});
    for (const SiteRequest& site : sites) {
      const bool replaces = ReplacesInstruction(site.kind);
      if (replaces || static_cast<std::uint64_t>(site.kind) > stage) {
        code_.Site(site, fetched.bytes());
      }
      if (replaces) return true;
    }
    return false;
  }

  void AddProbes(const Guest& guest, const MappedModule* mapping, const Fetched& fetched) {
    const auto& [code, instruction, decoded] = fetched;
    const ProbeOptions& options = cache_.options_;
    const auto add = [&](const ZydisDecodedOperandMem& operand, AccessProbe::Kind kind, int size,
                         bool filtered) {
      code_.Probe(fetched.decoded, operand, fetched.instruction.end(),
                  guest.probes.At(mapping, fetched.instruction.address, kind, size),
                  filtered ? cache_.lane_ : 0);
    };
    for (const ZydisDecodedOperand& operand : decoded.operands()) {
      if (!decoded.IsProbed(operand)) continue;
      const bool fixed = operand.mem.base == ZYDIS_REGISTER_RIP;
      if (fixed && options.shared_pages &&
          !(*options.shared_pages)[PageIndex(instruction.target)]) {
        continue;
      }
      add(operand.mem, decoded.KindOf(operand, std::span(code).subspan(instruction.length)),
          operand.size / 8, options.shared_pages && !fixed);
    }
    const ZydisDecodedInstruction& about = decoded.instruction;
    if (about.meta.category == ZYDIS_CATEGORY_STRINGOP && decoded.repeats()) {
      constexpr int kMovs = 0xa5;
      constexpr int kStos = 0xab;
      const int size = decoded.all_operands[0].size / 8;
      if ((about.opcode | 1) == kMovs)
        code_.Site(HookSite(instruction.address, Hook::kRepeatedCopy, size), {});
      if ((about.opcode | 1) == kStos)
        code_.Site(HookSite(instruction.address, Hook::kRepeatedStore, size), {});
    }
  }

  void AddCallProbe(const Guest& guest, const MappedModule* mapping, const Fetched& fetched) {
    const ZydisMnemonic mnemonic = fetched.decoded.instruction.mnemonic;
    const bool calls = mnemonic == ZYDIS_MNEMONIC_CALL;
    if (!calls && mnemonic != ZYDIS_MNEMONIC_RET) return;
    ZydisDecodedOperandMem return_address{};
    return_address.base = ZYDIS_REGISTER_RSP;
    return_address.disp.value = calls ? -8 : 0;
    const AccessProbe& probe = guest.probes.At(
        mapping, fetched.instruction.address, calls ? AccessProbe::kCall : AccessProbe::kReturn, 0);
    code_.Probe(fetched.decoded, return_address, fetched.instruction.end(), probe, 0);
  }

  CodeCache& cache_;
  CodeMemory& memory_;
  StagedMemory staged_;
  CacheWriter code_;
  std::deque<std::pair<std::uint64_t, bool>> wanted_;  // And whether it will be looked up.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> links_;
  std::size_t instructions_ = 0;
};

CodeCache::CodeCache(CodeMemory& memory, const ProbeOptions& options, std::uint64_t lane)
    : options_(options), lane_(lane), marks_{{0, 0, CacheWriter::kNoRegister}} {
  Batch batch(*this, memory);
  batch.code().Trap();    // kCacheMiss
  batch.code().LookUp();  // kCacheEntry
  batch.Commit();
}

std::optional<std::uint64_t> CodeCache::Wanted(const CodeMemory& memory,
                                               std::uint64_t address) const {
  if (address == kCacheMiss) return ReadData(memory, offsetof(CacheData, target));
  const auto trap = traps_.find(address);
  return trap != traps_.end() ? std::optional(trap->second) : std::nullopt;
}

void CodeCache::Supply(const Guest& guest, std::uint64_t trap,
                       const std::function<bool(std::uint64_t)>& is_code, MachineState& thread) {
  const std::uint64_t target = Wanted(guest.memory, trap).value_or(0);
  if (trap == kCacheMiss) RestoreRaxAndRcx(guest.memory, thread);
  if (is_code(AddressOf(target))) {
    Batch batch(*this, guest.memory);
    batch.Explore(guest, target, trap == kCacheMiss);
    batch.Commit();
  }
  const auto block = blocks_.find(target);
  const bool has_stage = target >> kStageShift <= static_cast<std::uint64_t>(SiteKind::kProbe);
  thread.pc = block != blocks_.end() ? block->second.body : has_stage ? AddressOf(target) : target;
}

void CodeCache::Invalidate(CodeMemory& memory, std::uint64_t start, std::uint64_t end) {
  std::vector<std::pair<std::uint64_t, Block>> stale;
  std::erase_if(blocks_, [&](const auto& entry) {
    const bool overlaps = AddressOf(entry.first) < end && entry.second.end > start;
    if (overlaps) stale.push_back(entry);
    return overlaps;
  });
  Batch batch(*this, memory);
  for (const auto& [target, block] : stale) batch.Redirect(block.body, target);
  batch.Commit();
}

const CodeCache::Mark& CodeCache::MarkAt(std::uint64_t pc) const {
  return *std::prev(std::ranges::upper_bound(marks_, pc - kCacheCode, {}, &Mark::offset));
}

MachineState CodeCache::AtProbe(const CodeMemory& memory, MachineState thread) const {
  RestoreRaxAndRcx(memory, thread);
  thread.pc = MarkAt(thread.pc).address;
  return thread;
}

MachineState CodeCache::AtFault(const CodeMemory& memory, MachineState thread) const {
  const Mark& mark = MarkAt(thread.pc);
  if (mark.borrowed != CacheWriter::kNoRegister) {
    thread.registers[mark.borrowed] = ReadData(memory, offsetof(CacheData, saved));
  }
  thread.pc = mark.address;
  return thread;
}

void CodeCache::RetryProbe(MachineState& thread, std::uint64_t cursor) {
  thread.registers[kRax] = cursor;
}

}  // namespace samerun
