// What every part of the agent uses: the world, raw calls, and the guest's memory.
#pragma once

#include <sys/syscall.h>

#include <cerrno>
#include <cstdint>
#include <type_traits>

#include "enforce/shared/world.h"
#include "enforce/x86_64/machine.h"

// The linker script puts this at kWorldAddress.
extern "C" __attribute__((visibility("hidden"))) samerun::World samerun_world;

namespace samerun::agent {

inline constexpr const Setup& setup = samerun_world.setup;
inline constexpr Control& control = samerun_world.control;
inline constexpr State& state = samerun_world.state;

inline Thread& Self() { return *state.current; }
inline Process& ThisProcess() { return *ThisLane().process; }
inline Frame& ThisFrame() { return ThisLane().context->frame; }
inline Context& ContextOf(const Thread& thread) {
  return *reinterpret_cast<Context*>(ContextAddress(state.threads.SlotOf(thread)));
}
inline int OwnFd(OwnDescriptor which) { return ThisProcess().own_fds[which]; }

inline bool Journaling() { return control.mode != Mode::kRun; }
inline bool Replaying() { return control.mode == Mode::kReplay; }

constexpr bool Failed(long result) { return result < 0 && result > -4096; }

// An address in the guest, which may be anything at all.
template <typename T>
class GuestPtr {
 public:
  constexpr explicit GuestPtr(std::uint64_t address) : address_(address) {}
  constexpr std::uint64_t address() const { return address_; }
  constexpr explicit operator bool() const { return address_ != 0; }
  constexpr GuestPtr operator+(std::uint64_t count) const {
    return GuestPtr(address_ + count * sizeof(T));
  }

  [[nodiscard]] bool Load(T& value) const { return Load(&value, 1); }
  [[nodiscard]] bool Load(T* values, std::size_t count) const {
    return samerun_copy(values, reinterpret_cast<const void*>(address_), count * sizeof(T));
  }
  bool Store(const T& value) const { return Store(&value, 1); }
  bool Store(const T* values, std::size_t count) const {
    return samerun_copy(reinterpret_cast<void*>(address_), values, count * sizeof(T));
  }
  // For a syscall's optional output: its result if the value could be stored.
  long Return(const T& value, long result = 0) const {
    return address_ == 0 || Store(value) ? result : -EFAULT;
  }

 private:
  std::uint64_t address_;
};

template <typename T>
std::uint64_t Word(T value) {
  if constexpr (std::is_null_pointer_v<T>) {
    return 0;
  } else if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<std::uint64_t>(value);
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

// A real syscall that the journal does not see: its result must not reach the guest or `state`.
template <typename... Values>
long Raw(long number, Values... values) {
  return Gate(number, {Word(values)...});
}

template <typename... Values>
long Ask(Request request, Values... values) {
  return AskTrap(static_cast<long>(request), {Word(values)...});
}

// Ends the guest with this reason, when one of our own limits or invariants is broken.
[[noreturn]] inline void Fail(const char* reason) {
  for (;;) Ask(Request::kFail, reason);
}

// A syscall, by the guest or on its behalf.
struct Call {
  int number;
  Arguments arguments;

  std::uint64_t operator[](int index) const { return arguments[index]; }
  int Int(int index) const { return static_cast<int>(arguments[index]); }
  template <typename T>
  GuestPtr<T> Ptr(int index) const {
    return GuestPtr<T>(arguments[index]);
  }
  template <typename T>
  Call With(int index, T value) const {
    Call call = *this;
    call.arguments[index] = Word(value);
    return call;
  }
};

template <typename... Values>
Call MakeCall(int number, Values... values) {
  return {number, {Word(values)...}};
}

// Results of a call that a signal interrupted. The guest never sees them.
inline constexpr long kRestartIfAllowed = -512;  // By SA_RESTART, or if no handler runs.
inline constexpr long kRestartAlways = -513;
inline constexpr long kRestartIfUnhandled = -514;  // Only if no handler runs.

}  // namespace samerun::agent
