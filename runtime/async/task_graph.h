#pragma once

// The order of the engine's work. Nothing here knows of threads: the engine holds one lock around
// every call.
//
// A task follows the last writer of each storage that it uses and, if it writes the storage, every
// reader since. A task that fails marks the storages that it was to write. One that would read a
// marked storage is skipped and passes the mark on, and only replacing all the values removes it.
//
// Note [Buffer donation]
// A result is allocated as its op is issued, so a queued chain would write to a new, uncached block
// at every step. But the address of an intermediate that no tensor refers to cannot be observed. So
// before it is written it swaps blocks with an input of the step before, which is no longer needed.

#include <spool/runtime/async/engine.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <vector>

namespace spool::detail::engine {

struct StorageState;
struct Task;

/// Refers to a task, and stays valid when the Task object is reused for another.
struct TaskRef {
  Task* task = nullptr;
  uint64_t number = 0;

  bool is_pending() const;
};

struct Failure {
  std::exception_ptr error;
  /// The number of the task that threw it.
  uint64_t origin = 0;
  bool is_reported = false;
};

/// How a task runs. Each kind has a queue of the tasks that are ready.
enum class Schedule : uint8_t {
  /// On one thread, beside others like it.
  serial,
  /// On the whole thread pool, alone.
  parallel,
  /// By a thread that only launches kernels on the GPUs.
  gpu
};

struct Task {
  struct Use {
    StorageState* state;
    Access access;
    /// The operand, and how far into the storage it starts.
    View* view;
    ptrdiff_t offset;
  };

  /// Counts up from 1 in the order of issue, and is 0 once the task has finished.
  uint64_t number = 0;
  /// Of the tasks that are ready in one queue and equally urgent, the lowest rank goes first.
  int64_t rank = 0;
  Schedule schedule = Schedule::serial;
  int threads = 1;
  /// Identifies the thread that issued it.
  const void* issuer = nullptr;
  /// Some thread waits for this task or for one that follows it.
  bool is_urgent = false;
  /// Some thread must be woken when this task itself finishes.
  bool is_awaited = false;

  std::vector<TaskRef> predecessors;
  size_t unfinished_predecessors = 0;
  std::vector<Task*> successors;
  std::vector<Use> uses;
  /// Why it is to be skipped.
  std::shared_ptr<Failure> failure;

  Command command;
  Executor execute = nullptr;

  TaskRef ref() { return {this, number}; }
  /// Between queues, urgent tasks go first, and otherwise the older.
  bool precedes(const Task& other) const {
    return is_urgent != other.is_urgent ? is_urgent : number < other.number;
  }
};

inline bool TaskRef::is_pending() const { return task != nullptr && task->number == number; }

/// The queue's view of one storage.
struct StorageState {
  Storage* storage = nullptr;
  Device device;
  TaskRef writer;
  /// Those since the writer. Some may have finished.
  std::vector<TaskRef> readers;
  /// Uses by pending tasks.
  size_t uses = 0;
  std::shared_ptr<Failure> failure;
  /// No tensor is left, and the storage is freed with its last use.
  bool is_unowned = false;
  /// In the graph's list of open states.
  size_t position = 0;
};

/// Leads from a storage to its state, and keeps it alive while queued work uses it.
struct QueueLink final : Annotation {
  bool defer_release(Storage& storage) noexcept override;

  std::atomic<StorageState*> state{nullptr};
};

/// Null unless queued work uses the storage or has failed to write it.
inline StorageState* state_of(const Storage& storage) {
  const QueueLink* link = storage.find_annotation<QueueLink>();
  return link != nullptr ? link->state.load(std::memory_order_acquire) : nullptr;
}

/// Objects that are reused with the capacity of their vectors, and whose addresses stay valid.
template <class T>
class ObjectPool {
 public:
  T& take() {
    if (free_.empty()) return all_.emplace_back();
    T& object = *free_.back();
    free_.pop_back();
    return object;
  }
  void release(T& object) { free_.push_back(&object); }
  size_t in_use() const { return all_.size() - free_.size(); }
  std::deque<T>& all() { return all_; }

 private:
  std::deque<T> all_;
  std::vector<T*> free_;
};

class TaskGraph {
 public:
  /// No operand may be borrowed. The kernel will run as if `threads` had been set.
  void add(Command& command, Executor execute, int threads, const void* issuer);

  /// The first of the tasks in one queue whose predecessors have all finished, or null.
  const Task* next(Schedule schedule) const;
  /// Removes that task from its queue. The caller runs it, unless it has a failure, and finishes
  /// it.
  Task& take(Schedule schedule);
  /// `error` is what the kernel threw, if anything.
  void finish(Task& task, std::exception_ptr error);

  /// Adds to `tasks` the pending tasks that must finish before such an access.
  void find_predecessors(const View& view, Storage& storage, Access access,
                         std::vector<TaskRef>& tasks);
  /// The pending tasks of one issuer, or with null of all, the oldest first.
  std::vector<TaskRef> pending(const void* issuer);
  /// Moves these tasks, and all that they follow, ahead of the rest.
  void prioritize(std::vector<TaskRef> tasks);

  /// Throws the error that left the values of `view` undefined, if any.
  void check(const View& view, Storage& storage);
  /// Forgets that error, once all the values have been replaced outside the queue.
  void clear_failure(Storage& storage);
  void throw_unreported();

  /// Frees a storage that has lost its last tensor, now or after its last use.
  void release_after_last_use(Storage& storage);

  size_t size() const { return tasks_.in_use(); }
  /// The size of the storages that nothing but the queue keeps alive.
  int64_t held_bytes() const { return held_bytes_; }

 private:
  template <class Action>
  void for_each_state(const View& view, Storage& storage, Action action);
  StorageState& open_state(Storage& storage, Device device);
  void close_if_unused(StorageState& state);
  void link(Task& task, const Task::Use& use);
  void make_ready(Task& task, int64_t rank);
  std::shared_ptr<Failure> remember(std::exception_ptr error, uint64_t origin);

  ObjectPool<Task> tasks_;
  ObjectPool<StorageState> states_;
  std::vector<StorageState*> open_states_;
  /// A heap for each schedule.
  std::vector<Task*> ready_[3];
  std::vector<std::shared_ptr<Failure>> unreported_;
  uint64_t last_number_ = 0;
  int64_t lowest_rank_ = 0;
  int64_t held_bytes_ = 0;
};

}  // namespace spool::detail::engine
