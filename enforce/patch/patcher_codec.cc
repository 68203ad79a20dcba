// A patcher as bytes, for a recording that starts in the middle of a run.
#include <algorithm>

#include "enforce/patch/patcher.h"
#include "schedstore/support/fields.h"

namespace samerun {
namespace {

void Fields(auto& io, SiteRequest& request) {
  io(request.address, request.kind, request.tag, request.detail[0], request.detail[1]);
  io.List(request.witnesses, [&](Witness& it) { io(it.kind, it.where, it.value); });
}

void Fields(auto& io, Instruction& it) {
  io(it.address, it.target, it.length, it.prefixes, it.relative_at, it.flow, it.role);
}

}  // namespace

template <typename Io>
void Patcher::Transfer(Io& io) {
  const auto stub_fields = [&io](Stub& stub) {
    Fields(io, stub.request);
    io(stub.entry, stub.resume, stub.planted);
  };
  io.List(arenas_, [&](Arena& arena) { io(arena.start, arena.free, arena.end); });
  io.Map(cells_, [&](std::uint64_t& address, Cell& cell) {
    Fields(io, cell.instruction);
    io(address, cell.bytes, cell.generated, cell.entry, cell.body, cell.taken, cell.exit, cell.hop,
       cell.patches);
    io.Map(cell.stubs, [&](SiteKind& kind, Stub& stub) {
      io(kind);
      stub_fields(stub);
    });
  });
  io.Map(patches_, [&](std::uint64_t& address, Patch& patch) {
    io(address, patch.original, patch.leads_to, patch.users);
  });
  io.Map(stands_for_, [&](std::uint64_t& piece, std::uint64_t& address) { io(piece, address); });
  io.Map(detours_, [&](auto& key, Stub& stub) {
    io(key.first, key.second);
    stub_fields(stub);
  });
}

std::string Patcher::ToBytes() const {
  FieldWriter out;
  Patcher(*this).Transfer(out);
  return out.Take();
}

Patcher Patcher::FromBytes(std::string_view bytes) {
  FieldReader in(bytes, "the recording's list of patches");
  Patcher patcher;
  patcher.Transfer(in);
  in.ExpectEnd();
  for (const auto& [address, cell] : patcher.cells_) {
    const std::optional<Instruction> decoded = Decode(cell.bytes, address);
    const auto is_patch = [&](std::uint64_t at) { return patcher.patches_.contains(at); };
    if (!decoded || *decoded != cell.instruction || !std::ranges::all_of(cell.patches, is_patch)) {
      in.Fail("an instruction does not fit its bytes");
    }
  }
  for (const Arena& arena : patcher.arenas_) {
    if (arena.free < arena.start || arena.free > arena.end ||
        (arena.free > arena.start && !patcher.stands_for_.contains(arena.start))) {
      in.Fail("an arena does not fit its trampolines");
    }
  }
  return patcher;
}

}  // namespace samerun
