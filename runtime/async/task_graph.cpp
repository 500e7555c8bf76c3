#include <spool/backends/cpu/threads/parallel.h>
#include <spool/runtime/async/task_graph.h>
#include <spool/runtime/launch.h>
#include <spool/runtime/stages.h>

#include <algorithm>
#include <utility>

namespace spool::detail::engine {
namespace {

constexpr size_t max_unreported = 1024;

bool runs_later(const Task* a, const Task* b) {
  return a->is_urgent != b->is_urgent ? b->is_urgent : b->rank < a->rank;
}

void set_state(Storage& storage, StorageState* state) {
  storage.annotation<QueueLink>().state.store(state, std::memory_order_release);
}

/// Gives the memory of `donor` to an output of `next_task`, which is ready. See Note [Buffer
/// donation].
void donate_buffer(StorageState& donor, const Task& next_task) {
  for (const Task::Use& use : next_task.uses) {
    StorageState& output = *use.state;
    const auto is_same = [&](const Task::Use& other) { return other.state == &output; };
    if (use.access == Access::replace && output.is_unowned && output.device == donor.device &&
        output.storage->size() == donor.storage->size() &&
        std::count_if(next_task.uses.begin(), next_task.uses.end(), is_same) == 1) {
      std::swap(donor.storage, output.storage);
      set_state(*donor.storage, &donor);
      set_state(*output.storage, &output);
      return;
    }
  }
}

void add_predecessors(const StorageState& state, Access access, std::vector<TaskRef>& tasks) {
  if (state.writer.is_pending()) tasks.push_back(state.writer);
  if (access == Access::read) return;
  for (const TaskRef& reader : state.readers) {
    if (reader.is_pending()) tasks.push_back(reader);
  }
}

}  // namespace

/// Borrowed memory has no state, but may lie inside storages that have.
template <class Action>
void TaskGraph::for_each_state(const View& view, Storage& storage, Action action) {
  if (StorageState* own = state_of(storage)) return action(*own);
  if (!storage.is_borrowed() || view.numel == 0) return;
  const auto [begin, end] = addresses_of(view);
  for (StorageState* state : open_states_) {
    const auto start = reinterpret_cast<intptr_t>(state->storage->data());
    const bool overlaps = start < end && begin < start + state->storage->size();
    if (overlaps && state->device == view.device) action(*state);
  }
}

StorageState& TaskGraph::open_state(Storage& storage, Device device) {
  if (StorageState* state = state_of(storage)) return *state;
  StorageState& state = states_.take();
  state.storage = &storage;
  state.device = device;
  state.position = open_states_.size();
  open_states_.push_back(&state);
  if (open_states_.size() == 1) ++active_stages;
  set_state(*state.storage, &state);
  return state;
}

void TaskGraph::close_if_unused(StorageState& state) {
  if (state.uses != 0 || (state.failure && !state.is_unowned)) return;
  // Without a state, the storage may be freed by its own thread at any moment.
  set_state(*state.storage, nullptr);
  if (std::exchange(state.is_unowned, false)) {
    held_bytes_ -= state.storage->size();
    state.storage->destroy();
  }
  state.writer = {};
  state.readers.clear();
  state.failure = nullptr;
  open_states_.back()->position = state.position;
  open_states_[state.position] = open_states_.back();
  open_states_.pop_back();
  if (open_states_.empty()) --active_stages;
  states_.release(state);
}

void TaskGraph::release_after_last_use(Storage& storage) {
  StorageState* state = state_of(storage);
  // Its last use may have finished while the caller waited for the lock.
  if (state == nullptr) return storage.destroy();
  state->is_unowned = true;
  held_bytes_ += storage.size();
  close_if_unused(*state);
}

void TaskGraph::link(Task& task, const Task::Use& use) {
  StorageState& state = *use.state;
  ++state.uses;
  task.uses.push_back(use);
  add_predecessors(state, use.access, task.predecessors);
  if (use.access != Access::read) {
    state.writer = task.ref();
    state.readers.clear();
    return;
  }
  // A storage that is only ever read would gather a ref for every op.
  if (state.readers.size() > 2 * state.uses) {
    std::erase_if(state.readers, [](const TaskRef& reader) { return !reader.is_pending(); });
  }
  state.readers.push_back(task.ref());
}

void TaskGraph::add(Command& command, Executor execute, int threads, const void* issuer) {
  Task& task = tasks_.take();
  // The finished command goes back to this thread, whose memory pool it came from.
  std::swap(task.command, command);
  task.execute = execute;
  const Cost cost = task.command.cost();
  const bool is_large = cost.elements * cost.per_element >= 2 * cpu::parallel_grain;
  task.number = ++last_number_;
  task.schedule = !task.command.device().is_cpu() ? Schedule::gpu
                  : is_large                      ? Schedule::parallel
                                                  : Schedule::serial;
  task.threads = is_large ? threads : 1;
  task.issuer = issuer;
  task.is_urgent = false;
  task.is_awaited = false;
  task.predecessors.clear();
  task.successors.clear();
  task.uses.clear();
  // The inputs go first, so that a storage which is read and written ends with this as its writer.
  for (auto argument = task.command.arguments().rbegin();
       argument != task.command.arguments().rend(); ++argument) {
    if (!argument->has_elements()) continue;
    auto& [view, storage, access, is_read] = *argument;
    link(task, {&open_state(*storage, view.device), access, &view, view.data - storage->data()});
  }
  std::erase_if(task.predecessors,
                [&](const TaskRef& predecessor) { return predecessor.task == &task; });
  for (const TaskRef& predecessor : task.predecessors)
    predecessor.task->successors.push_back(&task);
  task.unfinished_predecessors = task.predecessors.size();
  if (task.unfinished_predecessors == 0) make_ready(task, static_cast<int64_t>(task.number));
}

void TaskGraph::make_ready(Task& task, int64_t rank) {
  for (const Task::Use& use : task.uses) {
    const std::shared_ptr<Failure>& failure = use.state->failure;
    if (use.access == Access::replace || !failure) continue;
    if (!task.failure || failure->origin < task.failure->origin) task.failure = failure;
  }
  task.rank = rank;
  std::vector<Task*>& heap = ready_[static_cast<size_t>(task.schedule)];
  heap.push_back(&task);
  std::push_heap(heap.begin(), heap.end(), runs_later);
}

const Task* TaskGraph::next(Schedule schedule) const {
  const std::vector<Task*>& heap = ready_[static_cast<size_t>(schedule)];
  return heap.empty() ? nullptr : heap.front();
}

Task& TaskGraph::take(Schedule schedule) {
  std::vector<Task*>& heap = ready_[static_cast<size_t>(schedule)];
  std::pop_heap(heap.begin(), heap.end(), runs_later);
  Task& task = *heap.back();
  heap.pop_back();
  for (const Task::Use& use : task.uses) use.view->data = use.state->storage->data() + use.offset;
  return task;
}

void TaskGraph::finish(Task& task, std::exception_ptr error) {
  if (error) task.failure = remember(std::move(error), task.number);
  task.number = 0;
  for (const Task::Use& use : task.uses) {
    if (use.access != Access::read) use.state->failure = task.failure;
  }
  task.failure = nullptr;
  const Task* next_task = nullptr;
  for (Task* successor : task.successors) {
    if (--successor->unfinished_predecessors != 0) continue;
    // A small successor goes next, so that a chain stays on the core that has its values.
    const bool is_small = successor->schedule == Schedule::serial;
    make_ready(*successor, is_small ? --lowest_rank_ : static_cast<int64_t>(successor->number));
    next_task = successor;
  }
  for (const Task::Use& use : task.uses) {
    StorageState& state = *use.state;
    if (--state.uses == 0 && state.is_unowned && next_task != nullptr)
      donate_buffer(state, *next_task);
    close_if_unused(state);
  }
  tasks_.release(task);
}

void TaskGraph::find_predecessors(const View& view, Storage& storage, Access access,
                                  std::vector<TaskRef>& tasks) {
  for_each_state(view, storage,
                 [&](const StorageState& state) { add_predecessors(state, access, tasks); });
}

std::vector<TaskRef> TaskGraph::pending(const void* issuer) {
  std::vector<TaskRef> tasks;
  if (size() == 0) return tasks;
  for (Task& task : tasks_.all()) {
    if (task.number != 0 && (issuer == nullptr || task.issuer == issuer)) {
      tasks.push_back(task.ref());
    }
  }
  std::sort(tasks.begin(), tasks.end(),
            [](const TaskRef& a, const TaskRef& b) { return a.number < b.number; });
  return tasks;
}

void TaskGraph::prioritize(std::vector<TaskRef> tasks) {
  if (tasks.empty()) return;
  while (!tasks.empty()) {
    const TaskRef ref = tasks.back();
    tasks.pop_back();
    if (!ref.is_pending() || std::exchange(ref.task->is_urgent, true)) continue;
    tasks.insert(tasks.end(), ref.task->predecessors.begin(), ref.task->predecessors.end());
  }
  for (std::vector<Task*>& heap : ready_) std::make_heap(heap.begin(), heap.end(), runs_later);
}

std::shared_ptr<Failure> TaskGraph::remember(std::exception_ptr error, uint64_t origin) {
  auto failure = std::make_shared<Failure>(Failure{std::move(error), origin});
  std::erase_if(unreported_, [](const auto& each) { return each->is_reported; });
  if (unreported_.size() < max_unreported) unreported_.push_back(failure);
  return failure;
}

void TaskGraph::check(const View& view, Storage& storage) {
  for_each_state(view, storage, [](const StorageState& state) {
    if (!state.failure) return;
    state.failure->is_reported = true;
    rethrow_here(state.failure->error);
  });
}

void TaskGraph::clear_failure(Storage& storage) {
  StorageState* state = state_of(storage);
  if (state == nullptr) return;
  state->failure = nullptr;
  close_if_unused(*state);
}

void TaskGraph::throw_unreported() {
  std::shared_ptr<Failure> first;
  for (const std::shared_ptr<Failure>& failure : std::exchange(unreported_, {})) {
    if (!failure->is_reported && (!first || failure->origin < first->origin)) first = failure;
  }
  if (first) rethrow_here(first->error);
}

}  // namespace spool::detail::engine
