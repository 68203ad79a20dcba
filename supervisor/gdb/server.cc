#include "supervisor/gdb/server.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "supervisor/gdb/program.h"
#include "supervisor/gdb/x86_64/stepping.h"

namespace samerun {
namespace {

// One debug register and one probe stay free for finding a position again.
constexpr std::size_t kMostHardwareTraps = kDebugRegisters - 1;
constexpr std::size_t kMostTraps = 4000;

enum TrapType : std::uint64_t { kSoftware, kHardware, kWrite, kRead, kAccess };

}  // namespace

GdbServer::GdbServer(Machine& machine, Timeline& timeline, Connection& connection)
    : machine_(machine),
      timeline_(timeline),
      connection_(connection),
      inspection_(machine, timeline) {}

void GdbServer::Serve() {
  machine_.SetPoll([this] { return connection_.TakeInterrupt(); });
  try {
    while (!finished_) {
      const std::string packet = connection_.Receive();
      try {
        connection_.Send(Answer(PacketReader(packet)));
      } catch (const MalformedPacket&) {
        connection_.Send("E01");
      }
    }
  } catch (const Disconnected&) {
    return;
  }
}

std::string GdbServer::Answer(PacketReader packet) {
  if (std::optional<std::string> answer = inspection_.Answer(packet)) return *answer;
  if (packet.Skip("qSupported")) {
    return fmt::format(
        "PacketSize={:x};QStartNoAckMode+;QPassSignals+;multiprocess+;swbreak+;hwbreak+;"
        "exec-events+;vContSupported+;ReverseContinue+;ReverseStep+;qXfer:features:read+;"
        "qXfer:threads:read+;qXfer:auxv:read+;qXfer:libraries-svr4:read+;qXfer:exec-file:read+;"
        "qXfer:siginfo:read+",
        kMaxPacket);
  }
  if (packet.Skip("QStartNoAckMode")) {
    connection_.StopAcknowledging();
    return "OK";
  }
  if (packet.Skip("QPassSignals:")) {
    reported_signals_ = ~SignalSet{0};
    while (!packet.empty()) {
      const std::uint64_t passed = packet.Number(';');
      for (int signal = 1; signal <= kMaxSignal; ++signal) {
        if (passed == static_cast<unsigned>(GdbSignal(signal)))
          reported_signals_ &= ~SignalBit(signal);
      }
    }
    return "OK";
  }
  if (packet.Skip("?")) return Report({Event::kArrived});
  if (packet.Skip("qAttached")) return "0";
  if (packet.Skip("qRcmd,")) return Monitor(FromHex(packet.Rest()));
  if (packet.Skip("Z")) return ChangeTraps(packet, true);
  if (packet.Skip("z")) return ChangeTraps(packet, false);
  if (packet.Skip("Hc")) {
    const Thread* thread = inspection_.ThreadNamed(packet.Rest());
    resumed_alone_ = thread != nullptr ? std::optional(thread->id) : std::nullopt;
    return "OK";
  }
  if (packet.Skip("vCont?")) return "vCont;c;C;s;S;r";
  if (packet.Skip("vCont;")) return Resume(ParseActions(packet));
  const bool backwards = packet.Skip("b");
  if (const bool steps = packet.Skip("s"); (steps || packet.Skip("c")) && packet.empty()) {
    Order order{.backwards = backwards, .alone = resumed_alone_};
    if (steps) order.stepping = inspection_.ThreadOr(order.alone.value_or(inspection_.in_view)).id;
    return Resume(order);
  }
  finished_ = !backwards && (packet.Skip("vKill") || packet.Skip("k") || packet.Skip("D"));
  return finished_ ? "OK" : "";
}

std::string GdbServer::ChangeTraps(PacketReader& packet, bool insert) {
  const std::uint64_t type = packet.Number(',');
  const std::uint64_t address = packet.Number(',');
  const std::uint64_t size = packet.Number(';');
  // The CPU cannot watch reads alone. gdb then watches all accesses, and tells them apart by value.
  if (type == kRead || type > kAccess) return "";
  const std::tuple key(type, address, size);
  traps_.erase(key);
  if (!insert) return "OK";
  if (address >= kUserSpaceEnd || size > kUserSpaceEnd - address || InAgent(address) ||
      (type <= kHardware && !machine_.focus().Load(TraceePtr<char>{address}))) {
    return "E01";
  }
  traps_[key] = type <= kHardware ? Traps{BreakpointAt(machine_.focus(), address)}
                                  : WatchPieces(type == kWrite ? Trigger::kWrite : Trigger::kAccess,
                                                address, size);
  const Traps all = traps();
  const std::size_t hardware = std::ranges::count_if(all, &Trigger::is_hardware);
  // A call from gdb returns to a breakpoint on the stack, and needs no position.
  if (all.size() <= kMostTraps && hardware <= kMostHardwareTraps + (machine_.diverted() ? 1 : 0)) {
    return "OK";
  }
  traps_.erase(key);
  return "E01";
}

Traps GdbServer::traps() const {
  Traps all;
  for (const auto& [key, pieces] : traps_) all.insert(all.end(), pieces.begin(), pieces.end());
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

std::string GdbServer::Monitor(const std::string& command) {
  PacketReader words(command);
  const std::string_view verb = words.Until(' ');
  const std::string_view argument = words.Rest();
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(argument.begin(), argument.end(), number);
  const bool has_number = error == std::errc{} && end == argument.end();
  if (verb == "when") {
    Print(fmt::format("window {}, point {}", machine_.state().admissions, machine_.state().points));
  } else if (verb == "goto" && has_number) {
    next_window_ = number;
  } else if (verb == "undo") {
    if (!inspection_.Redirected()) inspection_.Rejoin();
  } else {
    Print("monitor when         shows the window and the point");
    Print("monitor goto WINDOW  makes the next `continue` go to that window");
    Print("monitor undo         undoes what calls and assignments have changed");
  }
  return "OK";
}

GdbServer::Order GdbServer::ParseActions(PacketReader& packet) {
  Order order;
  int count = 0;
  for (; !packet.empty(); ++count) {
    PacketReader part(packet.Until(';'));
    PacketReader action(part.Until(':'));
    const Thread* thread = inspection_.ThreadNamed(part.Rest());
    order.alone = thread != nullptr && count == 0 ? std::optional(thread->id) : std::nullopt;
    if (action.Skip("c") || action.Skip("C")) continue;
    if (action.Skip("r")) {
      order.range_start = action.Number(',');
      order.range_end = action.Number();
    } else if (!action.Skip("s") && !action.Skip("S")) {
      throw MalformedPacket();
    }
    order.stepping = thread != nullptr ? thread->id : inspection_.ThreadOr(inspection_.in_view).id;
  }
  if (count == 0) throw MalformedPacket();
  return order;
}

std::string GdbServer::Resume(const Order& order) {
  machine_.ClearInterrupt();
  const std::optional<ThreadId> redirected = inspection_.Redirected();
  if (redirected && !order.backwards && !next_window_) {
    return Report(inspection_.RunAside(*redirected, traps(), order.stepping.has_value()));
  }
  inspection_.Rejoin();
  const std::optional<Event> postponed = std::exchange(postponed_, std::nullopt);
  if (next_window_ && !order.alone) {
    Event event = timeline_.GoToWindow(*std::exchange(next_window_, std::nullopt));
    if (event.kind == Event::kArrived) event.kind = Event::kSignal;  // With none: "stopped".
    return Report(event);
  }
  if (!order.backwards && machine_.ending()) {
    return ending_reported_ && !next_window_ ? Terminate() : Report({Event::kEnding});
  }
  if (postponed && !order.backwards && !order.alone &&
      std::ranges::count(traps(), postponed->trigger) != 0) {
    return Report(*postponed);
  }
  for (;;) {
    const Event event = Advance(order);
    if (!order.alone || (event.kind != Event::kTrap && event.kind != Event::kSignal) ||
        inspection_.ThreadOr(event.thread).id == order.alone) {
      return Report(event);
    }
    // The recording decides who runs. gdb takes a step that has not ended better than a stop of a
    // thread that it has not resumed.
    if (order.stepping && !order.backwards &&
        inspection_.ThreadOr(*order.alone).id == order.alone) {
      postponed_ = event;
      return Report({Event::kArrived, *order.alone});
    }
    if (!order.backwards && machine_.ending()) return Report({Event::kEnding});
  }
}

Event GdbServer::Advance(const Order& order) {
  const Traps all = traps();
  if (order.backwards) {
    return order.stepping ? reverser_.Step(*order.stepping, all) : reverser_.Continue(all);
  }
  if (!order.stepping) return timeline_.Continue(all, reported_signals_);
  for (;;) {
    const Event event = timeline_.Step(*order.stepping, all);
    if (event.kind != Event::kArrived || machine_.pc() < order.range_start ||
        machine_.pc() >= order.range_end) {
      return event;
    }
    if (machine_.interrupted()) return {Event::kInterrupt};
  }
}

std::string GdbServer::Report(const Event& event) {
  int signal = SIGTRAP;
  std::string reason;
  ending_reported_ = event.kind == Event::kEnding || (ending_reported_ && machine_.diverted());
  switch (event.kind) {
    case Event::kArrived:
      break;
    case Event::kTrap:
      reason =
          event.trigger.is_code()
              ? (traps_.contains({kHardware, event.trigger.address, 1}) ? "hwbreak:;" : "swbreak:;")
              : fmt::format("{}watch:{:x};", event.trigger.kind == Trigger::kAccess ? "a" : "",
                            event.trigger.address);
      break;
    case Event::kSignal:
      signal = event.signal;
      break;
    case Event::kExec:
      traps_.clear();
      reason = fmt::format("exec:{};", ToHex(Program(machine_.focus()).path()));
      break;
    case Event::kInterrupt:
      signal = SIGINT;
      break;
    case Event::kBeginning:
      reason = "replaylog:begin;";
      break;
    case Event::kEnding:
      const ReplayEnding& ending = machine_.ending().value();
      if (ending.signal != 0) {
        signal = ending.signal;
        break;
      }
      const int code = ending.exit_code.value_or(0);
      Print(fmt::format("samerun: {}; you can go backwards from here",
                        !ending.exit_code ? ending.reason
                        : code == 0       ? "the process exited normally"
                                          : fmt::format("the process exited with code {}", code)));
      reason = "replaylog:end;";
  }
  const Thread& thread = inspection_.ThreadOr(event.thread);
  inspection_.selected = inspection_.in_view = thread.id;
  return fmt::format("T{:02x}{}thread:{};", GdbSignal(signal), reason, inspection_.NameOf(thread));
}

std::string GdbServer::Terminate() {
  const ReplayEnding& ending = machine_.ending().value();
  if (ending.signal == 0 && !ending.exit_code) return Report({Event::kEnding});
  return fmt::format("{}{:02x};process:{:x}", ending.exit_code ? 'W' : 'X',
                     ending.exit_code.value_or(GdbSignal(ending.signal)), machine_.pid());
}

void GdbServer::Print(const std::string& line) { connection_.Send("O" + ToHex(line + "\n")); }

}  // namespace samerun
