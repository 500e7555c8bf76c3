#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>
#include <spool/backends/cpu/prefetch.h>
#include <spool/backends/cpu/team.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

namespace spool::detail::cpu::team {

#ifdef __linux__
int current_core() { return sched_getcpu(); }
#else
int current_core() { return -1; }
#endif

namespace {

/// Keeps this thread from one core for a while, if it has others.
class AwayFromCore {
#ifdef __linux__
 public:
  explicit AwayFromCore(int core) {
    if (core < 0 || sched_getaffinity(0, sizeof allowed_, &allowed_) != 0) return;
    cpu_set_t others = allowed_;
    CPU_CLR(core, &others);
    is_narrowed_ = sched_setaffinity(0, sizeof others, &others) == 0;
  }
  ~AwayFromCore() {
    if (is_narrowed_) sched_setaffinity(0, sizeof allowed_, &allowed_);
  }

 private:
  cpu_set_t allowed_ = {};
  bool is_narrowed_ = false;
#else
 public:
  explicit AwayFromCore(int /*core*/) {}
#endif
};

using Clock = std::chrono::steady_clock;
/// A waiting thread spins, then offers its core to others, and then sleeps.
constexpr auto spinning_time = std::chrono::microseconds(50);
constexpr auto waking_time = std::chrono::microseconds(1000);

struct Loop {
  Task task;
  void* context;
  int threads;
  int tasks_each;
};

enum class State { idle, offered, running };

/// Where the caller and one worker meet.
class alignas(cache_line) Seat {
 public:
  void set(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    // Locking orders this after the sleeper's last look at the state.
    { const std::lock_guard lock(mutex_); }
    changed_.notify_all();
  }

  /// Both sides may try to take an offer, and one succeeds.
  bool take_offer(State next) {
    State expected = State::offered;
    return state_ == expected && state_.compare_exchange_strong(expected, next);
  }

  void wait_for(State wanted, const std::atomic<bool>& is_resting) {
    const Clock::time_point start = Clock::now();
    while (!is_resting.load(std::memory_order_relaxed)) {
      for (int i = 0; i < 32; ++i) {
        if (state_ == wanted) return;
        hwy::Pause();
      }
      const Clock::duration waited = Clock::now() - start;
      if (waited > waking_time) break;
      if (waited > spinning_time) std::this_thread::yield();
    }
    // Woken on the caller's core, a worker would wait there until the loop was over.
    const AwayFromCore away(wanted == State::offered ? caller_core.load() : -1);
    std::unique_lock lock(mutex_);
    ++sleepers_;
    // Any change ends the sleep: an offer that was taken back still means that more will come.
    if (state_ != wanted) changed_.wait(lock);
    --sleepers_;
  }

  bool is(State state) const { return state_ == state; }

  /// How many of this seat's tasks have been started.
  std::atomic<int> started{0};
  /// On the state's cache line, so that one miss brings both.
  alignas(cache_line) Loop loop = {};
  std::atomic<int> caller_core{-1};

 private:
  std::atomic<State> state_{State::idle};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

class Team {
 public:
  bool try_run(Loop loop) {
    if (is_busy_.exchange(true, std::memory_order_acquire)) return false;
    if (!has_seats(loop.threads)) {
      is_busy_.store(false, std::memory_order_release);
      return false;
    }
    if (is_resting_.load(std::memory_order_relaxed)) is_resting_ = false;
    for (int i = 0; loop.tasks_each > 1 && i < loop.threads; ++i) {
      seats_[i]->started.store(0, std::memory_order_relaxed);
    }
    for (int i = 1; i < loop.threads; ++i) {
      seats_[i]->caller_core.store(current_core(), std::memory_order_relaxed);
      seats_[i]->loop = loop;
      seats_[i]->set(State::offered);
    }
    work(loop, 0);
    for (int i = 1; i < loop.threads; ++i) {
      if (seats_[i]->take_offer(State::idle)) work(loop, i);
    }
    for (int i = 1; i < loop.threads; ++i) {
      while (!seats_[i]->is(State::idle)) seats_[i]->wait_for(State::idle, is_resting_);
    }
    is_busy_.store(false, std::memory_order_release);
    return true;
  }

  void rest() { is_resting_ = true; }

 private:
  bool has_seats(int count) {
    try {
      for (; seat_count_ < count; ++seat_count_) {
        seats_[seat_count_] = std::make_unique<Seat>();
        if (seat_count_ > 0) std::thread(&Team::serve, this, seat_count_).detach();
      }
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  void serve(int number) {
    Seat& seat = *seats_[number];
    for (;;) {
      seat.wait_for(State::offered, is_resting_);
      keep_off_core(seat.caller_core.load(std::memory_order_relaxed));
      if (!seat.take_offer(State::running)) continue;
      work(seat.loop, number);
      seat.set(State::idle);
    }
  }

  void work(const Loop& loop, int own) {
    if (loop.tasks_each == 1) return loop.task(loop.context, own);
    for (int step = 0; step < loop.threads; ++step) {
      const int owner = (own + step) % loop.threads;
      for (int next; (next = seats_[owner]->started++) < loop.tasks_each;) {
        loop.task(loop.context, int64_t{owner} * loop.tasks_each + next);
      }
    }
  }

  alignas(cache_line) std::atomic<bool> is_busy_{false};
  int seat_count_ = 0;
  alignas(cache_line) std::atomic<bool> is_resting_{false};
  /// The first is the caller's.
  std::unique_ptr<Seat> seats_[max_threads];
};

/// Never destroyed, since its workers outlive `main`.
Team*& the_team() {
  static Team* team = [] {
    // Workers do not survive a fork, and may have held a lock.
    pthread_atfork(nullptr, nullptr, [] { the_team() = new Team; });
    return new Team;
  }();
  return team;
}

}  // namespace

bool try_run(int threads, int tasks_each, Task task, void* context) {
  return the_team()->try_run({task, context, threads, tasks_each});
}

void rest() { the_team()->rest(); }

void keep_off_core(int core) {
  if (current_core() == core) const AwayFromCore moved(core);
}

}  // namespace spool::detail::cpu::team
