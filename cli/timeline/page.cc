#include "cli/timeline/page.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "cli/json_output.h"
#include "cli/output_file.h"
#include "schedstore/support/printable.h"
#include "supervisor/races/check.h"
#include "supervisor/timeline/timeline.h"

extern "C" const char samerun_timeline_page[];

namespace samerun {
namespace {

// Five bits to a character, low ones first, from '?' on; 32 more says that another follows.
void AppendNumber(std::string& text, std::uint64_t number) {
  for (; number >= 32; number >>= 5) text += static_cast<char>('?' + 32 + number % 32);
  text += static_cast<char>('?' + number);
}

class PageData {
 public:
  explicit PageData(const ThreadHistory& timeline) {
    data_ = {{"start", timeline.start},
             {"firstWindow", timeline.first_window},
             {"shortened", timeline.shortened},
             {"marks", Json::array()}};
    for (const auto& [id, row] : timeline.rows) {
      data_["threads"].push_back({{"id", id}, {"name", Printable(row.name)}, {"pid", row.pid}});
    }
    for (const auto& [kind, activity, stack] : timeline.pauses) {
      data_["pauses"].push_back({kind, activity, stack});
    }
    for (const std::vector<StackFrame>& stack : timeline.stacks) AddStack(stack);
    std::string runs;
    end_ = timeline.start;
    for (const ThreadHistory::Run& run : timeline.runs) {
      AppendNumber(runs, run.end - std::exchange(end_, run.end));
      AppendNumber(runs, static_cast<std::uint64_t>(run.thread));
      AppendNumber(runs, run.pause);
      AppendNumber(runs, static_cast<std::uint64_t>(run.holder));
    }
    std::string windows;
    for (std::uint64_t last = 0; const std::uint64_t point : timeline.windows) {
      AppendNumber(windows, point - std::exchange(last, point));
    }
    data_["runs"] = std::move(runs);
    data_["windows"] = std::move(windows);
  }

  Json& operator[](const char* key) { return data_[key]; }

  void AddFailure(const Report& report) {
    Json sides = Json::array();
    for (const ThreadReport& thread : report.threads) {
      sides.insert(thread.id == report.thread ? sides.begin() : sides.end(),
                   Side(thread.id, end_, thread.activity, thread.stack));
    }
    AddMark("failure", report.summary, sides);
  }

  void AddRace(const RaceReport& race) {
    Json sides = Json::array();
    for (const AccessReport& access : race.accesses) {
      sides.push_back(
          Side(access.thread, access.point, access.writes ? "writes" : "reads", access.stack));
    }
    AddMark("race", (race.hand_off ? "hand-off by " : "race on ") + race.variable, sides);
  }

  // Nothing in it can end the element that holds it.
  std::string Text() const {
    std::string text;
    for (const char letter : data_.dump(-1, ' ', false, Json::error_handler_t::replace)) {
      text += letter == '<' ? "\\u003c" : std::string_view(&letter, 1);
    }
    return text;
  }

 private:
  std::size_t AddStack(const std::vector<StackFrame>& stack) {
    Json frames = Json::array();
    for (const StackFrame& frame : stack) {
      const auto [known, is_new] = frames_.try_emplace(FormatFrame(frame), frames_.size());
      if (is_new) data_["frames"].push_back(Printable(known->first));
      frames.push_back(known->second);
    }
    data_["stacks"].push_back(std::move(frames));
    return data_["stacks"].size() - 1;
  }

  Json Side(ThreadId thread, std::uint64_t point, const std::string& activity,
            const std::vector<StackFrame>& stack) {
    return {{"thread", thread},
            {"point", point},
            {"activity", Printable(activity)},
            {"stack", AddStack(stack)}};
  }

  void AddMark(const char* kind, const std::string& title, const Json& sides) {
    if (sides.empty()) return;
    data_["marks"].push_back({{"kind", kind}, {"title", Printable(title)}, {"sides", sides}});
  }

  Json data_;
  std::map<std::string, std::size_t> frames_;
  std::uint64_t end_ = 0;
};

[[noreturn]] void FailToWrite(const std::string& path, const std::string& reason) {
  throw UserError(Cause{"cannot write " + Printable(path) + ": " + reason},
                  Remedy{"give --html a new file in a folder that you can write to"});
}

// Returns what the page says about the check.
std::string AddRaces(const std::string& recording, PageData& data) {
  std::size_t count = 0;
  for (const RaceReport& race : CheckForRaces(recording).races) {
    if (race.in_runtime) continue;
    data.AddRace(race);
    ++count;
  }
  return "races: " + std::to_string(count);
}

}  // namespace

void WriteTimelinePage(const std::string& recording, const std::string& path, WithRaces races) {
  const RecordingReader reader(recording);
  const RecordingProgress progress = ReadProgress(reader);
  RefuseDatabase(path, "--html");
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file) FailToWrite(path, ErrnoText());

  PageData data(CollectTimeline(recording));
  data["program"] = Printable(ReadStart(reader).command.at(0));  // Arguments may hold secrets.
  data.AddFailure(progress.report);
  const bool is_short = progress.stats.points < 500'000 && progress.duration < 3 * kSecond;
  const bool check = races == WithRaces::kYes || (races == WithRaces::kIfShort && is_short);
  data["races"] = check ? AddRaces(recording, data) : "not checked for races (--races does that)";

  constexpr std::string_view kPlace = "@DATA@";
  std::string page = samerun_timeline_page;
  page.replace(page.find(kPlace), kPlace.size(), data.Text());
  for (std::string_view rest = page; !rest.empty();) {
    const ssize_t written = write(file.get(), rest.data(), rest.size());
    if (written < 0) FailToWrite(path, ErrnoText());
    rest.remove_prefix(written);
  }
}

}  // namespace samerun
