#include "supervisor/gdb/inspection.h"

#include <endian.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cstring>

#include "supervisor/gdb/program.h"

namespace samerun {
namespace {

constexpr std::size_t kMostOpenFiles = 16384;
// Both hex and escapes may double it.
constexpr std::uint64_t kMaxData = kMaxPacket / 2 - 64;

// gdb's own struct stat, which is big-endian.
std::string FileStatus(std::uint64_t size) {
  std::string status(64, '\0');
  const std::uint32_t mode = htobe32(S_IFREG | S_IRUSR);
  size = htobe64(size);
  std::memcpy(&status[8], &mode, sizeof mode);
  std::memcpy(&status[28], &size, sizeof size);
  return status;
}

// As much of a part as a packet can hold.
std::string_view Slice(std::string_view whole, std::uint64_t offset, std::uint64_t length) {
  return whole.substr(std::min(offset, whole.size()), std::min(length, kMaxData));
}

}  // namespace

std::optional<std::string> Inspection::Answer(PacketReader packet) {
  if (packet.Skip("qXfer:")) return Transfer(packet);
  if (packet.Skip("qGetTLSAddr:")) return ThreadLocalAddress(packet);
  if (packet.Skip("vFile:")) return FileOperation(packet);
  if (packet.Skip("g")) return ToHex(SelectedRegisters().bytes());
  if (packet.Skip("m")) return ReadMemory(packet);
  if (packet.Skip("M")) return WriteMemory(packet);
  if (packet.Skip("P")) {
    const std::uint64_t number = packet.Number('=');
    const std::string value = FromHex(packet.Rest());
    Divert();
    return changed_.at(ThreadOr(selected).id).now.Set(number, value) ? "OK" : "E01";
  }
  if (const bool selects = packet.Skip("Hg"); selects || packet.Skip("T")) {
    const Thread* thread = ThreadNamed(packet.Rest());
    if (thread != nullptr) in_view = thread->id;
    if (thread != nullptr && selects) selected = thread->id;
    return thread != nullptr || selects ? "OK" : "E01";
  }
  if (packet.Skip("qC") && packet.empty()) return "QC" + NameOf(ThreadOr(selected));
  return std::nullopt;
}

std::string Inspection::NameOf(const Thread& thread) const {
  return fmt::format("p{:x}.{:x}", machine_.pid(), thread.tid);
}

const Thread* Inspection::ThreadNamed(std::string_view name) const {
  PacketReader reader(name);
  if (reader.Skip("p")) reader.Until('.');
  if (reader.empty() || reader.Skip("-1")) return nullptr;
  const std::uint64_t tid = reader.Number();
  for (const Thread* thread : machine_.Threads()) {
    if (static_cast<std::uint64_t>(thread->tid) == tid) return thread;
  }
  return nullptr;
}

const Thread& Inspection::ThreadOr(ThreadId id) const {
  const std::vector<const Thread*> threads = machine_.Threads();
  for (const ThreadId wanted : {id, machine_.running()}) {
    const auto found = std::ranges::find(threads, wanted, &Thread::id);
    if (found != threads.end()) return **found;
  }
  return *threads.at(0);
}

void Inspection::Divert() {
  if (!changed_.empty()) return;
  for (const Thread* thread : machine_.Threads()) {
    const ThreadRegisters registers = machine_.RegistersOf(*thread);
    changed_.emplace(thread->id, Changed{registers, registers});
  }
  timeline_.Divert();
}

void Inspection::Rejoin() {
  changed_.clear();
  timeline_.Rejoin();
}

std::optional<ThreadId> Inspection::Redirected() const {
  for (const auto& [id, registers] : changed_) {
    if (registers.now.pc() != registers.recorded.pc() ||
        registers.now.stack_pointer() != registers.recorded.stack_pointer()) {
      return id;
    }
  }
  return std::nullopt;
}

Event Inspection::RunAside(ThreadId thread, const Traps& traps, bool step) {
  ThreadRegisters& registers = changed_.at(thread).now;
  machine_.Impose(registers);
  const Goal goal{.traps = traps, .interruptible = true};
  const Stop stop = step ? machine_.Step(goal) : machine_.Run(goal);
  registers = machine_.ImposedRegisters();
  if (stop.access) return {Event::kTrap, thread, stop.access->trigger};
  if (const auto trigger = machine_.BreakpointHere(goal)) return {Event::kTrap, thread, *trigger};
  if (stop.signal != 0) return {Event::kSignal, thread, {}, stop.signal};
  return {step ? Event::kArrived : Event::kInterrupt, thread};
}

ThreadRegisters Inspection::SelectedRegisters() {
  const Thread& thread = ThreadOr(selected);
  return changed_.empty() ? machine_.RegistersOf(thread) : changed_.at(thread.id).now;
}

std::string Inspection::ReadMemory(PacketReader& packet) {
  std::uint64_t address = packet.Number(',');
  const std::uint64_t size = std::min(packet.Number(), kMaxData);
  const Tracee& tracee = machine_.focus();
  std::string text;
  while (text.size() < 2 * size && !InAgent(address) && !tracee.patcher().InArena(address)) {
    std::string bytes(std::min(size - text.size() / 2, kPageSize - address % kPageSize), '\0');
    if (!tracee.Read(address, std::as_writable_bytes(std::span(bytes)))) break;
    tracee.patcher().Unpatch(address, std::as_writable_bytes(std::span(bytes)));
    text += ToHex(bytes);
    address += bytes.size();
  }
  return text.empty() ? "E01" : text;
}

std::string Inspection::WriteMemory(PacketReader& packet) {
  const std::uint64_t address = packet.Number(',');
  const std::uint64_t size = packet.Number(':');
  const std::string bytes = FromHex(packet.Rest());
  if (bytes.size() != size || InAgent(address) || InAgent(address + size)) return "E01";
  Divert();
  return machine_.focus().Write(address, std::as_bytes(std::span(bytes))) ? "OK" : "E01";
}

std::string Inspection::Transfer(PacketReader& packet) {
  const std::string_view object = packet.Until(':');
  if (!packet.Skip("read:")) return "";
  packet.Until(':');
  const std::uint64_t offset = packet.Number(',');
  const Program program(machine_.focus());
  std::string whole;
  if (object == "features") {
    whole = TargetDescription(machine_.start().setup.vector_state);
  } else if (object == "threads") {
    whole = ThreadList();
  } else if (object == "auxv") {
    whole = program.AuxiliaryVector();
  } else if (object == "libraries-svr4") {
    whole = program.LibraryList();
  } else if (object == "siginfo") {
    const siginfo_t info = machine_.LastSignal();
    whole.assign(reinterpret_cast<const char*>(&info), sizeof info);
  } else if (object == "exec-file") {
    whole = program.path();
  } else {
    return "";
  }
  const std::string_view part = Slice(whole, offset, packet.Number());
  return (offset + part.size() < whole.size() ? "m" : "l") + Escape(part);
}

std::string Inspection::ThreadList() const {
  std::string text = "<threads>";
  for (const Thread* thread : machine_.Threads()) {
    const std::string_view name(thread->name.data(),
                                strnlen(thread->name.data(), thread->name.size()));
    text += fmt::format(R"(<thread id="{}" name="{}">samerun thread {}</thread>)", NameOf(*thread),
                        EscapeXml(name), static_cast<unsigned>(thread->id));
  }
  return text + "</threads>";
}

std::string Inspection::ThreadLocalAddress(PacketReader& packet) {
  const Thread* thread = ThreadNamed(packet.Until(','));
  const std::uint64_t offset = packet.Number(',');
  const auto module = Program(machine_.focus()).ThreadLocalModule(packet.Number());
  if (thread == nullptr || !module) return "E01";
  const auto block =
      (changed_.empty() ? machine_.RegistersOf(*thread) : changed_.at(thread->id).now)
          .ThreadLocalBlock(machine_.focus(), *module);
  return block ? fmt::format("{:x}", *block + offset) : "E01";
}

// gdb reads the program and its libraries from the recording, and can reach no other file.
std::string Inspection::FileOperation(PacketReader& packet) {
  const std::string_view operation = packet.Until(':');
  if (operation == "setfs") return "F0";
  if (operation == "open") {
    auto module = Program(machine_.focus()).FileNamed(FromHex(packet.Until(',')));
    if (module == nullptr || files_.size() >= kMostOpenFiles)
      return fmt::format("F-1,{:x}", ENOENT);
    files_[++last_file_] = std::move(module);
    return fmt::format("F{:x}", last_file_);
  }
  if (operation != "close" && operation != "fstat" && operation != "pread") return "";
  const auto file = files_.find(packet.Number(','));
  if (file == files_.end()) return fmt::format("F-1,{:x}", EBADF);
  if (operation == "close") {
    files_.erase(file);
    return "F0";
  }
  const std::span<const std::byte> bytes = file->second->bytes();
  std::string data = FileStatus(bytes.size());
  if (operation == "pread") {
    const std::uint64_t length = packet.Number(',');
    data =
        Slice({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, packet.Number(), length);
  }
  return fmt::format("F{:x};{}", data.size(), Escape(data));
}

}  // namespace samerun
