#include "cli/trial/journal.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <random>
#include <sstream>

#include "cli/text_file.h"
#include "cli/trial/json.h"
#include "schedstore/support/error.h"

namespace samerun::trial {
namespace {

constexpr const char* kFileName = "runs.jsonl";

// Without a last line that lacks its newline.
std::string WholeLines(const std::filesystem::path& file) {
  std::string text = ReadTextFile(file, std::size_t{4} << 30);
  text.resize(text.rfind('\n') + 1);
  return text;
}

// Whether a journal says nothing about the program, as after a trial that could not start it.
bool IsVoid(const std::string& journal) {
  std::istringstream lines(journal);
  std::string line;
  if (std::getline(lines, line) && !HeaderFromJson(line)) return false;
  while (std::getline(lines, line)) {
    const std::optional<RunResult> run = RunFromJson(line);
    if (!run || run->outcome != Outcome::kError) return false;
  }
  return true;
}

UserError Damaged(const std::filesystem::path& file, int line) {
  return {Cause{fmt::format("{}:{}: this is not a line of a trial's journal", file.string(), line)},
          Remedy{"remove the line, or start again in another folder with -o"}};
}

}  // namespace

JournalContents ReadJournal(const std::filesystem::path& folder, const Spec& spec) {
  std::istringstream lines(WholeLines(folder / kFileName));
  std::string line;
  std::getline(lines, line);
  const std::optional<JournalHeader> header = HeaderFromJson(line);
  if (!header) throw Damaged(folder / kFileName, 1);
  if (header->spec_digest != spec.digest) {
    throw UserError(Cause{folder.string() + " holds the results of a different trial file"},
                    Remedy{"undo the change to the file, or use another folder"});
  }
  std::map<std::pair<int, std::size_t>, RunResult> latest;
  for (int number = 2; std::getline(lines, line); ++number) {
    std::optional<RunResult> run = RunFromJson(line);
    if (!run || run->arm >= spec.arms.size()) throw Damaged(folder / kFileName, number);
    if (!run->folder.empty()) run->folder = std::filesystem::absolute(folder / run->folder);
    latest[{run->number, run->arm}] = *run;
  }
  JournalContents contents{header->id, {}};
  for (auto& [key, run] : latest) contents.runs.push_back(std::move(run));
  return contents;
}

Journal::Journal(const std::filesystem::path& folder, const Spec& spec) {
  const std::filesystem::path path = folder / kFileName;
  std::error_code error;  // `open` reports it.
  if (std::filesystem::create_directories(folder, error)) {
    // Logs and recordings may hold secrets.
    std::filesystem::permissions(folder, std::filesystem::perms::owner_all);
  }
  file_ = UniqueFd(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!file_) {
    throw UserError(Cause{fmt::format("cannot write {}: {}", path.string(), ErrnoText())},
                    Remedy{"choose another folder with -o"});
  }
  if (flock(file_.get(), LOCK_EX | LOCK_NB) != 0) {
    throw UserError(Cause{"another trial is running in " + folder.string()},
                    Remedy{"wait for it, or choose another folder with -o"});
  }
  const std::string text = WholeLines(path);
  const off_t length = IsVoid(text) ? 0 : std::ssize(text);
  CheckCall(ftruncate(file_.get(), length), "truncate the journal");
  if (length == 0) {
    std::random_device random;
    AppendLine(ToJson(JournalHeader{spec.digest, fmt::format("{:08x}{:08x}", random(), random())}));
  }
}

void Journal::Append(const RunResult& run) { AppendLine(ToJson(run)); }

void Journal::AppendLine(const std::string& line) {
  const std::string whole = line + "\n";
  for (std::string_view rest = whole; !rest.empty();) {
    rest.remove_prefix(
        CheckCall(write(file_.get(), rest.data(), rest.size()), "write the journal"));
  }
}

}  // namespace samerun::trial
