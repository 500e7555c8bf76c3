#include <spool/runtime/fusion/execute.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/make.h>

#include <algorithm>
#include <string_view>

namespace spool::detail::fusion {
namespace {

using kernel::FusedStep;

View view_of(const Node& node, const Shape& shape, const Mapping& mapping, DType dtype) {
  View view = {node.storage->data() + mapping.offset * element_size(dtype),
               shape,
               shape.empty() ? shape : mapping.strides,
               0,
               node.device,
               dtype};
  finish_layout(view);
  return view;
}

/// The row of the profile for a pass, which ends with the reduction `closing_op` if that is given.
ProfileLabel label_of(const Pass& pass, const char* closing_op) {
  if (!is_profiling()) return {};
  const ProfileLabel last =
      closing_op != nullptr ? take_label(closing_op) : pass.values.back().op->label;
  if (closing_op == nullptr && pass.values.size() == 1 && last.op != nullptr) return last;
  std::vector<std::string_view> names;
  const auto add = [&](std::string_view name) {
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  };
  for (const Pass::Value& value : pass.values) {
    add(value.op->label.op != nullptr ? value.op->label.op : value.op->name);
  }
  if (closing_op != nullptr && last.op != nullptr) add(last.op);
  return {joined_name(names), last.backward, true, profile_clock()};
}

/// A pass with the addresses of its operands, which are read while the graph is locked.
class Launch {
 public:
  explicit Launch(Pass& pass) : pass_(pass) {
    views_.reserve(kernel::Fused::max_operands + 1);
    for (const Pass::Input& input : pass.inputs) {
      views_.push_back(
          view_of(*input.node, input.is_scalar ? Shape() : pass.space, input.mapping, input.dtype));
    }
  }

  /// Adds an output, for the values of a step.
  void store(size_t step, const View& view) {
    pass_.steps[step].output = static_cast<int8_t>(views_.size() - pass_.inputs.size());
    views_.push_back(view);
  }

  /// One op alone has kernels of its own.
  void run(Graph& graph) {
    if (pass_.steps.size() > 1) return run(graph, kernel::Fused{pass_.steps}, nullptr);
    if (pass_.steps[0].map.formula == FusedStep::cast) return run(graph, kernel::Copy{}, nullptr);
    run(graph, pass_.steps[0].map, nullptr);
  }

  void reduce(Graph& graph, const char* op, const kernel::FusedReduce& kernel, const View& target) {
    views_.push_back(target);
    run(graph, kernel, op);
  }

 private:
  template <class Kernel>
  void run(Graph& graph, const Kernel& kernel, const char* closing_op) {
    run_erased(graph, family_of<Kernel>, &kernel, closing_op);
  }

  void run_erased(Graph& graph, const Family& family, const void* kernel, const char* closing_op) {
    const View* views[kernel::Fused::max_operands + 1];
    for (size_t i = 0; i < views_.size(); ++i) views[i] = &views_[i];
    const size_t input_count = pass_.inputs.size();
    const char* op = closing_op != nullptr ? closing_op : pass_.values.back().op->name;
    Operands operands = {op, views + input_count, views_.size() - input_count, views, input_count};
    const View* arguments[kernel::Map::max_arity] = {};
    if (pass_.steps.size() == 1 && closing_op == nullptr) {
      for (int k = 0; k < kernel::Map::max_arity; ++k) {
        const FusedStep::Source& source = pass_.steps[0].sources[k];
        if (source.kind == FusedStep::Source::Kind::input) arguments[k] = views[source.index];
      }
      operands.inputs = arguments;
      operands.input_count = std::size(arguments);
    }

    std::vector<Node*> nodes;
    for (const Pass::Value& value : pass_.values) {
      if (value.node != nullptr) nodes.push_back(value.node);
    }
    graph.run_unlocked(nodes, [&] {
      run_profiled(label_of(pass_, closing_op), op, operands.out().device, family, kernel,
                   operands);
    });

    for (const Pass::Value& value : pass_.values) {
      if (value.donor != nullptr) value.node->allocated->take_block(*value.donor->allocated);
    }
    // The last first, since dropping an op may drop those that only it needed.
    for (auto value = pass_.values.rbegin(); value != pass_.values.rend(); ++value) {
      Node* node = value->node;
      if (node == nullptr || node->is_released) continue;
      ++node->op->runs;
      if (value->is_stored) graph.drop_op(*node);
      graph.update(*node);
    }
  }

  Pass& pass_;
  /// The inputs, and then the outputs.
  std::vector<View> views_;
};

void store_values(Graph& graph, Pass& pass) {
  Launch launch(pass);
  for (size_t i = 0; i < pass.values.size(); ++i) {
    const Pass::Value& value = pass.values[i];
    if (!value.is_stored) continue;
    const Node& memory = value.donor != nullptr ? *value.donor : *value.node;
    if (!memory.has_block()) {
      value.node->allocated->allocate_block();
      graph.update(*value.node);
    }
    launch.store(i, view_of(memory, pass.space, value.mapping, value.op->dtype));
  }
  launch.run(graph);
}

bool has_busy_reader(const Node& node) {
  return std::ranges::any_of(node.readers, [](const Use* use) { return use->reader->is_busy; });
}

/// The bytes of `node` in a new storage. The `busy` nodes include it.
Ref<Storage> copy_of(Graph& graph, const Node& node, const std::vector<Node*>& busy, const char* op,
                     ProfileLabel label) {
  const int64_t size = node.storage->size();
  Ref<Storage> copy = Storage::from(backend_for(node.device).allocator(), size);
  const View source = view_of(node, size, {1}, uint8);
  View target = source;
  target.data = copy->data();
  const View* const views[] = {&target, &source};
  const kernel::Copy kernel;
  label.begins_call = false;
  graph.run_unlocked(busy, [&] {
    run_profiled(label, op, source.device, family_of<kernel::Copy>, &kernel,
                 {op, views, 1, views + 1, 1});
  });
  return copy;
}

int64_t count_of(const Node& node) { return node.storage->size() / element_size(node.op->dtype); }

/// The result that a pending op is part of, or the last step to it before a broadcast.
Node& result_of(Node& node) {
  Node* result = &node;
  while (result->is_unowned && !result->readers.empty()) {
    Node* next = result->readers.back()->reader;
    if (count_of(*next) > count_of(*result)) break;
    result = next;
  }
  return *result;
}

/// Something reads a node's old values later or out of step. This computes it if that takes no more
/// memory than a copy of them, and otherwise copies them to another block.
void vacate_home(Graph& graph, Node& node, Node* reader) {
  Node& old = *node.home.source;
  if (old.is_busy || has_busy_reader(old)) return graph.wait();
  if (reader != nullptr && result_of(*reader).storage->size() <= old.storage->size()) {
    Pass pass(result_of(*reader), false);
    if (pass.obstacle.kind == Obstacle::Kind::none) return store_values(graph, pass);
  }
  const Ref<Storage> spare = copy_of(graph, old, {&node, &old}, node.op->name, node.op->label);
  node.allocated->take_block(*old.allocated);
  old.allocated->take_block(*spare->as_allocated());
  graph.drop_home(node);
  graph.update(node);
}

/// Runs a pass that stores values, or works on its obstacle. Memory that would have to be freed
/// right after it is freed before it instead, if it `frees_first`.
void work_on(Graph& graph, Pass pass, bool frees_first) {
  using enum Obstacle::Kind;
  while (pass.obstacle.kind == uncomputed) pass = Pass(*pass.obstacle.node, false);
  if (pass.obstacle.kind == busy) return graph.wait();
  if (pass.obstacle.kind == occupied) {
    return vacate_home(graph, *pass.obstacle.node, pass.obstacle.reader);
  }
  const Device device = pass.values.back().node->device;
  if (frees_first && pass.growth > 0 && graph.extra_bytes_on(device) + pass.growth > 0) {
    Node* held = find_held(
        graph, [&](const Node& node) { return node.device == device && !pass.touches(node); });
    if (held != nullptr) return advance_reader(graph, *held);
  }
  store_values(graph, pass);
}

}  // namespace

void advance(Graph& graph, Node& node) { work_on(graph, Pass(node, true), true); }

void advance_reader(Graph& graph, Node& node) {
  work_on(graph, Pass(result_of(*node.readers.back()->reader), true), false);
}

void advance_reader_or_copy(Graph& graph, Node& node) {
  const Node& reader = *node.readers.back()->reader;
  // Such a reader is a broadcast, which is often dropped without ever being stored.
  if (reader.storage->size() < 8 * node.storage->size()) return advance_reader(graph, node);
  if (node.is_busy || has_busy_reader(node)) return graph.wait();
  graph.update(graph.move_readers(node, copy_of(graph, node, {&node}, reader.op->name, {})));
  graph.update(node);
}

bool try_run_into(Graph& graph, Pass& pass, const View& target) {
  if (pass.obstacle.kind != Obstacle::Kind::none) {
    work_on(graph, pass, true);
    return false;
  }
  Launch launch(pass);
  launch.store(pass.steps.size() - 1, target);
  launch.run(graph);
  return true;
}

bool try_reduce_into(Graph& graph, Pass& pass, const char* op, const kernel::Reduce& reduce,
                     const View& values, const View& target) {
  if (pass.obstacle.kind != Obstacle::Kind::none) {
    work_on(graph, pass, true);
    return false;
  }
  Launch(pass).reduce(graph, op, {{pass.steps}, &values, reduce}, target);
  return true;
}

}  // namespace spool::detail::fusion
