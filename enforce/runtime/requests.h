// Where requests begin and end. One begins when a thread reads from a client that it was not
// reading from, or has answered, and ends when the thread looks for more input.
#pragma once

#include "enforce/runtime/agent.h"
#include "enforce/runtime/clock.h"

namespace samerun::agent {

// The guest has a client, whose timing it depends on from now on.
inline void StartServing() {
  state.matcher.StartServing();
  GoByRealTime();
}

inline void EndRequest() {
  if (Self().client == nullptr) return;
  Self().client = nullptr;
  state.matcher.EndRequest(Self().cursor);
}

// The running thread has read `size` bytes from a client; the first `head_size` are at `head`.
inline void NoteRequestBytes(File& client, GuestPtr<std::uint8_t> head, std::uint64_t head_size,
                             std::uint64_t size) {
  Thread& self = Self();
  if (self.client != &client || client.replied) state.matcher.BeginRequest(self.cursor);
  self.client = &client;
  client.replied = false;
  std::array<std::uint8_t, RequestInput::kHeadSize> bytes{};
  head_size = std::min(head_size, bytes.size());
  if (head.Load(bytes.data(), head_size)) {
    Matcher::AddInput(self.cursor, {bytes.data(), head_size}, size);
  }
}

}  // namespace samerun::agent
