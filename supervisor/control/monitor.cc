#include "supervisor/control/monitor.h"

#include <fmt/core.h>

#include "schedstore/book_codec.h"
#include "schedstore/support/error.h"
#include "supervisor/control/channel.h"
#include "supervisor/control/live_guards.h"
#include "supervisor/control/rights.h"

namespace samerun {
namespace {

constexpr std::int64_t kLookInterval = 25 * kMillisecond;
constexpr std::int64_t kRightsInterval = 100 * kMillisecond;
constexpr std::int64_t kTimeToAsk = 5 * kSecond;
// Meanwhile, part of what is recorded piles up in memory.
constexpr std::int64_t kLongestHold = 120 * kSecond;
constexpr std::size_t kMostClients = 64;

bool Refuse(const UniqueFd& socket, const char* cause, const char* remedy) {
  SendPacket(socket.get(), fmt::format("no {}; {}", cause, remedy));
  return false;
}

}  // namespace

Monitor::Monitor(Supervisor& supervisor, const std::string& metrics,
                 std::function<RecordingProgress()> progress,
                 std::function<void(Measures&)> more_measures)
    : supervisor_(supervisor),
      progress_(std::move(progress)),
      more_measures_(std::move(more_measures)),
      meter_(supervisor) {
  if (!metrics.empty()) metrics_.emplace(metrics);
  listener_ = ListenForClients();
  if (!listener_) Say("`samerun status` and `save` will not reach this guest: " + ErrnoText());
}

Measures Monitor::Read(const Recorder* recorder) const {
  Measures measures = meter_.Read(progress_().stats);
  const bool recording = recorder != nullptr && !recorder->stopped();
  measures.push_back({"recording", recording ? 1.0 : 0.0, false});
  measures.push_back(
      {"recording_lag_bytes", recording ? static_cast<double>(recorder->lag()) : 0.0, false});
  more_measures_(measures);
  return measures;
}

void Monitor::WriteMetrics(const Recorder* recorder) {
  if (!metrics_) return;
  background_.Post(
      [&file = *metrics_, text = PrometheusText(Read(recorder))] { file.Write(text); });
}

void Monitor::Finish(const Recorder* recorder) {
  WriteMetrics(recorder);
  background_.Drain();
}

void Monitor::Tick(Recorder* recorder) {
  const std::int64_t now = MonotonicNow();
  if (now < next_look_) return;
  next_look_ = now + kLookInterval;
  if (now >= next_rights_check_) {
    next_rights_check_ = now + kRightsInterval;
    FollowGuestsRights(supervisor_);
  }
  if (now >= next_sample_) {
    next_sample_ = now + kSecond;
    meter_.Sample();
    if (!background_.busy()) WriteMetrics(recorder);
  }
  Accept(now);
  clients_.remove_if([&](Client& client) {
    if (now < client.deadline && Serve(client, recorder)) return false;
    if (client.phase != Client::kAsking) recorder->Release();
    return true;
  });
}

void Monitor::Accept(std::int64_t now) {
  for (std::size_t tries = 0; tries < kMostClients; ++tries) {
    UniqueFd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) return;
    const uid_t user = PeerOf(socket.get()).uid;
    if (user != 0 && user != starter_ && user != getuid()) {
      Refuse(socket, "the guest belongs to another user", "ask as that user or as root");
      continue;
    }
    if (clients_.size() == kMostClients) {
      clients_.erase(std::ranges::find(clients_, Client::kAsking, &Client::phase));
    }
    clients_.push_back({std::move(socket), user, now + kTimeToAsk, Client::kAsking});
  }
}

bool Monitor::Serve(Client& client, Recorder* recorder) {
  const int socket = client.socket.get();
  if (client.phase == Client::kAwaitingHold) {
    if (!recorder->hold_is_ready()) return true;
    client.phase = Client::kHolding;
    return SendPacket(socket, "ok ", recorder->readable_fd());
  }
  const std::optional<Packet> question = ReceivePacket(socket, false);
  if (!question) return true;
  if (client.phase == Client::kHolding) {
    SendPacket(socket, "ok ");
  } else if (question->text == kAskStatus) {
    SendPacket(socket, "ok " + FormatMeasures(Read(recorder)));
  } else if (question->text == kAskHold) {
    return StartHold(client, recorder);
  } else if (question->text.starts_with(kAskGuards) || question->text.starts_with(kAskAddGuards) ||
             question->text.starts_with(kAskDropGuards)) {
    ServeGuards(client, question->text);
  } else {
    Refuse(client.socket, "the supervisor does not know this request",
           "use the version of samerun that started the guest");
  }
  return false;
}

void Monitor::ServeGuards(const Client& client, std::string_view question) try {
  const bool adds = question.starts_with(kAskAddGuards);
  const bool changes = adds || question.starts_with(kAskDropGuards);
  // The user that a server has dropped to is not the one who runs it.
  if (changes && client.user != 0 && client.user != starter_) {
    throw UserError(Cause{"the guest's guards belong to root"}, Remedy{"ask as root"});
  }
  const Book answer =
      changes
          ? PostGuards(supervisor_, DecodeBook(question.substr(kAskAddGuards.size())).guards, adds)
          : GuardsInForce(supervisor_);
  SendPacket(client.socket.get(), "ok " + EncodeBook(answer));
} catch (const UserError& error) {
  SendPacket(client.socket.get(), std::string("no ") + error.what());
}

bool Monitor::StartHold(Client& client, Recorder* recorder) {
  if (recorder == nullptr) {
    return Refuse(client.socket, "the guest is not being recorded",
                  "start it with `samerun record --keep DURATION`");
  }
  // The recording may hold what the guest read while it was root.
  if (client.user != 0 && client.user != starter_) {
    return Refuse(client.socket, "the recording belongs to root", "ask as root");
  }
  if (recorder->stopped()) {
    return Refuse(client.socket, "the recording has stopped", "copy its file instead");
  }
  if (!recorder->Hold(progress_())) {
    return Refuse(client.socket, "another `samerun save` is at work", "try again when it is done");
  }
  client.phase = Client::kAwaitingHold;
  client.deadline = MonotonicNow() + kLongestHold;
  return true;
}

}  // namespace samerun
