#pragma once

// A kernel family of the tests' own, which shows when and where the engine runs a kernel.

#include <spool/runtime/async/engine.h>
#include <spool/runtime/launch.h>
#include <spool/spool.h>

#include <atomic>
#include <cstring>
#include <functional>
#include <thread>

namespace spool::test {

/// Calls `action`, and then copies a dense float32 input to the output.
struct Probe {
  const std::function<void()>* action;
};

inline void run_probe(const Probe& probe, const detail::Operands& operands) {
  (*probe.action)();
  std::memcpy(operands.out().data, operands.in().data, operands.out().numel * sizeof(float));
}

}  // namespace spool::test

template <>
inline constexpr spool::detail::Descriptor<spool::test::Probe>
    spool::detail::descriptor<spool::test::Probe> = {.name = "Probe", .on_cpu = test::run_probe};

namespace spool::test {

/// The action must outlive the kernel.
inline void probe(const Tensor& target, const Tensor& source, const std::function<void()>& action) {
  detail::launch("probe", Probe{&action}, {target}, {source});
}

inline void wait_until(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::yield();
}

inline bool a_thread_is_blocked() { return detail::engine::blocked_threads() > 0; }

/// A copy that has started on a worker and does not finish until it is released. A call that waits
/// for it by mistake never returns, and fails at CTest's time limit.
class HeldCopy {
 public:
  explicit HeldCopy(const Tensor& source) : result(empty_like(source)) {
    const AsyncScope async;
    probe(result, source, hold_);
    has_started_.wait(false);
  }
  ~HeldCopy() {
    release();
    if (releaser_.joinable()) releaser_.join();
    result.wait_to_read();
  }

  bool is_held() const { return is_held_; }
  void release() {
    is_held_ = false;
    is_held_.notify_all();
  }
  /// Releases it once a thread blocks in the engine, so a call that fails to wait returns first.
  void release_when_awaited() {
    releaser_ = std::thread([this] {
      wait_until([this] { return a_thread_is_blocked() || !is_held_; });
      release();
    });
  }

  const Tensor result;

 private:
  std::atomic<bool> has_started_{false};
  std::atomic<bool> is_held_{true};
  std::thread releaser_;
  const std::function<void()> hold_ = [this] {
    has_started_ = true;
    has_started_.notify_all();
    is_held_.wait(true);
  };
};

}  // namespace spool::test
