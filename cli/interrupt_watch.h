// Lets a supervisor hear of Ctrl-C after its guest has ended. The supervisor has left the
// terminal's process group and cannot return, so a small process stays there in its place.
#pragma once

#include "schedstore/support/unique_fd.h"

namespace samerun {

class InterruptWatch {
 public:
  // While the caller is still in the guest's process group. The process ends with this object.
  void Start();
  // From now on a signal that would end a program in that group makes fd() readable. Earlier ones
  // were meant for the guest, and are dropped.
  void Arm() const;
  int fd() const { return link_.get(); }

 private:
  UniqueFd link_;
};

}  // namespace samerun
