#include "supervisor/explore/client.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <deque>
#include <fstream>
#include <sstream>

#include "schedstore/support/printable.h"
#include "supervisor/explore/sandbox.h"

namespace samerun {
namespace {

constexpr const char* kOutputSuffix = ".client";

// The fourth column of these tables tells a socket that listens. One is the supervisor's own.
bool HasListener(const char* table, const char* mark) {
  std::ifstream lines(table);
  for (std::string line; std::getline(lines, line);) {
    std::string column;
    std::istringstream(line) >> column >> column >> column >> column;
    if (column == mark && line.find(" @samerun") == std::string::npos) return true;
  }
  return false;
}

bool Listens() {
  return HasListener("/proc/net/tcp", "0A") || HasListener("/proc/net/tcp6", "0A") ||
         HasListener("/proc/net/unix", "00010000");
}

}  // namespace

void RunClient(const std::string& command, const std::string& recording, LaunchNotes& notes) {
  constexpr useconds_t kMoment = 2000;
  pid_t client = 0;
  for (int status = 0; !notes.finished || (client != 0 && !notes.has_ending); usleep(kMoment)) {
    if (client == 0 && notes.server_idle && Listens()) {
      notes.client_started = true;
      client = Fork(kScratchInside, [&] {
        const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC;
        const UniqueFd output(open((recording + kOutputSuffix).c_str(), flags, 0600));
        dup2(output.get(), STDOUT_FILENO);
        dup2(output.get(), STDERR_FILENO);
        CheckCall(execl("/bin/sh", "sh", "-c", command.c_str(), nullptr), "/bin/sh");
      });
    }
    const pid_t ended = waitpid(-1, &status, WNOHANG);
    if (ended < 0) break;
    if (ended == 0 || ended != client) continue;
    notes.client_status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    notes.client_ended = true;
    // The client has told the server to end.
    if (notes.finished) notes.Conclude({Ending::kExit, notes.client_status});
  }
}

std::string ClientOutput(const std::string& recording) {
  constexpr std::size_t kLines = 8;
  std::deque<std::string> last;
  std::ifstream output(recording + kOutputSuffix);
  for (std::string line; std::getline(output, line);) {
    last.push_back(Printable(line.substr(0, 200)));
    if (last.size() > kLines) last.pop_front();
  }
  std::string text;
  for (const std::string& line : last) text += "\n  " + line;
  return text;
}

}  // namespace samerun
