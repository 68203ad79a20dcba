// What the tests of both file formats do to files and to their writers.
#pragma once

#include <gtest/gtest.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <random>
#include <sstream>
#include <string>

#include "schedstore/support/error.h"

namespace samerun {

class FileTest : public testing::Test {
 protected:
  FileTest() {
    if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error(ErrnoText());
    path_ = folder_ + "/file";
  }
  ~FileTest() override {
    std::filesystem::permissions(folder_, std::filesystem::perms::owner_all);
    std::filesystem::remove_all(folder_);
  }

  std::string Content() const {
    std::ostringstream content;
    content << std::ifstream(path_).rdbuf();
    return content.str();
  }
  void SetContent(const std::string& content) const {
    std::filesystem::remove(path_);
    std::ofstream(path_) << content;
  }
  long FilesInFolder() const {
    return std::distance(std::filesystem::directory_iterator(folder_), {});
  }

  // Runs `sql` with plain SQLite, and returns the first value that it selects.
  std::string Sql(const std::string& sql) const {
    sqlite3* db = nullptr;
    sqlite3_open(path_.c_str(), &db);
    std::string first;
    const auto keep = [](void* out, int, char** values, char**) {
      *static_cast<std::string*>(out) = values[0];
      return 0;
    };
    EXPECT_EQ(sqlite3_exec(db, sql.c_str(), keep, &first, nullptr), SQLITE_OK) << sql;
    sqlite3_close(db);
    return first;
  }

  // Leaves the calling process able to read the file and its folder, but not to change them.
  void LoseWriteAccess() const {
    chmod(path_.c_str(), 0444);
    chmod(folder_.c_str(), 0555);
    if (geteuid() == 0) CheckCall(setuid(65534), "setuid");
  }

  std::string folder_ = testing::TempDir() + "schedstore-XXXXXX";
  std::string path_;
  std::mt19937_64 random_{1};
};

// Passes if `action` throws a UserError whose message holds `text`.
inline testing::AssertionResult Refuses(const std::function<void()>& action,
                                        const std::string& text) {
  try {
    action();
  } catch (const UserError& error) {
    if (std::string(error.what()).find(text) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "the error was: " << error.what();
  }
  return testing::AssertionFailure() << "there was no error";
}

// The child fails if an expectation in `body` does, or after a minute.
inline pid_t StartChild(const std::function<void()>& body) {
  fflush(nullptr);
  const pid_t pid = CheckCall(fork(), "fork");
  if (pid != 0) return pid;
  alarm(60);
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

inline int WaitFor(pid_t child) {
  int status = 0;
  CheckCall(waitpid(child, &status, 0), "waitpid");
  return status;
}

// Runs `writer` in a child, which reports each commit's number, and kills it `delay_us` after the
// first report. Returns the last number reported.
using Report = std::function<void(std::uint64_t)>;
inline std::uint64_t KillWhileWriting(const std::function<void(const Report&)>& writer,
                                      unsigned delay_us) {
  int ends[2];
  CheckCall(pipe(ends), "pipe");
  const pid_t child = StartChild([&] {
    writer([&](std::uint64_t number) { CheckCall(write(ends[1], &number, 8), "write"); });
  });
  close(ends[1]);
  std::uint64_t last = 0;
  EXPECT_EQ(read(ends[0], &last, 8), 8);
  usleep(delay_us);
  kill(child, SIGKILL);
  EXPECT_EQ(WaitFor(child), SIGKILL);
  while (read(ends[0], &last, 8) == 8) continue;
  close(ends[0]);
  return last;
}

// Makes the disk look full to this process once a file has `bytes`.
inline void LimitFileSize(rlim_t bytes) {
  signal(SIGXFSZ, SIG_IGN);
  const rlimit limit{bytes, RLIM_INFINITY};
  CheckCall(setrlimit(RLIMIT_FSIZE, &limit), "setrlimit");
}

// Changes one bit, most often in a byte that is in use.
inline std::string FlipABit(std::string bytes, std::mt19937_64& random) {
  std::size_t at = random() % bytes.size();
  for (int tries = 0; tries < 50 && bytes[at] == 0; ++tries) at = random() % bytes.size();
  bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
  return bytes;
}

}  // namespace samerun
