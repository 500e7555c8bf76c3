#pragma once

// The order of the engine's work. Nothing here knows of threads: the engine holds one lock around
// every call.
//
// A task follows the last writer of each storage that it uses and, if it writes the storage, every
// reader since. A task that fails marks the storages that it was to write. One that would read a
// marked storage is skipped and passes the mark on, and only replacing all the values removes it.
//
// Note [Warm memory]
// A result is allocated as its op is issued, so a queued chain would write to a new, cold block at
// every step. But once no tensor is left to show an intermediate, nobody can tell where it lies. So
// before it is written it changes blocks with an input of the step before, which has just died.

#include <spool/runtime/async/engine.h>
#include <spool/runtime/watched_launch.h>
#include <spool/tensor/memory/storage.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <vector>

namespace spool::detail {
namespace engine {

struct Task;

/// Names a task for good, though its memory goes to another once it has finished.
struct Ticket {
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

/// How a task runs.
enum class Lane : uint8_t {
  /// On one thread, beside others like it.
  single,
  /// On the whole team of threads, alone.
  team,
  /// By a thread that does nothing but feed the GPUs.
  gpu
};

struct Task {
  struct Use {
    Ledger* ledger;
    Access access;
    /// The operand, and how far into the storage it starts.
    View* view;
    ptrdiff_t offset;
  };

  /// Counts up from 1 in the order of issue, and is 0 once the task has finished.
  uint64_t number = 0;
  /// Of the tasks that are ready in a lane and equally urgent, the lowest rank goes first.
  int64_t rank = 0;
  Lane lane = Lane::single;
  int threads = 1;
  /// Stands for the thread that issued it.
  const void* issuer = nullptr;
  /// Some thread waits for this task or for one that follows it.
  bool is_urgent = false;
  /// Some thread must be told when this very task finishes.
  bool is_awaited = false;

  std::vector<Ticket> leaders;
  size_t unfinished_leaders = 0;
  std::vector<Task*> followers;
  std::vector<Use> uses;
  /// Why it is to be skipped.
  std::shared_ptr<Failure> failure;

  /// It points into the three copies below.
  Launch launch;
  std::vector<std::byte> kernel;
  std::vector<View> views;
  std::vector<const View*> operands;

  Ticket ticket() { return {this, number}; }
  /// Between lanes, urgent tasks go first, and otherwise the older.
  bool precedes(const Task& other) const {
    return is_urgent != other.is_urgent ? is_urgent : number < other.number;
  }
};

inline bool Ticket::is_pending() const { return task != nullptr && task->number == number; }

}  // namespace engine

struct Ledger {
  Storage* storage = nullptr;
  Device device;
  engine::Ticket writer;
  /// Those since the writer. Some may have finished.
  std::vector<engine::Ticket> readers;
  /// Uses by pending tasks.
  size_t uses = 0;
  std::shared_ptr<engine::Failure> failure;
  /// No tensor is left, and the storage is freed with its last use.
  bool is_abandoned = false;
  /// In the graph's list of open ledgers.
  size_t position = 0;
};

namespace engine {

/// Calls `action(tensor, access)` for each operand with elements of a launch that is being issued.
template <class Action>
void for_each_access(const Launch& launch, Action action) {
  const Operands& operands = launch.operands;
  for (size_t i = 0; i < operands.input_count; ++i) {
    if (!operands.has_in(i) || operands.in(i).numel == 0) continue;
    action(static_cast<const TensorImpl&>(operands.in(i)), Access::read);
  }
  for (size_t i = 0; i < operands.output_count; ++i) {
    if (!operands.has_out(i) || operands.out(i).numel == 0) continue;
    const auto& output = static_cast<const TensorImpl&>(operands.out(i));
    const bool is_whole = output.numel * element_size(output.dtype) == output.storage->size();
    action(output, launch.overwrites && is_whole ? Access::replace : Access::update);
  }
}

/// Objects that are reused with the capacity of their vectors, and whose addresses stay valid.
template <class T>
class Recycler {
 public:
  T& take() {
    if (spare_.empty()) return all_.emplace_back();
    T& object = *spare_.back();
    spare_.pop_back();
    return object;
  }
  void give_back(T& object) { spare_.push_back(&object); }
  size_t in_use() const { return all_.size() - spare_.size(); }
  std::deque<T>& all() { return all_; }

 private:
  std::deque<T> all_;
  std::vector<T*> spare_;
};

class TaskGraph {
 public:
  /// No operand may be borrowed. The kernel will run as if `threads` had been set.
  void add(const Launch& launch, int threads, const void* issuer);

  /// The first of the tasks in a lane whose leaders have all finished, or null.
  const Task* next(Lane lane) const;
  /// Removes that task from its lane. The caller runs it, unless it has a failure, and finishes it.
  Task& take(Lane lane);
  /// `error` is what the kernel threw, if anything.
  void finish(Task& task, std::exception_ptr error);

  /// Adds to `tickets` the pending tasks that must finish before such an access.
  void find_leaders(const TensorImpl& tensor, Access access, std::vector<Ticket>& tickets);
  /// The pending tasks of one issuer, or with null of all, the oldest first.
  std::vector<Ticket> pending(const void* issuer);
  /// Moves these tasks, and all that they follow, ahead of the rest.
  void hasten(std::vector<Ticket> tickets);

  /// Throws the error that left the values of `tensor` unmade, if any.
  void check(const TensorImpl& tensor);
  /// Forgets that error, once all the values have been replaced outside the queue.
  void clear_failure(Storage& storage);
  void throw_unreported();

  /// Frees a storage that has lost its last tensor, now or after its last use.
  void adopt(Storage& storage);

  size_t size() const { return tasks_.in_use(); }
  /// The size of the storages that nothing but the queue keeps alive.
  int64_t held_bytes() const { return held_bytes_; }

 private:
  template <class Action>
  void for_each_ledger(const TensorImpl& tensor, Action action);
  Ledger& open_ledger(const TensorImpl& tensor);
  void close_if_unused(Ledger& ledger);
  void link(Task& task, const Task::Use& use);
  void make_ready(Task& task, int64_t rank);
  std::shared_ptr<Failure> remember(std::exception_ptr error, uint64_t origin);

  Recycler<Task> tasks_;
  Recycler<Ledger> ledgers_;
  std::vector<Ledger*> open_ledgers_;
  /// A heap for each lane.
  std::vector<Task*> ready_[3];
  std::vector<std::shared_ptr<Failure>> unreported_;
  uint64_t last_number_ = 0;
  int64_t lowest_rank_ = 0;
  int64_t held_bytes_ = 0;
};

}  // namespace engine
}  // namespace spool::detail
