// Plants sites in the code of one guest address space.
//
// Each instruction that has to run in an arena gets a cell there, for good: a link to the stubs of
// its sites, its relocated copy, and a link to what follows. Guest code is patched to lead to
// cells. Planting and unplanting only rewrite links and patches, so sites may share instructions
// and patches in any order, and a `resume` pointer stays right however long a thread holds it.
//
// No guest thread may run during a call that writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "enforce/patch/code_memory.h"
#include "enforce/patch/module.h"
#include "enforce/patch/site_request.h"
#include "enforce/patch/x86_64/instruction.h"

namespace samerun {

class Assembler;
class StagedMemory;

// A value: copy it along with the address space.
class Patcher {
 public:
  // How the path that falls through to a site enters it. Other paths may trap even with kJump.
  enum class Planted : std::uint8_t { kJump, kTrap, kFailed };

  // Mapped, executable room for trampolines. A site takes about 250 bytes, which are never reused.
  // A module gets jumps only if an arena is within 2 GB of it.
  void AddArena(std::uint64_t start, std::uint64_t size);
  void AddModule(MappedModule mapping);
  // Forgets what was in this range, which has been unmapped or replaced.
  void RemoveRange(std::uint64_t start, std::uint64_t end);
  const MappedModule* ModuleAt(std::uint64_t address) const;
  std::span<const MappedModule> modules() const { return modules_; }

  // Replaces any site of that kind at that address. The sites of one instruction fire in the order
  // of SiteKind, except that one which replaces the instruction is last.
  // A syscall gets no int3, since it traps by itself. Plant it again whenever it does, to catch one
  // more path; kTrap then says that there is no way left.
  Planted Plant(CodeMemory& memory, const SiteRequest& request);
  void PlantAll(CodeMemory& memory, std::span<const SiteRequest> requests);
  // Whether planting a kLoop site here would give kJump.
  bool CanJump(const CodeMemory& memory, std::uint64_t address) const;
  void Unplant(CodeMemory& memory, std::uint64_t address, SiteKind kind);
  // For generated code: a trampoline that does the instruction at `address`, of a kind that the
  // agent replaces, and goes on after it. Changes no guest code. Zero on failure.
  std::uint64_t Detour(CodeMemory& memory, std::uint64_t address, SiteKind kind);

  // Where to send a thread that is at a site, or at an interior address, so that it runs the
  // instruction's sites and goes on.
  std::optional<std::uint64_t> TrampolineAt(std::uint64_t address) const;
  // The same, but past the sites that come before the instruction. Empty if it can run in place.
  std::optional<std::uint64_t> WorkOf(std::uint64_t address) const;
  // The guest instruction whose work starts at `pc`, in place or in an arena. Empty if `pc` is at a
  // patch, a link or a site that comes before one.
  std::optional<std::uint64_t> WorkAt(std::uint64_t pc) const;
  // Where sites of this kind are planted, in order.
  std::vector<std::uint64_t> SitesOf(SiteKind kind) const;
  // The sites of one instruction, in the order in which they fire.
  std::vector<SiteRequest> SitesAt(std::uint64_t address) const;
  bool InArena(std::uint64_t address) const;
  // The guest instruction that a pc in our code stands for. Within a stub, rax and rcx may be in
  // the lane's scratch words.
  std::optional<std::uint64_t> GuestAddress(std::uint64_t trampoline_pc) const;
  // Puts the original bytes over those read from `address`.
  void Unpatch(std::uint64_t address, std::span<std::byte> bytes) const;
  // Whether the address is inside a planted jump, and so cannot be jumped to.
  bool IsInterior(std::uint64_t address) const;

  // All but the modules. FromBytes throws UserError if the bytes are damaged.
  std::string ToBytes() const;
  static Patcher FromBytes(std::string_view bytes);

 private:
  class Router;

  struct Arena {
    std::uint64_t start, free, end;
  };

  // The site of one kind at one instruction. It outlives unplanting, for the sake of `resume`.
  struct Stub {
    SiteRequest request;
    std::uint64_t entry = 0;
    std::uint64_t resume = 0;
    bool planted = false;
  };

  struct Cell {
    Instruction instruction;
    std::vector<std::byte> bytes;
    bool generated = false;  // Not what a module's file has here, so it may change again.
    std::uint64_t entry = 0, body = 0, taken = 0, exit = 0;  // All but `body` are links.
    std::uint64_t hop = 0;                 // A jump to `entry` in dead padding nearby, once made.
    std::map<SiteKind, Stub> stubs{};      // With any, the instruction never becomes interior.
    std::vector<std::uint64_t> patches{};  // Those that its sites rely on.
  };

  // Overwritten guest bytes that lead to the cell of `leads_to`. Its size tells its form.
  struct Patch {
    std::vector<std::byte> original;
    std::uint64_t leads_to = 0;
    int users = 0;
  };

  template <typename Io>
  void Transfer(Io& io);
  Planted Plant(StagedMemory& memory, const SiteRequest& request);
  std::vector<std::byte> ReadOriginal(StagedMemory& memory, std::uint64_t address,
                                      std::size_t size) const;
  bool MatchesFile(std::uint64_t address, std::span<const std::byte> bytes) const;
  // The patch that has a byte in [start, end), or the map's end.
  std::map<std::uint64_t, Patch>::const_iterator PatchIn(std::uint64_t start,
                                                         std::uint64_t end) const;
  Arena* FindRoom(std::uint64_t size, std::span<const std::uint64_t> near);
  void Fill(StagedMemory& memory, Arena& arena, const Assembler& code, std::uint64_t stands_for);
  // Makes the cell if need be. Null if the instruction is invalid or no arena suits it.
  Cell* CellAt(StagedMemory& memory, std::uint64_t address);
  // A `resume` of zero asks for a new link.
  std::optional<Stub> MakeStub(StagedMemory& memory, const SiteRequest& request,
                               std::span<const std::byte> bytes, std::uint64_t resume);
  // Its relocated copy, or the site that replaces it.
  static std::uint64_t WorkOf(const Cell& cell);
  void Relink(StagedMemory& memory, const Cell& cell) const;
  void Release(StagedMemory& memory, Cell& cell);

  std::vector<MappedModule> modules_;
  std::vector<Arena> arenas_;
  std::map<std::uint64_t, Cell> cells_;
  std::map<std::uint64_t, Patch> patches_;
  std::map<std::uint64_t, std::uint64_t> stands_for_;  // From each piece of an arena onward.
  std::map<std::pair<std::uint64_t, std::vector<std::byte>>, Stub> detours_;
};

}  // namespace samerun
