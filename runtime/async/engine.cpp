// Runs the tasks of the graph.
//
// With N threads set there are at most N - 1 workers on the CPU, since the thread that issues the
// work has a core too: it runs small tasks itself while it waits, and when it has got far ahead. A
// large task has the whole thread pool, and nothing runs beside it.

#include <hwy/cache_control.h>
#include <pthread.h>
#include <spool/backends/cpu/threads/cores.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/runtime/async/task_graph.h>
#include <spool/runtime/runtime.h>
#include <spool/tensor/memory/pool.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>

namespace spool {
namespace detail::engine {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr size_t most_tasks = 4096;
constexpr int64_t most_held_bytes = int64_t{512} << 20;
/// With this many queued, the issuing thread does more good by running them than by adding more.
constexpr size_t ample_tasks_per_thread = 16;

/// Waking a thread takes longer than a small op, so one that is idle looks out for this long first.
constexpr auto spin_time = 50us;
/// An idle worker ends after this.
constexpr auto idle_time = 50ms;

/// A mutex for sections so short that sleeping would cost more than they do.
class BriefMutex {
 public:
  void lock() {
    for (int attempt = 0; is_locked_.exchange(true, std::memory_order_acquire);) {
      while (is_locked_.load(std::memory_order_relaxed)) {
        ++attempt < 256 ? hwy::Pause() : std::this_thread::yield();
      }
    }
  }
  void unlock() { is_locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_locked_{false};
};

using Lock = std::unique_lock<BriefMutex>;

/// Tells idle threads to look again. Both members are called with the engine's lock held.
class Signal {
 public:
  /// A thread that spins is sure to see it, so then `wake_one` wakes none that sleeps.
  void wake_one() {
    ++count_;
    if (sleepers_ > 0 && spinners_ == 0) changed_.notify_one();
  }
  void wake_all() {
    ++count_;
    if (sleepers_ > 0) changed_.notify_all();
  }

  /// Returns false if nothing happened for `idle_time`.
  bool wait(Lock& lock, bool spins_first) {
    const uint32_t seen = count_;
    const auto has_changed = [&] { return count_.load(std::memory_order_relaxed) != seen; };
    if (spins_first) {
      ++spinners_;
      lock.unlock();
      const Clock::time_point end = Clock::now() + spin_time;
      while (!has_changed() && Clock::now() < end) hwy::Pause();
      lock.lock();
      --spinners_;
    }
    ++sleepers_;
    const bool woke = has_changed() || changed_.wait_for(lock, idle_time, has_changed);
    --sleepers_;
    return woke;
  }

 private:
  std::condition_variable_any changed_;
  int spinners_ = 0;
  int sleepers_ = 0;
  alignas(64) std::atomic<uint32_t> count_{0};
};

enum class Role : uint8_t { cpu_worker, gpu_feeder };

/// The workers of one role.
struct Crew {
  Signal signal;
  int size = 0;
  int idle = 0;
};

/// All that a fork leaves behind.
struct Threads {
  Crew crews[2];
  /// For the program's own threads.
  Signal waiters;
  int idle_waiters = 0;
  int waiting_for_room = 0;
  int running[3] = {};
  bool is_paused = false;
};

class Engine {
 public:
  /// Never destroyed, since a tensor in a static variable may outlive anything else.
  static Engine& get() {
    static auto* const engine = new Engine;
    return *engine;
  }

  void queue(const Launch& launch, const void* issuer) {
    const int threads = get_num_threads();
    Lock lock(mutex_);
    cores_ = threads;
    program_core_ = cpu::current_core();
    graph_.add(launch, threads, issuer);
    // One more than it has added, so that the queue shrinks and the op still returns at once.
    for (int helped = 0; helped < 2; ++helped) {
      if (graph_.size() <= ample_tasks_per_thread * threads || !may_start_single()) break;
      run(lock, Lane::single);
    }
    call_threads();
    if (graph_.size() < most_tasks && graph_.held_bytes() <= most_held_bytes) return;
    ++threads_->waiting_for_room;
    while (!has_room()) help_or_wait(lock);
    --threads_->waiting_for_room;
    call_threads();
  }

  void run_in_order(const Launch& launch) {
    Lock lock(mutex_);
    std::vector<Ticket> leaders;
    for_each_access(launch, [&](const TensorImpl& tensor, Access access) {
      graph_.find_leaders(tensor, access, leaders);
    });
    graph_.hasten(leaders);
    wait_for_tasks(lock, leaders);
    for_each_access(launch, [&](const TensorImpl& tensor, Access access) {
      if (access != Access::replace) graph_.check(tensor);
    });
    lock.unlock();
    launch.run();
    lock.lock();
    for_each_access(launch, [&](const TensorImpl& tensor, Access access) {
      if (access == Access::replace) graph_.clear_failure(*tensor.storage);
    });
  }

  void wait_for_access(const TensorImpl& tensor, Access access) {
    Lock lock(mutex_);
    std::vector<Ticket> leaders;
    graph_.find_leaders(tensor, access, leaders);
    graph_.hasten(leaders);
    wait_for_tasks(lock, leaders);
    graph_.check(tensor);
  }

  void drain(const void* issuer) {
    Lock lock(mutex_);
    wait_for_tasks(lock, graph_.pending(issuer));
  }

  void throw_unreported() {
    const Lock lock(mutex_);
    graph_.throw_unreported();
  }

 private:
  Engine() {
    Storage::hand_to_queue = [](Storage& storage) noexcept {
      const Lock lock(get().mutex_);
      get().graph_.adopt(storage);
    };
    pthread_atfork([] { get().pause_for_fork(); }, [] { get().resume_in_parent(); },
                   [] { get().resume_in_child(); });
  }

  Crew& crew(Role role) { return threads_->crews[static_cast<size_t>(role)]; }
  int& running(Lane lane) { return threads_->running[static_cast<size_t>(lane)]; }

  /// Room for many, so that a thread is not woken for each task.
  bool has_room() const {
    return graph_.size() <= most_tasks / 4 * 3 && graph_.held_bytes() <= most_held_bytes / 4 * 3;
  }

  /// The CPU's lane whose turn it is, whether or not a core is free for it.
  std::optional<Lane> next_on_cpu() {
    const Task* single = graph_.next(Lane::single);
    const Task* team = graph_.next(Lane::team);
    if (threads_->is_paused || (single == nullptr && team == nullptr)) return std::nullopt;
    const bool is_teams = team != nullptr && (single == nullptr || team->precedes(*single));
    return is_teams ? Lane::team : Lane::single;
  }

  bool may_start_single() {
    return next_on_cpu() == Lane::single && running(Lane::team) == 0 &&
           running(Lane::single) < cores_;
  }

  std::optional<Lane> lane_for(Role role) {
    if (role == Role::gpu_feeder) {
      const bool has_task = graph_.next(Lane::gpu) != nullptr && running(Lane::gpu) == 0;
      return has_task && !threads_->is_paused ? std::optional(Lane::gpu) : std::nullopt;
    }
    if (may_start_single()) return Lane::single;
    const bool is_clear = running(Lane::single) == 0 && running(Lane::team) == 0;
    if (is_clear && next_on_cpu() == Lane::team) return Lane::team;
    return std::nullopt;
  }

  /// A waiter does not let microseconds of its own work sit behind someone's long product.
  bool waiter_may_start_single() {
    const Task* single = graph_.next(Lane::single);
    if (single == nullptr || threads_->is_paused) return false;
    return may_start_single() || (single->is_urgent && running(Lane::single) < cores_);
  }

  /// Starts the next task of a lane on this thread, and returns when it has finished.
  void run(Lock& lock, Lane lane, int avoided_core = -1) {
    Task& task = graph_.take(lane);
    ++running(lane);
    call_threads();
    std::exception_ptr error;
    if (!task.failure) {
      lock.unlock();
      if (cpu::current_core() == avoided_core) const cpu::OffThisCore moved(pthread_self());
      try {
        const cpu::ThreadLimit limit(task.threads);
        task.launch.run();
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
    }
    --running(lane);
    const bool is_awaited = task.is_awaited || threads_->is_paused;
    graph_.finish(task, std::move(error));
    if (is_awaited || (threads_->waiting_for_room > 0 && has_room())) threads_->waiters.wake_all();
  }

  /// Finds a thread for each lane that can start a task. That thread calls this in its turn, and so
  /// does any that has changed the graph, before it lets go of the lock.
  void call_threads() {
    if (lane_for(Role::gpu_feeder)) call(Role::gpu_feeder, 1);
    if (lane_for(Role::cpu_worker)) call(Role::cpu_worker, std::max(1, cores_ - 1));
    if (threads_->idle_waiters > 0 && waiter_may_start_single()) threads_->waiters.wake_one();
  }

  /// Wakes a worker of that role, or starts one if there are fewer than `most`.
  void call(Role role, int most) {
    Crew& workers = crew(role);
    if (workers.idle > 0) return workers.signal.wake_one();
    if (workers.size >= most) return;
    try {
      cpu::start_worker([this, role] { work(role); });
    } catch (const std::system_error&) {
      return;  // whoever waits for the task will run it
    }
    ++workers.size;
    ++workers.idle;
  }

  void work(Role role) {
#ifdef SCHED_BATCH
    // A worker that wakes must not push aside the thread that issues.
    const sched_param no_priority = {};
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
#endif
    Lock lock(mutex_);
    Crew& workers = crew(role);
    while (true) {
      if (const std::optional<Lane> lane = lane_for(role)) {
        --workers.idle;
        run(lock, *lane, cores_ > 1 ? program_core_ : -1);
        ++workers.idle;
        continue;
      }
      call_threads();
      if (!workers.signal.wait(lock, role != Role::gpu_feeder && has_spare_core())) break;
    }
    --workers.idle;
    --workers.size;
  }

  bool has_spare_core() { return cores_ > 1 && running(Lane::team) == 0; }

  void help_or_wait(Lock& lock) {
    program_core_ = cpu::current_core();
    if (waiter_may_start_single()) return run(lock, Lane::single);
    call_threads();
    for (const Role role : {Role::cpu_worker, Role::gpu_feeder}) {
      const std::optional<Lane> lane = lane_for(role);
      if (lane && crew(role).size == 0) return run(lock, *lane);
    }
    ++threads_->idle_waiters;
    threads_->waiters.wait(lock, has_spare_core() && next_on_cpu() != Lane::team);
    --threads_->idle_waiters;
  }

  void wait_for_tasks(Lock& lock, const std::vector<Ticket>& tickets) {
    // The last is likely to finish last, which leaves one wake for them all.
    for (auto ticket = tickets.rbegin(); ticket != tickets.rend(); ++ticket) {
      while (ticket->is_pending()) {
        ticket->task->is_awaited = true;
        help_or_wait(lock);
      }
    }
    call_threads();
  }

  /// The child inherits the queue with no task half done, and finishes it with workers of its own.
  void pause_for_fork() {
    Lock lock(mutex_);
    while (running(Lane::single) + running(Lane::team) + running(Lane::gpu) > 0) {
      threads_->is_paused = true;
      threads_->waiters.wait(lock, false);
    }
    lock.release();
  }

  void resume_in_parent() {
    threads_->is_paused = false;
    call_threads();
    mutex_.unlock();
  }

  void resume_in_child() {
    // The parent's signals have sleepers that will never leave, so they cannot be destroyed.
    new (threads_) Threads;
    mutex_.unlock();
  }

  BriefMutex mutex_;
  TaskGraph graph_;
  Threads* const threads_ = new Threads;
  /// The thread count when work was last issued.
  int cores_ = 1;
  /// Where a thread that issues or waits was last seen.
  int program_core_ = -1;
};

SPOOL_THREAD_LOCAL bool is_in_scope = false;
SPOOL_THREAD_LOCAL bool has_ended = false;

/// A thread finishes what it queued before it ends. For the one that calls `exit` this comes before
/// any static destructor, and so before those of the libraries that a kernel may be using.
struct Issuer {
  ~Issuer() {
    has_ended = true;
    Engine::get().drain(this);
  }
};

}  // namespace

void issue(const Launch& launch) {
  bool is_borrowed = false;
  bool has_ledger = false;
  for_each_access(launch, [&](const TensorImpl& tensor, Access) {
    is_borrowed |= tensor.storage->is_borrowed();
    has_ledger |= tensor.storage->ledger() != nullptr;
  });
  if (is_in_scope && !is_borrowed && !has_ended) {
    thread_local const Issuer issuer;
    Engine::get().queue(launch, &issuer);
  } else if (is_borrowed || has_ledger) {
    Engine::get().run_in_order(launch);
  } else {
    launch.run();
  }
}

void wait_for_access(const TensorImpl& tensor, Access access) {
  if (tensor.storage->ledger() == nullptr && !tensor.storage->is_borrowed()) return;
  Engine::get().wait_for_access(tensor, access);
}

void drain() { Engine::get().drain(nullptr); }
void throw_unreported() { Engine::get().throw_unreported(); }

}  // namespace detail::engine

AsyncScope::AsyncScope() : previous_(std::exchange(detail::engine::is_in_scope, true)) {
  ++detail::launch_watchers;
}

AsyncScope::~AsyncScope() {
  detail::engine::is_in_scope = previous_;
  --detail::launch_watchers;
}

}  // namespace spool
