#pragma once

// The pending ops, and the storages that they read and write: see Note [Fusion]. One lock guards
// all of it. A pass runs without the lock, and marks its nodes as busy so that nothing changes
// them.

#include <spool/runtime/fusion/fusion.h>
#include <spool/runtime/fusion/mapping.h>
#include <spool/runtime/profiler/collector.h>

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace spool::detail::fusion {

struct Node;

/// An op's read of a storage.
struct Use {
  /// Null for a constant.
  Node* source = nullptr;
  Node* reader = nullptr;
  /// Among the source's readers.
  size_t position = 0;
  Mapping mapping;
  DType dtype = float32;
  /// The op was given one element, which kernels treat as a constant.
  bool is_scalar = false;
};

/// An elementwise op that has not run.
struct Op {
  const char* name = nullptr;
  ProfileLabel label;
  /// Its formula may be `FusedStep::cast`.
  kernel::Map map;
  Shape shape;
  Mapping result;
  DType dtype = float32;
  Use inputs[kernel::Map::max_arity];
  /// The most pending ops on a path that ends with this one, when it was made.
  int depth = 1;
  /// How many passes have computed its values without storing them.
  int runs = 0;
};

/// The graph's view of one storage.
struct Node final : Annotation {
  bool defer_release(Storage& storage) noexcept override;
  bool keeps_values() const noexcept override { return true; }

  /// Whether it has memory that another storage could take.
  bool has_block() const { return allocated != nullptr && allocated->has_block(); }

  Storage* storage = nullptr;
  AllocatedStorage* allocated = nullptr;
  Device device;
  /// Null unless the storage is pending.
  std::unique_ptr<Op> op;
  /// After a write in place to a storage that is not lazy, the node that holds its old values, in
  /// the block where the new ones must go.
  Use home;
  std::vector<Use*> readers;
  std::unordered_map<const DeferredRead*, std::weak_ptr<DeferredRead>> watchers;
  /// Unless it is empty, the storage has no values, and this says why.
  std::string unset_message;
  /// No tensor is left, and the storage is freed with its last reader.
  bool is_unowned = false;
  bool is_busy = false;
  bool is_released = false;

  // Its share of the graph's totals, as `Graph::update` last found it.
  int64_t extra_bytes = 0;
  size_t position = SIZE_MAX;
  /// The last search that found it.
  uint64_t search = 0;
};

/// Holds the lock, and is the only way to change the graph.
class Graph {
 public:
  Graph();
  ~Graph() { unlock(); }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Node& node_of(Storage& storage, Device device);
  /// The nodes that are pending or are read. One that leaves is replaced by the last.
  const std::vector<Node*>& nodes() const;
  /// How many pending ops are joined to the inputs of `op`, by reading or being read.
  size_t count_joined(const Op& op);
  /// On this kind of device, the memory that only pending ops keep alive, less what they save.
  int64_t extra_bytes_on(Device device) const;

  /// Makes `op` the next values of `node`, which is not busy. Its readers keep the old ones.
  void set_op(Node& node, std::unique_ptr<Op> op);
  /// Has the readers of `node` read `values` instead, which no tensor refers to. It updates
  /// neither node.
  Node& move_readers(Node& node, Ref<Storage> values);
  /// Forgets the op of a node that now has its values.
  void drop_op(Node& node);
  void drop_home(Node& node);
  /// Call it after any other change to a node. It frees one that nothing needs.
  void update(Node& node);

  /// Unlocks until some pass has finished. Any node may be gone by then.
  void wait();
  /// Calls `work` without the lock, and with `nodes` busy. They are not updated.
  template <class Work>
  void run_unlocked(const std::vector<Node*>& nodes, const Work& work) {
    begin_work(nodes);
    try {
      work();
    } catch (...) {
      end_work(nodes);
      for (Node* node : nodes) update(*node);
      throw;
    }
    end_work(nodes);
  }

 private:
  void unlock();
  void begin_work(const std::vector<Node*>& nodes);
  void end_work(const std::vector<Node*>& nodes);
  void move_values_out(Node& node);

  std::unique_lock<std::mutex> lock_;
  /// Freeing a storage may take the engine's lock and this one, so it waits for the unlock.
  std::vector<Storage*> released_;
};

}  // namespace spool::detail::fusion
