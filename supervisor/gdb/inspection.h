// Answers gdb's questions about a process that stands still, and keeps what it changes there off
// the record.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/gdb/packets.h"
#include "supervisor/gdb/timeline.h"

namespace samerun {

class Inspection {
 public:
  Inspection(Machine& machine, Timeline& timeline) : machine_(machine), timeline_(timeline) {}

  // Empty if the packet is about something else.
  std::optional<std::string> Answer(PacketReader packet);

  // As gdb writes it.
  std::string NameOf(const Thread& thread) const;
  // Null for a name that stands for any thread or all of them, or for one that does not exist.
  const Thread* ThreadNamed(std::string_view name) const;
  // That thread, or else the running one, or else the oldest.
  const Thread& ThreadOr(ThreadId id) const;

  // The thread whose registers gdb reads.
  ThreadId selected = ThreadId::kNone;
  // The one that the user is looking at, as far as can be told: `bs` does not name it.
  ThreadId in_view = ThreadId::kNone;

  // The thread that gdb has sent somewhere else, as it does to call a function.
  std::optional<ThreadId> Redirected() const;
  // Runs that thread in the throw-away copy.
  Event RunAside(ThreadId thread, const Traps& traps, bool step);
  // Undoes all changes.
  void Rejoin();

 private:
  struct Changed {
    ThreadRegisters recorded;
    ThreadRegisters now;
  };

  void Divert();
  ThreadRegisters SelectedRegisters();
  std::string ReadMemory(PacketReader& packet);
  std::string WriteMemory(PacketReader& packet);
  std::string Transfer(PacketReader& packet);
  std::string ThreadList() const;
  std::string ThreadLocalAddress(PacketReader& packet);
  std::string FileOperation(PacketReader& packet);

  Machine& machine_;
  Timeline& timeline_;
  std::map<ThreadId, Changed> changed_;  // Every thread, while diverted.
  std::map<std::uint64_t, std::shared_ptr<const Module>> files_;
  std::uint64_t last_file_ = 0;
};

}  // namespace samerun
