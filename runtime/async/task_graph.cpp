#include <spool/runtime/async/task_graph.h>

#include <algorithm>
#include <utility>

namespace spool::detail::engine {
namespace {

constexpr size_t most_unreported = 1024;

bool runs_later(const Task* a, const Task* b) {
  return a->is_urgent != b->is_urgent ? b->is_urgent : b->rank < a->rank;
}

void copy_launch(Task& task, const Launch& launch) {
  const Operands& given = launch.operands;
  const auto* kernel = static_cast<const std::byte*>(launch.kernel);
  task.kernel.assign(kernel, kernel + launch.kernel_size);
  task.views.clear();
  task.views.reserve(given.output_count + given.input_count);
  task.operands.assign(given.output_count + given.input_count, nullptr);
  const auto copy = [&](size_t position, const View& view) {
    task.operands[position] = &task.views.emplace_back(view);
  };
  // In the order of `for_each_access`.
  for (size_t i = 0; i < given.input_count; ++i) {
    if (given.has_in(i)) copy(given.output_count + i, given.in(i));
  }
  for (size_t i = 0; i < given.output_count; ++i) {
    if (given.has_out(i)) copy(i, given.out(i));
  }
  task.launch = launch;
  task.launch.kernel = task.kernel.data();
  task.launch.operands.outputs = task.operands.data();
  task.launch.operands.inputs = task.operands.data() + given.output_count;
}

/// Gives the memory of `dying` to an output of `heir`, which is ready. See Note [Warm memory].
void bequeath(Ledger& dying, const Task& heir) {
  for (const Task::Use& use : heir.uses) {
    Ledger& output = *use.ledger;
    const auto is_same = [&](const Task::Use& other) { return other.ledger == &output; };
    if (use.access == Access::replace && output.is_abandoned && output.device == dying.device &&
        output.storage->size() == dying.storage->size() &&
        std::count_if(heir.uses.begin(), heir.uses.end(), is_same) == 1) {
      std::swap(dying.storage, output.storage);
      dying.storage->set_ledger(&dying);
      output.storage->set_ledger(&output);
      return;
    }
  }
}

void add_leaders(const Ledger& ledger, Access access, std::vector<Ticket>& tickets) {
  if (ledger.writer.is_pending()) tickets.push_back(ledger.writer);
  if (access == Access::read) return;
  for (const Ticket& reader : ledger.readers) {
    if (reader.is_pending()) tickets.push_back(reader);
  }
}

}  // namespace

/// Borrowed memory has no ledger, but may lie inside storages that have.
template <class Action>
void TaskGraph::for_each_ledger(const TensorImpl& tensor, Action action) {
  if (Ledger* own = tensor.storage->ledger()) return action(*own);
  if (!tensor.storage->is_borrowed() || tensor.numel == 0) return;
  const auto [begin, end] = addresses_of(tensor);
  for (Ledger* ledger : open_ledgers_) {
    const auto start = reinterpret_cast<intptr_t>(ledger->storage->data());
    const bool overlaps = start < end && begin < start + ledger->storage->size();
    if (overlaps && ledger->device == tensor.device) action(*ledger);
  }
}

Ledger& TaskGraph::open_ledger(const TensorImpl& tensor) {
  if (Ledger* ledger = tensor.storage->ledger()) return *ledger;
  Ledger& ledger = ledgers_.take();
  ledger.storage = tensor.storage.get();
  ledger.device = tensor.device;
  ledger.position = open_ledgers_.size();
  open_ledgers_.push_back(&ledger);
  if (open_ledgers_.size() == 1) ++launch_watchers;
  ledger.storage->set_ledger(&ledger);
  return ledger;
}

void TaskGraph::close_if_unused(Ledger& ledger) {
  if (ledger.uses != 0 || (ledger.failure && !ledger.is_abandoned)) return;
  // Without a ledger, the storage may be freed by its own thread at any moment.
  ledger.storage->set_ledger(nullptr);
  if (std::exchange(ledger.is_abandoned, false)) {
    held_bytes_ -= ledger.storage->size();
    ledger.storage->destroy();
  }
  ledger.writer = {};
  ledger.readers.clear();
  ledger.failure = nullptr;
  open_ledgers_.back()->position = ledger.position;
  open_ledgers_[ledger.position] = open_ledgers_.back();
  open_ledgers_.pop_back();
  if (open_ledgers_.empty()) --launch_watchers;
  ledgers_.give_back(ledger);
}

void TaskGraph::adopt(Storage& storage) {
  Ledger* ledger = storage.ledger();
  // Its last use may have finished while the caller waited for the lock.
  if (ledger == nullptr) return storage.destroy();
  ledger->is_abandoned = true;
  held_bytes_ += storage.size();
  close_if_unused(*ledger);
}

void TaskGraph::link(Task& task, const Task::Use& use) {
  Ledger& ledger = *use.ledger;
  ++ledger.uses;
  task.uses.push_back(use);
  add_leaders(ledger, use.access, task.leaders);
  if (use.access != Access::read) {
    ledger.writer = task.ticket();
    ledger.readers.clear();
    return;
  }
  // A storage that is only ever read would gather a ticket for every op.
  if (ledger.readers.size() > 2 * ledger.uses) {
    std::erase_if(ledger.readers, [](const Ticket& reader) { return !reader.is_pending(); });
  }
  ledger.readers.push_back(task.ticket());
}

void TaskGraph::add(const Launch& launch, int threads, const void* issuer) {
  Task& task = tasks_.take();
  copy_launch(task, launch);
  const bool takes_team = launch.wants_team && threads > 1;
  task.number = ++last_number_;
  task.lane = launch.on_gpu ? Lane::gpu : launch.wants_team ? Lane::team : Lane::single;
  task.threads = takes_team ? threads : 1;
  task.issuer = issuer;
  task.is_urgent = false;
  task.is_awaited = false;
  task.leaders.clear();
  task.followers.clear();
  task.uses.clear();
  View* copy = task.views.data();
  for_each_access(launch, [&](const TensorImpl& tensor, Access access) {
    while (copy->numel == 0) ++copy;
    link(task, {&open_ledger(tensor), access, copy++, tensor.data - tensor.storage->data()});
  });
  std::erase_if(task.leaders, [&](const Ticket& leader) { return leader.task == &task; });
  for (const Ticket& leader : task.leaders) leader.task->followers.push_back(&task);
  task.unfinished_leaders = task.leaders.size();
  if (task.unfinished_leaders == 0) make_ready(task, static_cast<int64_t>(task.number));
}

void TaskGraph::make_ready(Task& task, int64_t rank) {
  for (const Task::Use& use : task.uses) {
    const std::shared_ptr<Failure>& failure = use.ledger->failure;
    if (use.access == Access::replace || !failure) continue;
    if (!task.failure || failure->origin < task.failure->origin) task.failure = failure;
  }
  task.rank = rank;
  std::vector<Task*>& heap = ready_[static_cast<size_t>(task.lane)];
  heap.push_back(&task);
  std::push_heap(heap.begin(), heap.end(), runs_later);
}

const Task* TaskGraph::next(Lane lane) const {
  const std::vector<Task*>& heap = ready_[static_cast<size_t>(lane)];
  return heap.empty() ? nullptr : heap.front();
}

Task& TaskGraph::take(Lane lane) {
  std::vector<Task*>& heap = ready_[static_cast<size_t>(lane)];
  std::pop_heap(heap.begin(), heap.end(), runs_later);
  Task& task = *heap.back();
  heap.pop_back();
  for (const Task::Use& use : task.uses) use.view->data = use.ledger->storage->data() + use.offset;
  return task;
}

void TaskGraph::finish(Task& task, std::exception_ptr error) {
  if (error) task.failure = remember(std::move(error), task.number);
  task.number = 0;
  for (const Task::Use& use : task.uses) {
    if (use.access != Access::read) use.ledger->failure = task.failure;
  }
  task.failure = nullptr;
  const Task* heir = nullptr;
  for (Task* follower : task.followers) {
    if (--follower->unfinished_leaders != 0) continue;
    // A small follower goes next, so that a chain stays on the core that has its values.
    const bool is_small = follower->lane == Lane::single;
    make_ready(*follower, is_small ? --lowest_rank_ : static_cast<int64_t>(follower->number));
    heir = follower;
  }
  for (const Task::Use& use : task.uses) {
    Ledger& ledger = *use.ledger;
    if (--ledger.uses == 0 && ledger.is_abandoned && heir != nullptr) bequeath(ledger, *heir);
    close_if_unused(ledger);
  }
  tasks_.give_back(task);
}

void TaskGraph::find_leaders(const TensorImpl& tensor, Access access,
                             std::vector<Ticket>& tickets) {
  for_each_ledger(tensor, [&](const Ledger& ledger) { add_leaders(ledger, access, tickets); });
}

std::vector<Ticket> TaskGraph::pending(const void* issuer) {
  std::vector<Ticket> tickets;
  if (size() == 0) return tickets;
  for (Task& task : tasks_.all()) {
    if (task.number != 0 && (issuer == nullptr || task.issuer == issuer)) {
      tickets.push_back(task.ticket());
    }
  }
  std::sort(tickets.begin(), tickets.end(),
            [](const Ticket& a, const Ticket& b) { return a.number < b.number; });
  return tickets;
}

void TaskGraph::hasten(std::vector<Ticket> tickets) {
  if (tickets.empty()) return;
  while (!tickets.empty()) {
    const Ticket ticket = tickets.back();
    tickets.pop_back();
    if (!ticket.is_pending() || std::exchange(ticket.task->is_urgent, true)) continue;
    tickets.insert(tickets.end(), ticket.task->leaders.begin(), ticket.task->leaders.end());
  }
  for (std::vector<Task*>& heap : ready_) std::make_heap(heap.begin(), heap.end(), runs_later);
}

std::shared_ptr<Failure> TaskGraph::remember(std::exception_ptr error, uint64_t origin) {
  auto failure = std::make_shared<Failure>(Failure{std::move(error), origin});
  std::erase_if(unreported_, [](const auto& each) { return each->is_reported; });
  if (unreported_.size() < most_unreported) unreported_.push_back(failure);
  return failure;
}

void TaskGraph::check(const TensorImpl& tensor) {
  for_each_ledger(tensor, [](const Ledger& ledger) {
    if (!ledger.failure) return;
    ledger.failure->is_reported = true;
    std::rethrow_exception(ledger.failure->error);
  });
}

void TaskGraph::clear_failure(Storage& storage) {
  Ledger* ledger = storage.ledger();
  if (ledger == nullptr) return;
  ledger->failure = nullptr;
  close_if_unused(*ledger);
}

void TaskGraph::throw_unreported() {
  std::shared_ptr<Failure> first;
  for (const std::shared_ptr<Failure>& failure : std::exchange(unreported_, {})) {
    if (!failure->is_reported && (!first || failure->origin < first->origin)) first = failure;
  }
  if (first) std::rethrow_exception(first->error);
}

}  // namespace spool::detail::engine
