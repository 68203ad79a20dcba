// Sends replies in the order of each connection. Sending is a quarter or more of a small request,
// so a busy lane leaves it to a helper on another core. All of this is beneath the journal.
#pragma once

#include <cstdint>
#include <span>

namespace samerun::agent::sender {

inline constexpr std::uint64_t kLargestReply = 4096;
// The bytes of so many replies stay where they are after they were posted.
inline constexpr std::uint32_t kRemembered = 64;

// Where the next reply's bytes go. Post() then hands it over.
std::span<char, kLargestReply> Room();
void Post(int fd, std::uint32_t size);

// Sees to it that the posted replies go out soon.
void Release();
// Those that the helper has not begun.
bool HasWaiting();
void SendWaiting();
// Returns when all have gone out.
void Finish();
// A forked process has none.
void ForgetHelper();

}  // namespace samerun::agent::sender
