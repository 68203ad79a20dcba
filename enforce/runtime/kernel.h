// Syscalls that go to the kernel, with their results passed through the journal. A replay makes
// none of them.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>

#include "enforce/runtime/agent.h"
#include "enforce/syscalls/handlers.h"

namespace samerun::agent {

// Null if the call has no row.
const SyscallSpec* SpecOf(int number);

// On the lane. Pass() does the same with the table's outputs.
long PassWith(const Call& call, const Outputs& outputs);
// On the lane, but moved to a helper if the supervisor finds the lane asleep in it.
long MayBlockWith(const Call& call, const Outputs& outputs);
// On a helper, while other threads run. `wait` is kDisk, or kCall if a signal may interrupt it.
long Offload(const Call& call, Wait wait, const Outputs& outputs);

// For a call that is made elsewhere, and will have this result.
long JournalResult(const Call& call, long result);

template <typename... Values>
long Kernel(int number, Values... values) {
  return Pass(MakeCall(number, values...));
}

// The iovec array behind a kVector or kMessage buffer.
struct Vector {
  GuestPtr<iovec> items{0};
  std::uint64_t count = 0;
};
Vector VectorOf(const Buffer& buffer, const Call& call);

// Calls `visit(address, size)` on the pieces that hold the first `size` bytes of a vector.
template <typename Visit>
void ForEachPiece(const Vector& vector, std::uint64_t size, Visit visit) {
  iovec item{};
  for (std::uint64_t i = 0; i < vector.count && size > 0 && (vector.items + i).Load(item); ++i) {
    const std::uint64_t piece = std::min(size, item.iov_len);
    visit(Word(item.iov_base), piece);
    size -= piece;
  }
}

// The same for the data of any read or write.
template <typename Visit>
void ForEachPiece(const Buffer& buffer, const Call& call, std::uint64_t size, Visit visit) {
  if (buffer.size == Buffer::kResult) {
    visit(call[buffer.argument], std::min(size, call[buffer.other]) * buffer.unit);
  } else {
    ForEachPiece(VectorOf(buffer, call), size, visit);
  }
}

}  // namespace samerun::agent
