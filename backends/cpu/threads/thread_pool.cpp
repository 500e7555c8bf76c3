#include <hwy/cache_control.h>
#include <pthread.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/threads/cores.h>
#include <spool/backends/cpu/threads/thread_pool.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

namespace spool::detail::cpu::thread_pool {
namespace {

using Clock = std::chrono::steady_clock;
/// A waiting thread spins, then yields its core, and then sleeps.
constexpr auto time_before_yield = std::chrono::microseconds(50);
constexpr auto time_before_sleep = std::chrono::microseconds(1000);

struct Loop {
  Task task;
  void* context;
  int threads;
  int tasks_each;
};

enum class State { idle, offered, running };

/// Passes loops from the caller to one worker.
class alignas(cache_line) Slot {
 public:
  void offer(const Loop& offered) {
    loop = offered;
    state_ = State::offered;
    if (sleepers_ == 0) return;
    const OffThisCore elsewhere(worker);
    wake();
  }

  void finish() {
    state_ = State::idle;
    if (sleepers_ > 0) wake();
  }

  /// Both sides may try to take an offer, and one succeeds.
  bool take_offer(State next) {
    State expected = State::offered;
    return state_ == expected && state_.compare_exchange_strong(expected, next);
  }

  void wait_for(State wanted) {
    const Clock::time_point start = Clock::now();
    while (true) {
      for (int i = 0; i < 32; ++i) {
        if (state_ == wanted) return;
        hwy::Pause();
      }
      const Clock::duration waited = Clock::now() - start;
      if (waited > time_before_sleep) break;
      if (waited > time_before_yield) std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    // Any change ends the sleep: an offer that was taken back still means that more will come.
    if (state_ != wanted) changed_.wait(lock);
    --sleepers_;
  }

  bool is(State state) const { return state_ == state; }

  /// How many of this slot's tasks have been started.
  std::atomic<int> started{0};
  pthread_t worker = {};
  /// On the state's cache line, so that one miss brings both.
  alignas(cache_line) Loop loop = {};

 private:
  void wake() {
    // Locking orders this after the sleeper's last look at the state.
    { const std::lock_guard lock(mutex_); }
    changed_.notify_all();
  }

  std::atomic<State> state_{State::idle};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

class Pool {
 public:
  bool try_run(Loop loop) {
    if (is_busy_.exchange(true, std::memory_order_acquire)) return false;
    if (!has_slots(loop.threads)) {
      is_busy_.store(false, std::memory_order_release);
      return false;
    }
    for (int i = 0; loop.tasks_each > 1 && i < loop.threads; ++i) {
      slots_[i]->started.store(0, std::memory_order_relaxed);
    }
    for (int i = 1; i < loop.threads; ++i) slots_[i]->offer(loop);
    work(loop, 0);
    for (int i = 1; i < loop.threads; ++i) {
      if (slots_[i]->take_offer(State::idle)) work(loop, i);
    }
    for (int i = 1; i < loop.threads; ++i) {
      while (!slots_[i]->is(State::idle)) slots_[i]->wait_for(State::idle);
    }
    is_busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  bool has_slots(int count) {
    try {
      for (; slot_count_ < count; ++slot_count_) {
        slots_[slot_count_] = std::make_unique<Slot>();
        if (slot_count_ == 0) continue;
        slots_[slot_count_]->worker = start_worker([this, number = slot_count_] { serve(number); });
      }
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  void serve(int number) {
    Slot& slot = *slots_[number];
    for (;;) {
      slot.wait_for(State::offered);
      if (!slot.take_offer(State::running)) continue;
      work(slot.loop, number);
      slot.finish();
    }
  }

  void work(const Loop& loop, int own) {
    if (loop.tasks_each == 1) return loop.task(loop.context, own);
    for (int step = 0; step < loop.threads; ++step) {
      const int owner = (own + step) % loop.threads;
      for (int next; (next = slots_[owner]->started++) < loop.tasks_each;) {
        loop.task(loop.context, int64_t{owner} * loop.tasks_each + next);
      }
    }
  }

  alignas(cache_line) std::atomic<bool> is_busy_{false};
  int slot_count_ = 0;
  /// The first is the caller's.
  alignas(cache_line) std::unique_ptr<Slot> slots_[max_threads];
};

/// Never destroyed, since its workers outlive `main`.
Pool*& the_pool() {
  static Pool* pool = [] {
    // Workers do not survive a fork, and may have held a lock.
    pthread_atfork(nullptr, nullptr, [] { the_pool() = new Pool; });
    return new Pool;
  }();
  return pool;
}

}  // namespace

bool try_run(int threads, int tasks_each, Task task, void* context) {
  return the_pool()->try_run({task, context, threads, tasks_each});
}

}  // namespace spool::detail::cpu::thread_pool
