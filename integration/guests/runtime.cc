// The C++ library's threads, waits and exceptions, which unwind through patched code.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <future>
#include <latch>
#include <stdexcept>
#include <thread>

int main() {
  std::atomic<int> stage = 0;
  std::latch started(1);
  std::jthread waiter([&](const std::stop_token& stop) {
    started.count_down();
    stage.wait(0);
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait(lock, stop, [] { return false; });
    std::puts("stopped");
  });
  started.wait();
  stage = 1;
  stage.notify_one();

  std::once_flag once;
  auto failure = std::async(std::launch::async, [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    std::call_once(once, [] { throw std::runtime_error("thrown"); });
  });
  try {
    failure.get();
  } catch (const std::runtime_error& error) {
    std::puts(error.what());
  }
  std::call_once(once, [] { std::puts("called again"); });
}
