// The guest's descriptors, what is known about the files behind them, and who waits for those.
// The descriptors are real; one epoll instance for the whole guest reports changes, edge by edge.
#pragma once

#include <cstdint>

#include "enforce/runtime/agent.h"
#include "enforce/runtime/clock.h"

namespace samerun::agent {

bool IsOwnDescriptor(int fd);
// The table's entry, whose kind may still be unknown.
File* PeekFile(int fd);
// The same with its kind known. Null if the descriptor is not open.
File* FileOf(int fd);

// Enters the result of a call that made a descriptor for a new file, or for `file`. Returns the
// guest's result.
long AddDescriptor(long result);
long AddDescriptor(long result, File& file);
void DropDescriptor(Process& process, int fd);
void CopyDescriptors(const Process& from, Process& to);

// Makes `nonblocking`, `synchronous` and `timeouts` current.
void LearnMode(File& file, int fd);

// Has the kernel report the file's changes. False if it cannot be polled.
bool Register(File& file, int fd);
const File* FileOfToken(std::uint64_t token);
// Admission found that the file now has these poll events.
void SetReady(File& file, std::uint32_t events);
// Wakes those who watch the file for any of these events.
void Notify(File& file, std::uint32_t events);
void AdmitArrivals();
// The poll events that the guest may see now.
std::uint32_t EventsOf(File& file, int fd);
std::uint32_t KernelEvents(int fd, std::uint32_t wanted = ~0U, int timeout_ms = 0);

// The running thread's next Block() ends when the file may have one of these events.
void WatchFile(File& file, int fd, std::uint32_t events);
WakeReason AwaitFile(File& file, int fd, std::uint32_t events, const Deadline& deadline);
void DropWatches(Thread& thread);

// Items of epoll instances.
Watch* AddItem(File& epoll, File& file, int fd);
void RemoveItem(Watch& item);
void QueueItem(Watch& item);
// The events that an item on the ready list would report. If none, it leaves the list.
std::uint32_t CheckItem(Watch& item);

}  // namespace samerun::agent
