// Processes that a search starts, and the private view of the machine that each launch gets.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>

#include "supervisor/explore/scratch.h"

namespace samerun {

// A copy of this process in a session of its own, with /dev/null for input and output. It dies
// with this object, or with its parent. If `body` throws, the message goes to the log and the
// status is 125.
class Child {
 public:
  using Body = std::function<void()>;

  Child(const std::string& scratch, const Body& body);
  // `body` is the first process of a sandbox, so whatever it starts dies with it. There, the only
  // network is a new loopback, and changes to files go to at most `room` bytes of memory. Throws
  // UserError if namespaces are forbidden.
  Child(const std::string& scratch, std::uint64_t room, const Body& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  bool Ended();
  // Once it has ended.
  bool failed() const { return status_ != 0; }

 private:
  pid_t pid_ = 0;
  int status_ = 0;
};

// Forks within a child. The copy runs `body` and exits, as a Child does.
pid_t Fork(const std::string& scratch, const Child::Body& body);
// Sends this process's stderr to the log.
void OpenLog(const std::string& scratch);

}  // namespace samerun
