#include "supervisor/explore/scratch.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "schedstore/support/error.h"

namespace samerun {
namespace {

constexpr int kInputPatienceMs = 500;
constexpr std::uint64_t kLargestInput = 1 << 30;

// Every run gets the same input, so it is read once, before the first.
void CopyInput(int input, const std::string& path) {
  std::ofstream copy(path);
  struct stat status {};
  if (fstat(input, &status) != 0 || S_ISCHR(status.st_mode)) return;
  std::array<char, 1 << 16> bytes{};
  for (std::uint64_t total = 0; total <= kLargestInput;) {
    pollfd entry{input, POLLIN, 0};
    if (poll(&entry, 1, kInputPatienceMs) == 0) {
      Say(fmt::format("stdin has gone quiet, so every run gets its first {} bytes", total));
      return;
    }
    const ssize_t size = read(input, bytes.data(), bytes.size());
    if (size <= 0) return;
    if (!copy.write(bytes.data(), size).flush()) break;
    total += size;
  }
  throw UserError(Cause{"cannot keep stdin for every run: it is over 1 GiB, or the disk is full"},
                  Remedy{"give the program a file to read"});
}

}  // namespace

Scratch::Scratch(int input) {
  const char* folder = std::getenv("TMPDIR");
  path_ = std::filesystem::absolute(folder != nullptr && *folder != '\0' ? folder : "/tmp") /
          "samerun-explore-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) {
    throw UserError(Cause{"cannot make a temporary folder: " + ErrnoText()},
                    Remedy{"set TMPDIR to a folder that you can write to"});
  }
  try {
    CopyInput(input, path_ + kInputName);
  } catch (...) {
    Remove();
    throw;
  }
  Empty(kLogName);
}

void Scratch::Remove() const {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string Scratch::Read(const char* name) const {
  std::ostringstream text;
  text << std::ifstream(path_ + name).rdbuf();
  return text.str();
}

void Scratch::Empty(const char* name) const { std::ofstream(path_ + name).close(); }

void Scratch::ThrowLogged() const {
  constexpr std::string_view kPrefix = "samerun: ";
  std::istringstream log(Read(kLogName));
  std::string last = "a process of the search died; check that the machine has free memory";
  for (std::string line; std::getline(log, line);) last = line;
  const std::size_t start = last.starts_with(kPrefix) ? kPrefix.size() : 0;
  const std::size_t split = std::min(last.find("; "), last.size());
  throw UserError(Cause{last.substr(start, split - start)},
                  Remedy{split < last.size() ? last.substr(split + 2) : "report this"});
}

}  // namespace samerun
