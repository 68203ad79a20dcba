// The gdb server: runs the debugged process as gdb says, and tells it why that stopped.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "supervisor/gdb/inspection.h"
#include "supervisor/gdb/packets.h"
#include "supervisor/gdb/reverser.h"

namespace samerun {

class GdbServer {
 public:
  GdbServer(Machine& machine, Timeline& timeline, Connection& connection);

  // Returns when gdb has killed the process, detached or gone.
  void Serve();

 private:
  // What a resuming packet asks for.
  struct Order {
    bool backwards = false;
    std::optional<ThreadId> stepping{};
    std::uint64_t range_start = 0;  // It goes on stepping while it is in this range.
    std::uint64_t range_end = 0;
    std::optional<ThreadId> alone{};  // gdb believes that all the others stand still.
  };

  std::string Answer(PacketReader packet);
  std::string ChangeTraps(PacketReader& packet, bool insert);
  Traps traps() const;
  std::string Monitor(const std::string& command);
  Order ParseActions(PacketReader& packet);
  std::string Resume(const Order& order);
  Event Advance(const Order& order);
  std::string Report(const Event& event);
  std::string Terminate();
  void Print(const std::string& line);

  Machine& machine_;
  Timeline& timeline_;
  Connection& connection_;
  Reverser reverser_{machine_, timeline_};
  Inspection inspection_;
  std::map<std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>, Traps> traps_;  // As gdb asked.
  SignalSet reported_signals_ = ~SignalSet{0};
  std::optional<ThreadId> resumed_alone_;  // By `Hc`.
  std::optional<Event> postponed_;         // Another thread's, during a step of one alone.
  std::optional<std::uint64_t> next_window_;
  bool ending_reported_ = false;
  bool finished_ = false;
};

}  // namespace samerun
