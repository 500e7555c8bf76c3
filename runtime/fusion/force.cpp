// When pending work has to run.

#include <spool/runtime/devices.h>
#include <spool/runtime/fusion/execute.h>
#include <spool/runtime/fusion/latest_read.h>
#include <spool/runtime/unset.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/tensor_impl.h>

#include <algorithm>
#include <utility>

namespace spool::detail {
namespace fusion {
namespace {

thread_local bool has_thread_ended = false;

/// A static destructor may use tensors after this is gone.
thread_local struct LatestRead {
  ~LatestRead() { has_thread_ended = true; }

  std::weak_ptr<DeferredRead> read;
} latest;

/// Runs one of the node's watchers. It may launch kernels, so the graph is unlocked first.
void run_watcher(std::optional<Graph>& graph, Node& node) {
  const std::shared_ptr<DeferredRead> read = node.watchers.begin()->second.lock();
  if (!read) {
    node.watchers.erase(node.watchers.begin());
    return graph->update(node);
  }
  graph.reset();
  read->run();
}

/// Works on a storage until it is not pending, and neither is any of its readers if those count.
void force(const char* op, Storage& storage, bool readers_too) {
  while (storage.has(readers_too ? Storage::pending | Storage::awaited : Storage::pending)) {
    std::optional<Graph> graph(std::in_place);
    Node& node = *storage.find_annotation<Node>();
    if (node.op) {
      advance(*graph, node);
    } else if (!node.unset_message.empty()) {
      fail("{}: {}", op, node.unset_message);
    } else if (readers_too && !node.watchers.empty()) {
      run_watcher(graph, node);
    } else if (readers_too && !node.readers.empty()) {
      advance_reader_or_copy(*graph, node);
    }
  }
  if (holds_extra_memory.load(std::memory_order_relaxed)) release_extra_memory();
}

/// Whether `force_all` computes it. A value that was computed, and that the tape will recompute, is
/// no work left undone.
bool is_undone(const Node& node) {
  return node.op && !node.is_unowned && (node.op->runs == 0 || !node.storage->was_saved());
}

bool has_work(const Node& node) {
  return (!node.watchers.empty() || is_undone(node)) && !is_lost_to_fork(node.device);
}

}  // namespace

void prepare_to_read(const char* op, Storage& storage) {
  if (storage.has(Storage::pending)) force(op, storage, false);
}

void prepare_to_write(const char* op, Storage& storage, bool replaces_all) {
  if (replaces_all && storage.has(Storage::pending)) {
    Graph graph;
    Node& node = *storage.find_annotation<Node>();
    node.unset_message.clear();
    graph.update(node);
  }
  if (storage.has(Storage::pending | Storage::awaited)) force(op, storage, true);
  if (storage.has(Storage::lazy) && !storage.as_allocated()->has_block()) {
    storage.as_allocated()->allocate_block();
  }
}

void finish_reads(Storage& storage) {
  // An op that is deferred after this lock sees that the storage is exposed.
  { const Graph graph; }
  force("data_ptr", storage, true);
}

// The newest node goes first. One that leaves the list is replaced by one that has been seen, so
// none is missed.
void force_all() {
  for (size_t end = SIZE_MAX;;) {
    std::optional<Graph> graph(std::in_place);
    const std::vector<Node*>& nodes = graph->nodes();
    end = std::min(end, nodes.size());
    while (end > 0 && !has_work(*nodes[end - 1])) --end;
    if (end == 0) return;
    Node& node = *nodes[end - 1];
    node.watchers.empty() ? advance(*graph, node) : run_watcher(graph, node);
  }
}

void release_extra_memory() {
  run_latest_read();
  while (holds_extra_memory.load(std::memory_order_relaxed)) {
    Graph graph;
    Node* held = find_held(graph, [&](const Node& node) {
      return graph.extra_bytes_on(node.device) > 0 && !is_lost_to_fork(node.device);
    });
    if (held == nullptr) return;
    advance_reader(graph, *held);
  }
}

void set_latest_read(const std::shared_ptr<DeferredRead>& read) {
  run_latest_read();
  if (!has_thread_ended) latest.read = read;
}

void run_latest_read() {
  if (has_thread_ended) return;
  if (const auto read = std::exchange(latest.read, {}).lock()) read->run();
}

bool watch(const std::shared_ptr<DeferredRead>& read, TensorList tensors) {
  Graph graph;
  for (const Tensor& x : tensors) {
    if (known_impl(x).storage->is_exposed()) return false;
  }
  for (const Tensor& x : tensors) {
    Node& node = graph.node_of(*known_impl(x).storage, known_impl(x).device);
    node.watchers.emplace(read.get(), read);
    graph.update(node);
  }
  return true;
}

void unwatch(const DeferredRead& read, TensorList tensors) {
  Graph graph;
  for (const Tensor& x : tensors) {
    Node* node = known_impl(x).storage->find_annotation<Node>();
    if (node != nullptr && node->watchers.erase(&read) != 0) graph.update(*node);
  }
}

}  // namespace fusion

void mark_unset(const Tensor& x, std::string message) {
  if (x.numel() == 0) return;
  Storage& storage = *impl_of(x).storage;
  fusion::prepare_to_write("mark_unset", storage, true);
  fusion::Graph graph;
  fusion::Node& node = graph.node_of(storage, known_impl(x).device);
  node.unset_message = std::move(message);
  graph.update(node);
}

bool is_unset(const Tensor& x) {
  const Storage& storage = *impl_of(x).storage;
  if (!storage.has(Storage::pending)) return false;
  const fusion::Graph graph;
  return !storage.find_annotation<fusion::Node>()->unset_message.empty();
}

}  // namespace spool::detail
