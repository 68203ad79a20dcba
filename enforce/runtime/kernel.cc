#include "enforce/runtime/kernel.h"

#include "enforce/runtime/helpers.h"
#include "enforce/runtime/journal.h"
#include "enforce/x86_64/syscall_table.h"

namespace samerun::agent {
namespace {

// The kernel overwrites the length of an address with the length that it would have needed.
std::uint32_t AddressRoom(const Call& call, const Outputs& outputs) {
  std::uint32_t room = 0;
  for (const Buffer& buffer : outputs) {
    std::uint64_t length_at = 0;
    if (buffer.size == Buffer::kLengthAt) length_at = call[buffer.other];
    if (buffer.size == Buffer::kMessage) length_at = call[1] + offsetof(msghdr, msg_namelen);
    if (length_at != 0 && !GuestPtr<std::uint32_t>(length_at).Load(room)) room = 0;
  }
  return room;
}

void JournalAddress(std::uint64_t address, std::uint64_t length_at, std::uint32_t room) {
  std::uint32_t length = 0;
  if (address == 0 || length_at == 0) return;
  journal::Bytes(length_at, sizeof length);
  if (GuestPtr<std::uint32_t>(length_at).Load(length)) {
    journal::Bytes(address, std::min(length, room));
  }
}

void JournalMessage(std::uint64_t address, std::uint64_t size, std::uint32_t room) {
  journal::Bytes(address + offsetof(msghdr, msg_controllen), sizeof(size_t) + sizeof(int));
  msghdr message{};
  if (!GuestPtr<msghdr>(address).Load(message)) return;
  JournalAddress(Word(message.msg_name), address + offsetof(msghdr, msg_namelen), room);
  journal::Bytes(Word(message.msg_control), message.msg_control ? message.msg_controllen : 0);
  ForEachPiece({GuestPtr<iovec>(Word(message.msg_iov)), message.msg_iovlen}, size, journal::Bytes);
}

void JournalOutput(const Buffer& buffer, const Call& call, long result, std::uint32_t room) {
  const std::uint64_t address = call[buffer.argument];
  if (address == 0) return;
  switch (buffer.size) {
    case Buffer::kAbsent:
      return;
    case Buffer::kFixed:
      return journal::Bytes(address, buffer.unit);
    case Buffer::kArgument:
      return journal::Bytes(address,
                            static_cast<std::uint32_t>(call[buffer.other]) * Word(buffer.unit));
    case Buffer::kResult:
    case Buffer::kVector:
      return ForEachPiece(buffer, call, result, journal::Bytes);
    case Buffer::kLengthAt:
      return JournalAddress(address, call[buffer.other], room);
    case Buffer::kMessage:
      return JournalMessage(address, result, room);
  }
}

// `perform` makes the call, or collects its result, or returns anything at all in a replay.
template <typename Perform>
long Journaled(const Call& call, const Outputs& outputs, Perform perform) {
  if (!Journaling()) return perform();
  const std::uint32_t room = AddressRoom(call, outputs);
  const long live = perform();
  journal::Begin(SyscallTag(call.number));
  const long result = journal::Signed(live);
  if (!Failed(result)) {
    for (const Buffer& buffer : outputs) JournalOutput(buffer, call, result, room);
    const Buffer& sent = SpecOf(call.number)->sent;
    if (sent.size != Buffer::kAbsent) {
      ForEachPiece(sent, call, result, journal::FoldBytes);
      journal::Verify(Divergence::kOutput);
    }
  }
  journal::End();
  return result;
}

const Outputs& OutputsOf(const Call& call) {
  static constexpr Outputs kNone{};
  const SyscallSpec* spec = SpecOf(call.number);
  return spec != nullptr ? spec->outputs : kNone;
}

}  // namespace

const SyscallSpec* SpecOf(int number) {
  const unsigned row = static_cast<unsigned>(number) < kSyscallLimit ? kSyscallRows[number] : 0;
  return row != 0 ? &kSyscalls[row - 1] : nullptr;
}

Vector VectorOf(const Buffer& buffer, const Call& call) {
  if (buffer.size == Buffer::kVector) {
    return {call.Ptr<iovec>(buffer.argument), call[buffer.argument + 1]};
  }
  msghdr message{};
  if (!call.Ptr<msghdr>(buffer.argument).Load(message)) return {};
  return {GuestPtr<iovec>(Word(message.msg_iov)), message.msg_iovlen};
}

long PassWith(const Call& call, const Outputs& outputs) {
  return Journaled(call, outputs,
                   [&call] { return Replaying() ? 0 : Gate(call.number, call.arguments); });
}

long MayBlockWith(const Call& call, const Outputs& outputs) {
  control.may_offload.store(true, std::memory_order_relaxed);
  const long result = PassWith(call, outputs);
  control.may_offload.store(false, std::memory_order_relaxed);
  return result == kBlocked ? Offload(call, Wait::kCall, outputs) : result;
}

long Offload(const Call& call, Wait wait, const Outputs& outputs) {
  const long result = Journaled(call, outputs, [&] { return RunOnHelper(call, wait, outputs[0]); });
  return result == -EINTR ? kRestartIfAllowed : result;
}

long JournalResult(const Call& call, long result) {
  return Journaled(call, {}, [result] { return result; });
}

long Pass(const Call& call) { return PassWith(call, OutputsOf(call)); }
long MayBlock(const Call& call) { return MayBlockWith(call, OutputsOf(call)); }
long OnDisk(const Call& call) { return Offload(call, Wait::kDisk, OutputsOf(call)); }

}  // namespace samerun::agent
