// samerun store: looks at and curates the schedules in a store.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <memory>
#include <set>

#include "cli/check_report.h"
#include "cli/command.h"
#include "cli/output_file.h"
#include "cli/store_report.h"
#include "cli/stored_books.h"
#include "enforce/patch/module.h"
#include "schedstore/book_codec.h"
#include "schedstore/book_paths.h"
#include "schedstore/recording.h"
#include "schedstore/store.h"
#include "schedstore/support/counted.h"
#include "schedstore/support/error.h"
#include "schedstore/support/printable.h"
#include "supervisor/live/find_program.h"
#include "supervisor/report/recording_header.h"

namespace samerun {
namespace {

namespace fs = std::filesystem;

struct StoreOptions {
  std::string store;
  std::string program;
  std::vector<std::string> ids;
  std::vector<std::string> others;
  std::string recording;
  std::string output;
  std::uint64_t limit = 10;
  bool json = false;
  bool all = false;
  bool approved_only = false;
  bool force = false;
  bool strict = false;
};

void Print(const std::string& line) { fmt::print("{}\n", Printable(line)); }

bool NamesAStore(const StoreOptions& options) {
  return !options.store.empty() || !options.program.empty();
}

std::string NamedStore(const StoreOptions& options) {
  if (options.store.empty() == options.program.empty()) {
    throw UserError(Cause{"this command works on one store"},
                    Remedy{"pass either --store FILE or --program CMD"});
  }
  return options.store.empty() ? DefaultStorePath(FindProgram(options.program)) : options.store;
}

// The named store, or else every default one.
std::vector<std::string> ChosenStores(const StoreOptions& options) {
  if (NamesAStore(options)) return {NamedStore(options)};
  std::vector<std::string> paths;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(DefaultStoreFolder(), absent)) {
    if (entry.path().extension() == ".db") paths.push_back(entry.path());
  }
  if (paths.empty()) Say("there are no stores in " + Printable(DefaultStoreFolder()));
  std::ranges::sort(paths);
  return paths;
}

// One bad default store does not keep `visit` from the others. Returns the exit status.
int ForEachStore(const StoreOptions& options,
                 const std::function<void(const std::string&)>& visit) {
  int status = 0;
  for (const std::string& path : ChosenStores(options)) {
    try {
      visit(path);
    } catch (const UserError& error) {
      if (NamesAStore(options)) throw;
      Say(Printable(error.what()));
      status = error.exit_status();
    }
  }
  return status;
}

std::size_t CountSchedules(const std::vector<Book>& books) {
  std::size_t count = 0;
  for (const Book& book : books) count += book.schedules.size();
  return count;
}

std::vector<ScheduleId> Resolve(const std::vector<std::string>& prefixes,
                                const std::set<ScheduleId>& known) {
  std::set<std::string> names;
  for (const ScheduleId id : known) names.insert(ScheduleName(id));
  names = ExpandIds(prefixes, names, "schedules", "samerun store list");
  std::vector<ScheduleId> ids;
  std::ranges::copy_if(known, std::back_inserter(ids),
                       [&](ScheduleId id) { return names.contains(ScheduleName(id)); });
  return ids;
}

int Report(const StoreOptions& options, bool explain) {
  std::vector<StoredBook> books;
  std::set<ScheduleId> known;
  const int status = ForEachStore(options, [&](const std::string& path) {
    for (Book& book : ReadBooks(path)) {
      for (const Schedule& schedule : book.schedules) known.insert(schedule.id);
      books.push_back({path, std::move(book)});
    }
  });
  fmt::print("{}", StoreReport(books, {.json = options.json,
                                       .explain = explain,
                                       .max_listed = options.limit,
                                       .only = Resolve(options.ids, known)}));
  return status;
}

int List(const StoreOptions& options) { return Report(options, /*explain=*/false); }
int Show(const StoreOptions& options) { return Report(options, /*explain=*/true); }

int Judge(const StoreOptions& options, Standing standing, const char* done) {
  if (options.all != options.ids.empty()) {
    throw UserError(Cause{"it is not clear which schedules are meant"},
                    Remedy{"give either their ids or --all"});
  }
  const std::string path = NamedStore(options);
  std::set<ScheduleId> known;
  std::set<ScheduleId> banned;
  for (const Book& book : ReadBooks(path)) {
    for (const Schedule& schedule : book.schedules) {
      known.insert(schedule.id);
      if (schedule.standing == Standing::kBanned) banned.insert(schedule.id);
    }
  }
  std::vector<ScheduleId> ids = Resolve(options.ids, known);
  if (options.all) {  // Only its id lifts a schedule's ban.
    std::ranges::copy_if(known, std::back_inserter(ids), [&](ScheduleId id) {
      return standing == Standing::kBanned || !banned.contains(id);
    });
  }
  Store(path, Store::Access::kReadWrite).SetStanding(ids, standing);
  Print(fmt::format("{} {}", done, Counted(ids.size(), "schedule")));
  return 0;
}

int Approve(const StoreOptions& options) { return Judge(options, Standing::kApproved, "approved"); }
int Ban(const StoreOptions& options) { return Judge(options, Standing::kBanned, "banned"); }

int Export(const StoreOptions& options) {
  const std::string path = NamedStore(options);
  std::vector<Book> books = ReadBooks(path);
  if (options.approved_only) {
    for (Book& book : books) book = ApprovedPart(book);
    std::erase_if(books, [](const Book& book) { return book.schedules.empty(); });
    if (books.empty()) {
      throw UserError(Cause{Printable(path) + " has no approved schedules"},
                      Remedy{"run `samerun store approve` first"});
    }
  }
  CreateWhole(options.output, options.force, [&books](const std::string& partial) {
    Store store(partial, Store::Access::kReadWrite);
    store.Import(books);
    store.Compact();
  });
  Print(
      fmt::format("exported {} to {}", Counted(CountSchedules(books), "schedule"), options.output));
  return 0;
}

int Merge(const StoreOptions& options) {
  const std::string path = NamedStore(options);
  std::vector<Book> books;
  for (const std::string& other : options.others) {
    if (std::error_code absent; fs::equivalent(other, path, absent)) {
      throw UserError(Cause{Printable(other) + " is the store that is merged into"},
                      Remedy{"leave it out, or its hits would count twice"});
    }
    std::ranges::move(ReadBooks(other), std::back_inserter(books));
  }
  Store(path, Store::Access::kReadWrite).Import(books);
  Print(fmt::format("merged {} into {}", Counted(CountSchedules(books), "schedule"), path));
  return 0;
}

int Collect(const StoreOptions& options) {
  return ForEachStore(options, [](const std::string& path) {
    const Store must_exist(path, Store::Access::kReadOnly);
    const auto [books, edges] = Store(path, Store::Access::kReadWrite).CollectGarbage(ReadBuildId);
    Print(fmt::format("{}: dropped {} and {}; {} bytes remain", path, Counted(books, "stale build"),
                      Counted(edges, "unreachable edge"), fs::file_size(path)));
  });
}

std::vector<std::string> FaultsOf(const std::string& path) {
  try {
    return Store(path, Store::Access::kReadOnly).Check();
  } catch (const UserError& error) {
    if (access(path.c_str(), R_OK) != 0 || !fs::is_regular_file(path)) throw;
    return {error.what()};
  }
}

int Check(const StoreOptions& options) {
  std::vector<CheckedStore> stores;
  const int status = ForEachStore(options, [&](const std::string& path) {
    CheckedStore store{path, FaultsOf(path), {}};
    if (store.faults.empty()) store.books = ReadBooks(path);
    stores.push_back(std::move(store));
  });
  const CheckReport report = ReportCheck(stores, options.json);
  fmt::print("{}", report.text);
  const bool passes = report.sound && !(options.strict && report.predicts);
  return status != 0 || passes ? status : 1;
}

int Learn(const StoreOptions& options) {
  const auto encoded = RecordingReader(options.recording).Get(kLearnedBookKey);
  if (!encoded) {
    throw UserError(Cause{"the recording " + Printable(options.recording) + " holds no schedules"},
                    Remedy{"record again, and let the recorder finish"});
  }
  Book book = DecodeBook(*encoded);
  std::set<ScheduleId> orders;
  for (Schedule& schedule : book.schedules) {
    // A recording may be a stranger's, and approval is for the store's owner to give.
    if (schedule.standing == Standing::kApproved) schedule.standing = Standing::kLearned;
    if (schedule.kind != ScheduleKind::kProgram) continue;
    schedule.hits = 0;
    orders.insert(schedule.id);
  }
  const std::string path =
      NamesAStore(options) ? NamedStore(options) : DefaultStorePath(book.program.path);
  Store store(path, Store::Access::kReadWrite);
  store.Merge(book);
  Print(fmt::format("learned {} into {}", Counted(book.schedules.size(), "schedule"), path));

  const Book merged = store.Books().back().book;
  const Schedule* followed = ChooseProgramSchedule(merged, /*approved_only=*/false);
  if (!orders.empty() && (followed == nullptr || !orders.contains(followed->id))) {
    Say("runs will not follow the recorded order: it is banned, or another one is approved");
  }
  return 0;
}

void Declare(Command& store) {
  const auto options = std::make_shared<StoreOptions>();
  const auto accept_store = [&](Command& command) {
    command.Option("--store", options->store, "The store's file");
    command.Option("--program", options->program, "Use this program's default store");
  };
  const auto add = [&](const char* name, const char* help, int (*action)(const StoreOptions&)) {
    Command command = store.Subcommand(name, help);
    accept_store(command);
    command.Action([options, action] {
      std::signal(SIGXFSZ, SIG_IGN);
      return action(*options);
    });
    return command;
  };
  accept_store(store);

  Command list = add("list", "List the schedules", List);
  Command show = add("show", "Explain schedules: their preconditions, departures and paths", Show);
  Command learn = add("learn", "Store the schedules of a recording", Learn);
  Command approve = add("approve", "Mark schedules as fit for production", Approve);
  Command ban = add("ban", "Keep schedules from being followed", Ban);
  Command ship = add("export", "Write a compact copy to ship", Export);
  Command merge = add("merge", "Add the schedules of other stores", Merge);
  add("gc", "Drop the schedules of replaced builds, and compact the file", Collect);
  Command check =
      add("check", "Check the file, and predict its schedules' races and deadlocks", Check);

  for (Command* command : {&list, &show, &check}) {
    command->Flag("--json", options->json, "Print JSON");
  }
  check.Flag("--strict", options->strict, "Exit with 1 for a prediction, as for a damaged file");
  for (Command* command : {&show, &approve, &ban}) {
    command->Option("ID", options->ids, "Schedule ids, or unique prefixes of them");
  }
  show.Option("--limit", options->limit, "Paths and departures to show of each schedule (10)");
  learn.Option("REC", options->recording, "The recording", Command::kRequired);
  approve.Flag("--all", options->all, "Every schedule that is not banned");
  ban.Flag("--all", options->all, "Every schedule");
  ship.Option("-o,--output", options->output, "The file to write", Command::kRequired);
  ship.Flag("--approved-only", options->approved_only, "Leave out all but approved schedules");
  ship.Flag("-f,--force", options->force, "Replace the file if it exists");
  merge.Option("OTHER", options->others, "The stores to read", Command::kRequired);
}

const CommandRegistration kRegistration(80, "store", "List, approve and ship stored schedules",
                                        Declare);

}  // namespace
}  // namespace samerun
