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
#include <spool/runtime/stages.h>
#include <spool/tensor/memory/pool.h>
#include <spool/tensor/platform.h>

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

constexpr size_t max_tasks = 4096;
constexpr int64_t max_held_bytes = int64_t{512} << 20;
/// With this many queued, the issuing thread runs some before it adds more.
constexpr size_t backlog_per_thread = 16;

/// Waking a thread takes longer than a small op, so an idle one spins for this long first.
constexpr auto spin_time = 50us;
/// An idle worker ends after this.
constexpr auto idle_time = 50ms;

/// The critical sections are shorter than a sleep and a wake-up.
class SpinLock {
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

using Lock = std::unique_lock<SpinLock>;

/// Wakes idle threads. Both members are called with the engine's lock held.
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

enum class Role : uint8_t { cpu_worker, gpu_worker };

/// The workers of one role.
struct Workers {
  Signal signal;
  int size = 0;
  int idle = 0;
};

/// The state that a forked child resets.
struct Threads {
  Workers workers[2];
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

  void queue(Command& command, Executor execute, const void* issuer) {
    const int threads = get_num_threads();
    Lock lock(mutex_);
    cores_ = threads;
    program_core_ = platform::current_core();
    graph_.add(command, execute, threads, issuer);
    // One more than it has added, so that the queue shrinks and the op still returns at once.
    for (int helped = 0; helped < 2; ++helped) {
      if (graph_.size() <= backlog_per_thread * threads || !may_start_serial()) break;
      run(lock, Schedule::serial);
    }
    wake_threads();
    if (graph_.size() < max_tasks && graph_.held_bytes() <= max_held_bytes) return;
    ++threads_->waiting_for_room;
    while (!has_room()) help_or_wait(lock);
    --threads_->waiting_for_room;
    wake_threads();
  }

  void run_in_order(const Command& command, Executor execute) {
    Lock lock(mutex_);
    std::vector<TaskRef> predecessors;
    for (const Command::Argument& each : command.arguments()) {
      if (each.has_elements())
        graph_.find_predecessors(each.view, *each.storage, each.access, predecessors);
    }
    graph_.prioritize(predecessors);
    wait_for_tasks(lock, predecessors);
    for (const Command::Argument& each : command.arguments()) {
      if (each.has_elements() && each.access != Access::replace)
        graph_.check(each.view, *each.storage);
    }
    lock.unlock();
    execute(command);
    lock.lock();
    for (const Command::Argument& each : command.arguments()) {
      if (each.has_elements() && each.access == Access::replace)
        graph_.clear_failure(*each.storage);
    }
  }

  void wait_for_access(const View& view, Storage& storage, Access access) {
    Lock lock(mutex_);
    std::vector<TaskRef> predecessors;
    graph_.find_predecessors(view, storage, access, predecessors);
    graph_.prioritize(predecessors);
    wait_for_tasks(lock, predecessors);
    graph_.check(view, storage);
  }

  void release_after_last_use(Storage& storage) {
    const Lock lock(mutex_);
    graph_.release_after_last_use(storage);
  }

  int blocked_threads() {
    const Lock lock(mutex_);
    return threads_->idle_waiters + (threads_->is_paused ? 1 : 0);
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
    pthread_atfork([] { get().pause_for_fork(); }, [] { get().resume_in_parent(); },
                   [] { get().resume_in_child(); });
  }

  Workers& workers_of(Role role) { return threads_->workers[static_cast<size_t>(role)]; }
  int& running(Schedule schedule) { return threads_->running[static_cast<size_t>(schedule)]; }

  /// Room for many, so that a thread is not woken for each task.
  bool has_room() const {
    return graph_.size() <= max_tasks / 4 * 3 && graph_.held_bytes() <= max_held_bytes / 4 * 3;
  }

  /// The CPU's schedule whose turn it is, whether or not a core is free for it.
  std::optional<Schedule> next_on_cpu() {
    const Task* serial = graph_.next(Schedule::serial);
    const Task* parallel = graph_.next(Schedule::parallel);
    if (threads_->is_paused || (serial == nullptr && parallel == nullptr)) return std::nullopt;
    const bool is_parallel =
        parallel != nullptr && (serial == nullptr || parallel->precedes(*serial));
    return is_parallel ? Schedule::parallel : Schedule::serial;
  }

  bool may_start_serial() {
    return next_on_cpu() == Schedule::serial && running(Schedule::parallel) == 0 &&
           running(Schedule::serial) < cores_;
  }

  std::optional<Schedule> schedule_for(Role role) {
    if (role == Role::gpu_worker) {
      const bool has_task = graph_.next(Schedule::gpu) != nullptr && running(Schedule::gpu) == 0;
      return has_task && !threads_->is_paused ? std::optional(Schedule::gpu) : std::nullopt;
    }
    if (may_start_serial()) return Schedule::serial;
    const bool is_clear = running(Schedule::serial) == 0 && running(Schedule::parallel) == 0;
    if (is_clear && next_on_cpu() == Schedule::parallel) return Schedule::parallel;
    return std::nullopt;
  }

  /// A waiting thread runs its own small task even while a large one has the pool.
  bool waiter_may_start_serial() {
    const Task* serial = graph_.next(Schedule::serial);
    if (serial == nullptr || threads_->is_paused) return false;
    return may_start_serial() || (serial->is_urgent && running(Schedule::serial) < cores_);
  }

  /// Starts the next task of a schedule on this thread, and returns when it has finished.
  void run(Lock& lock, Schedule schedule, int avoided_core = -1) {
    Task& task = graph_.take(schedule);
    ++running(schedule);
    wake_threads();
    std::exception_ptr error;
    if (!task.failure) {
      lock.unlock();
      if (platform::current_core() == avoided_core) const cpu::OffThisCore moved(pthread_self());
      try {
        const cpu::ThreadLimit limit(task.threads);
        task.execute(task.command);
      } catch (...) {
        error = with_origin(std::current_exception(), task.command.origin());
      }
      lock.lock();
    }
    --running(schedule);
    const bool is_awaited = task.is_awaited || threads_->is_paused;
    graph_.finish(task, std::move(error));
    if (is_awaited || (threads_->waiting_for_room > 0 && has_room())) threads_->waiters.wake_all();
  }

  /// Finds a thread for each schedule that can start a task. That thread calls this in turn,
  /// and so does any that has changed the graph, before it unlocks.
  void wake_threads() {
    if (schedule_for(Role::gpu_worker)) wake(Role::gpu_worker, 1);
    if (schedule_for(Role::cpu_worker)) wake(Role::cpu_worker, std::max(1, cores_ - 1));
    if (threads_->idle_waiters > 0 && waiter_may_start_serial()) threads_->waiters.wake_one();
  }

  /// Wakes a worker of that role, or starts one if there are fewer than `limit`.
  void wake(Role role, int limit) {
    Workers& workers = workers_of(role);
    if (workers.idle > 0) return workers.signal.wake_one();
    if (workers.size >= limit) return;
    try {
      cpu::start_worker([this, role] { work(role); });
    } catch (const std::system_error&) {
      return;  // whoever waits for the task will run it
    }
    ++workers.size;
    ++workers.idle;
  }

  void work(Role role) {
    // The thread that issues must keep its core.
    platform::never_preempt_on_waking();
    Lock lock(mutex_);
    Workers& workers = workers_of(role);
    while (true) {
      if (const std::optional<Schedule> schedule = schedule_for(role)) {
        --workers.idle;
        run(lock, *schedule, cores_ > 1 ? program_core_ : -1);
        ++workers.idle;
        continue;
      }
      wake_threads();
      if (!workers.signal.wait(lock, role != Role::gpu_worker && has_idle_core())) break;
    }
    --workers.idle;
    --workers.size;
  }

  bool has_idle_core() { return cores_ > 1 && running(Schedule::parallel) == 0; }

  void help_or_wait(Lock& lock) {
    program_core_ = platform::current_core();
    if (waiter_may_start_serial()) return run(lock, Schedule::serial);
    wake_threads();
    for (const Role role : {Role::cpu_worker, Role::gpu_worker}) {
      const std::optional<Schedule> schedule = schedule_for(role);
      if (schedule && workers_of(role).size == 0) return run(lock, *schedule);
    }
    ++threads_->idle_waiters;
    threads_->waiters.wait(lock, has_idle_core() && next_on_cpu() != Schedule::parallel);
    --threads_->idle_waiters;
  }

  void wait_for_tasks(Lock& lock, const std::vector<TaskRef>& tasks) {
    // The last is likely to finish last, which leaves one wake for them all.
    for (auto ref = tasks.rbegin(); ref != tasks.rend(); ++ref) {
      while (ref->is_pending()) {
        ref->task->is_awaited = true;
        help_or_wait(lock);
      }
    }
    wake_threads();
  }

  /// The child inherits the queue with no task half done, and finishes it with workers of its own.
  void pause_for_fork() {
    Lock lock(mutex_);
    while (running(Schedule::serial) + running(Schedule::parallel) + running(Schedule::gpu) > 0) {
      threads_->is_paused = true;
      threads_->waiters.wait(lock, false);
    }
    lock.release();
  }

  void resume_in_parent() {
    threads_->is_paused = false;
    wake_threads();
    mutex_.unlock();
  }

  void resume_in_child() {
    // The parent's signals have waiters that will never wake, so they cannot be destroyed.
    new (threads_) Threads;
    mutex_.unlock();
  }

  SpinLock mutex_;
  TaskGraph graph_;
  Threads* const threads_ = new Threads;
  /// The thread count when work was last issued.
  int cores_ = 1;
  /// Where a thread that issues or waits was last seen.
  int program_core_ = -1;
};

SPOOL_THREAD_LOCAL bool queues_work = false;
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

bool QueueLink::defer_release(Storage& storage) noexcept {
  if (state.load(std::memory_order_acquire) == nullptr) return false;
  Engine::get().release_after_last_use(storage);
  return true;
}

void issue(Command& command, Executor execute) {
  bool is_borrowed = false;
  bool must_wait = false;
  for (const Command::Argument& argument : command.arguments()) {
    if (!argument.has_elements()) continue;
    is_borrowed |= argument.storage->is_borrowed();
    must_wait |= is_in_use(*argument.storage);
  }
  if (queues_work && !is_borrowed && !has_ended) {
    thread_local const Issuer issuer;
    Engine::get().queue(command, execute, &issuer);
  } else if (is_borrowed || must_wait) {
    Engine::get().run_in_order(command, execute);
  } else {
    execute(command);
  }
}

void wait_for_access(const View& view, Storage& storage, Access access) {
  if (state_of(storage) == nullptr && !storage.is_borrowed()) return;
  Engine::get().wait_for_access(view, storage, access);
}

bool is_in_scope() { return queues_work; }
bool is_in_use(const Storage& storage) { return state_of(storage) != nullptr; }
int blocked_threads() { return Engine::get().blocked_threads(); }
void drain() { Engine::get().drain(nullptr); }
void throw_unreported() { Engine::get().throw_unreported(); }

}  // namespace detail::engine

AsyncScope::AsyncScope() : previous_(std::exchange(detail::engine::queues_work, true)) {
  ++detail::active_stages;
}

AsyncScope::~AsyncScope() {
  detail::engine::queues_work = previous_;
  --detail::active_stages;
}

}  // namespace spool
