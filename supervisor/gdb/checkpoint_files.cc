#include "supervisor/gdb/checkpoint_files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <csignal>

#include "schedstore/support/fields.h"
#include "schedstore/support/printable.h"
#include "supervisor/flight/carried_agent.h"

namespace samerun {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kLeastSpacing = 750 * kMillisecond;
constexpr std::int64_t kMostCheckpoints = 100;  // If a replay is as fast as the recorded run.
constexpr std::uint64_t kLeastFreeSpace = 4096 * kMiB;
constexpr std::string_view kPlacePrefix = "place.";
constexpr const char* kExtension = ".part";

void Fields(auto& io, StoredCheckpoint& it) { io(it.stretch, it.window, it.pc, it.time); }

std::string OriginKey(const StoredCheckpoint& stored) {
  return fmt::format("{}.{}", kOriginKey, stored.stretch);
}

std::string RecordingKey(const Machine& machine) {
  const std::string text = Encode(OwnAgent()) + Encode(machine.start()) +
                           Encode(machine.progress()) +
                           std::to_string(machine.origin() ? machine.origin()->position : 0);
  return fmt::format("{:016x}-", XXH3_64bits(text.data(), text.size()));
}

// A session keeps its file locked for as long as it runs.
bool IsBeingWritten(const fs::path& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct flock whole {};
  whole.l_type = F_RDLCK;
  return fcntl(file.get(), F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

}  // namespace

CheckpointFiles::CheckpointFiles(Machine& machine, const std::string& recording)
    : machine_(machine),
      folder_(recording + ".checkpoints"),
      recording_key_(RecordingKey(machine)),
      history_key_(fmt::format("{}-{}-", machine.pid(), machine.position().stretch)),
      spacing_(std::max(kLeastSpacing, (machine.progress().duration -
                                        (machine.origin() ? machine.origin()->time : 0)) /
                                           kMostCheckpoints)) {
  if (!FolderIsPrivate()) return;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    const fs::path& path = entry.path();
    const std::string name = path.filename();
    if (IsBeingWritten(path)) continue;
    if (name.starts_with(recording_key_ + history_key_)) Read(path);
    // It is of another build, or of a recording that had this name before.
    if (!name.starts_with(recording_key_) && name.ends_with(kExtension)) fs::remove(path, ignored);
  }
  if (!stored_.empty()) last_ = stored_.rbegin()->second;
}

CheckpointFiles::~CheckpointFiles() {
  stopped_ = true;
  background_.Drain();
}

// Nobody else may read the guest's memory there, or choose what we load.
bool CheckpointFiles::FolderIsPrivate() const {
  struct stat status {};
  return lstat(folder_.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & 077) == 0;
}

void CheckpointFiles::Read(const fs::path& path) try {
  const RecordingReader& file = readers_.emplace_back(path);
  for (const std::string& key : file.keys()) {
    if (!key.starts_with(kPlacePrefix)) continue;
    const std::string value = ReadValue(file, key.c_str());
    FieldReader in(value, "a checkpoint");
    StoredCheckpoint stored{.file = &file};
    Fields(in, stored);
    stored_[stored.stretch] = stored;
  }
} catch (const UserError&) {
  unlink(path.c_str());
}

void CheckpointFiles::Offer(std::int64_t time) {
  if (background_.busy()) return;
  capture_.reset();
  const Position& position = machine_.position();
  if (stopped_ || !position.path.empty() || position.stretch <= last_.stretch ||
      time < last_.time + spacing_ || (capture_ = machine_.TakeCapture()) == nullptr) {
    return;
  }
  last_ = {position.stretch, machine_.state().admissions, machine_.pc(), time};
  background_.Post([this, stored = last_, modules = machine_.modules()] {
    try {
      Write(stored, modules);
    } catch (const std::exception&) {
      stopped_ = true;
    }
  });
}

void CheckpointFiles::Write(StoredCheckpoint stored, const ModuleFiles& modules) {
  if (fs::space(fs::absolute(folder_).parent_path()).available < kLeastFreeSpace) return;
  if (!writer_) {
    if (mkdir(folder_.c_str(), 0700) == 0) {
      Say("checkpoints for later sessions go to " + Printable(folder_.string()));
    }
    if (!FolderIsPrivate()) throw std::runtime_error("the folder is not ours alone");
    signal(SIGXFSZ, SIG_IGN);
    writer_.emplace(
        folder_ / fmt::format("{}{}{}{}", recording_key_, history_key_, stored.stretch, kExtension),
        /*overwrite=*/false);
  }
  writer_->Set(OriginKey(stored), Encode(capture_->Write(modules, [this](std::string_view block) {
                 if (stopped_) throw std::runtime_error("the session has ended");
                 std::string key = KeyOfBlock(block);
                 if (blocks_.insert(key).second) writer_->Set(key, block);
                 return key;
               })));
  FieldWriter place;
  Fields(place, stored);
  writer_->Set(fmt::format("{}{}", kPlacePrefix, stored.stretch), place.Take());
  writer_->Commit();
}

const StoredCheckpoint* CheckpointFiles::Shortcut(std::uint64_t from,
                                                  std::uint64_t StoredCheckpoint::*field,
                                                  std::uint64_t limit) const {
  const StoredCheckpoint* best = nullptr;
  int passed = 0;
  for (auto it = stored_.upper_bound(from); it != stored_.end() && it->second.*field < limit;
       ++it, ++passed) {
    best = &it->second;
  }
  // Loading takes about as long as running from one to the next.
  return passed > 1 ? best : nullptr;
}

bool CheckpointFiles::Load(const StoredCheckpoint& stored, const Machine::Saved& base) try {
  machine_.LoadCapture(DecodeOrigin(ReadValue(*stored.file, OriginKey(stored).c_str())),
                       *stored.file, base, {stored.stretch}, stored.pc);
  return true;
} catch (const UserError& error) {
  Say(fmt::format("going on without {}, which you can delete: {}", Printable(folder_.string()),
                  error.what()));
  stored_.clear();
  return false;
}

}  // namespace samerun
