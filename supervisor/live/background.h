#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace samerun {

// Runs jobs in order on a thread of its own, so that no file keeps a stopped guest waiting.
// Jobs must not throw. Destruction waits for all of them.
class Background {
 public:
  ~Background() { Drain(); }

  void Post(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    if (!thread_.joinable())
      thread_ = std::jthread([this](const std::stop_token& stop) { Work(stop); });
    changed_.notify_all();
  }

  bool busy() {
    const std::lock_guard lock(mutex_);
    return !jobs_.empty();
  }

  void Drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return jobs_.empty(); });
  }

 private:
  void Work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return !jobs_.empty(); })) {
      const std::function<void()> job = std::move(jobs_.front());
      lock.unlock();
      job();
      lock.lock();
      jobs_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> jobs_;  // The first may be running.
  std::jthread thread_;
};

}  // namespace samerun
