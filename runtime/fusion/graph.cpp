#include <pthread.h>
#include <spool/runtime/fusion/graph.h>

#include <condition_variable>
#include <utility>

namespace spool::detail::fusion {
namespace {

struct State {
  // A child gets the graph with no pass half done. These handlers are registered after those of
  // the allocators, and so run before them.
  State() {
    pthread_atfork(
        [] {
          std::unique_lock lock(get().mutex);
          get().changed.wait(lock, [] { return get().running == 0; });
          lock.release();
        },
        [] { get().mutex.unlock(); },
        [] {
          // The parent's waiters will never wake here.
          std::construct_at(&get().changed);
          get().mutex.unlock();
        });
  }

  /// Never destroyed, since a tensor in a static variable may outlive anything else.
  static State& get() {
    static auto* const state = new State;
    return *state;
  }

  int64_t& extra_bytes_on(Device device) { return extra_bytes[device.is_cpu() ? 0 : 1]; }

  std::mutex mutex;
  std::condition_variable changed;
  int running = 0;
  std::vector<Node*> nodes;
  uint64_t searches = 0;
  /// On the CPU, and on the GPUs.
  int64_t extra_bytes[2] = {};
};

template <class T>
void add_to(std::vector<T*>& list, T& item) {
  list.push_back(&item);
  item.position = list.size() - 1;
}

template <class T>
void remove_from(std::vector<T*>& list, T& item) {
  list[item.position] = list.back();
  list.back()->position = item.position;
  list.pop_back();
  item.position = SIZE_MAX;
}

void set_reader(Node& node) {
  for (Use& use : node.op->inputs) use.reader = &node;
}

}  // namespace

constinit std::atomic<bool> holds_extra_memory{false};

bool Node::defer_release(Storage& /*storage*/) noexcept {
  if (is_released) return false;
  Graph graph;
  is_unowned = true;
  graph.update(*this);
  return true;
}

Graph::Graph() : lock_(State::get().mutex) {}

void Graph::unlock() {
  lock_.unlock();
  for (Storage* storage : std::exchange(released_, {})) storage->destroy();
}

Node& Graph::node_of(Storage& storage, Device device) {
  Node& node = storage.annotation<Node>();
  node.storage = &storage;
  node.allocated = storage.as_allocated();
  node.device = device;
  return node;
}

const std::vector<Node*>& Graph::nodes() const { return State::get().nodes; }

size_t Graph::count_joined(const Op& op) {
  const uint64_t search = ++State::get().searches;
  size_t count = 0;
  const auto visit = [&](const auto& self, Node* node) -> void {
    if (node == nullptr || !node->op || std::exchange(node->search, search) == search) return;
    ++count;
    for (const Use& use : node->op->inputs) self(self, use.source);
    for (const Use* use : node->readers) self(self, use->reader);
  };
  for (const Use& use : op.inputs) visit(visit, use.source);
  return count;
}

int64_t Graph::extra_bytes_on(Device device) const { return State::get().extra_bytes_on(device); }

void Graph::set_op(Node& node, std::unique_ptr<Op> op) {
  for (Use& use : op->inputs) {
    if (use.source == nullptr) continue;
    use.reader = &node;
    add_to(use.source->readers, use);
    update(*use.source);
  }
  if (node.op || !node.readers.empty()) move_values_out(node);
  node.op = std::move(op);
  update(node);
}

Node& Graph::move_readers(Node& node, Ref<Storage> values) {
  Node& old = node_of(*values, node.device);
  values.forget();
  old.is_unowned = true;
  old.readers.swap(node.readers);
  for (Use* use : old.readers) use->source = &old;
  return old;
}

// The old values get a storage of their own.
void Graph::move_values_out(Node& node) {
  Node& old =
      move_readers(node, Storage::make_lazy(node.allocated->allocator(), node.storage->size()));
  if (node.op) {
    old.op = std::move(node.op);
    set_reader(old);
  } else {
    old.allocated->take_block(*node.allocated);
    if (!node.storage->has(Storage::lazy)) {
      node.home.source = &old;
      node.home.reader = &node;
      add_to(old.readers, node.home);
    }
  }
  update(old);
}

void Graph::drop_home(Node& node) {
  Node* source = std::exchange(node.home.source, nullptr);
  if (source == nullptr) return;
  remove_from(source->readers, node.home);
  update(*source);
}

void Graph::drop_op(Node& node) {
  const std::unique_ptr<Op> op = std::move(node.op);
  for (Use& use : op->inputs) {
    if (use.source == nullptr) continue;
    remove_from(use.source->readers, use);
    update(*use.source);
  }
  drop_home(node);
}

void Graph::update(Node& node) {
  if (node.is_released) return;
  State& state = State::get();
  if (node.is_unowned && node.readers.empty() && !node.is_busy) {
    node.is_released = true;
    if (node.op) drop_op(node);
    released_.push_back(node.storage);
  }

  const bool is_read = !node.readers.empty() || !node.watchers.empty();
  const bool is_listed = node.op || is_read;
  if (is_listed && node.position == SIZE_MAX) add_to(state.nodes, node);
  if (!is_listed && node.position != SIZE_MAX) remove_from(state.nodes, node);

  const bool is_held = is_listed && node.is_unowned && node.has_block();
  const bool is_saved = node.op && !node.is_unowned && !node.has_block();
  const int64_t extra = (int{is_held} - int{is_saved}) * node.storage->size();
  state.extra_bytes_on(node.device) += extra - std::exchange(node.extra_bytes, extra);
  holds_extra_memory.store(state.extra_bytes[0] > 0 || state.extra_bytes[1] > 0,
                           std::memory_order_relaxed);
  node.storage->set_flags(node.op || !node.unset_message.empty(), is_read);
}

void Graph::wait() { State::get().changed.wait(lock_); }

void Graph::begin_work(const std::vector<Node*>& nodes) {
  for (Node* node : nodes) node->is_busy = true;
  ++State::get().running;
  unlock();
}

void Graph::end_work(const std::vector<Node*>& nodes) {
  lock_.lock();
  for (Node* node : nodes) node->is_busy = false;
  --State::get().running;
  State::get().changed.notify_all();
}

}  // namespace spool::detail::fusion
