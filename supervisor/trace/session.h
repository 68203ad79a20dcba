// What differs between the ways of running a guest: live, recorded, replayed, searched, debugged.
#pragma once

#include <array>
#include <csignal>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "enforce/shared/world.h"
#include "supervisor/trace/tracee.h"

namespace samerun {

using RequestArguments = std::array<std::uint64_t, 6>;

// The supervisor calls these with the tracee stopped, and resumes it afterwards.
class Session {
 public:
  virtual ~Session() = default;

  // Gives the id of the file that `source` opens, or 0 if it cannot.
  virtual std::uint32_t IdentifyFile(const std::string& source, const std::string& path) = 0;
  // Null if the file is no ELF file.
  virtual std::shared_ptr<const Module> ModuleOf(std::uint32_t file) = 0;
  // The sites to plant in a module that was just mapped, beyond those that every guest gets.
  virtual std::vector<SiteRequest> ExtraSites(Tracee& tracee, const MappedModule& mapping) = 0;

  // Answers a request that the supervisor leaves to the session.
  virtual std::uint64_t Serve(Tracee& tracee, Request request,
                              const RequestArguments& arguments) = 0;
  // Sees each signal first, traps and faults too. True if it has dealt with the signal.
  virtual bool OnSignal(Tracee&, const siginfo_t&) { return false; }
  // After Supervisor::Interrupt.
  virtual void OnInterrupted(Tracee&) {}

  // Returns how many nanoseconds may pass until the next call.
  virtual std::int64_t OnTick() = 0;
  // A process has ended; its parent does not know yet. `orderly` is false if it was killed while
  // it was running.
  virtual void OnDeath(const Tracee& tracee, int status, bool orderly) = 0;
};

// How a site that the watchdog or a store names is planted.
SiteRequest RequestFor(std::uint64_t address, SiteRole role);
// Those of `sites` that lie in a mapping.
std::vector<SiteRequest> RequestsFor(const std::vector<KnownSite>& sites,
                                     const MappedModule& mapping);

}  // namespace samerun
