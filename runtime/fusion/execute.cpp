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

/// Copies a node's old values to another block, since something reads them later or out of step.
void vacate_home(Graph& graph, Node& node) {
  Node& old = *node.home.source;
  if (std::ranges::any_of(old.readers, [](const Use* use) { return use->reader->is_busy; })) {
    return graph.wait();
  }
  const int64_t size = old.storage->size();
  const Ref<Storage> spare = Storage::from(old.allocated->allocator(), size);
  const View source = view_of(old, size, {1}, uint8);
  View target = source;
  target.data = spare->data();
  const View* const views[] = {&target, &source};
  const kernel::Copy copy;
  ProfileLabel label = node.op->label;
  label.begins_call = false;
  const char* op = node.op->name;
  graph.run_unlocked({&node, &old}, [&] {
    run_profiled(label, op, source.device, family_of<kernel::Copy>, &copy,
                 {op, views, 1, views + 1, 1});
  });
  node.allocated->take_block(*old.allocated);
  old.allocated->take_block(*spare->as_allocated());
  graph.drop_home(node);
  graph.update(node);
}

void remove(Graph& graph, Obstacle obstacle) {
  while (obstacle.kind == Obstacle::Kind::uncomputed) {
    Pass pass(*obstacle.node, false);
    if (pass.obstacle.kind == Obstacle::Kind::none) return store_values(graph, pass);
    obstacle = pass.obstacle;
  }
  if (obstacle.kind == Obstacle::Kind::busy) return graph.wait();
  vacate_home(graph, *obstacle.node);
}

}  // namespace

void advance(Graph& graph, Node& node) {
  Pass pass(node, true);
  if (pass.obstacle.kind != Obstacle::Kind::none) return remove(graph, pass.obstacle);
  store_values(graph, pass);
}

void advance_reader(Graph& graph, Node& node) {
  Node* reader = node.readers.back()->reader;
  while (reader->is_unowned && !reader->readers.empty()) {
    Node* next = reader->readers.back()->reader;
    const bool is_larger = next->storage->size() / element_size(next->op->dtype) >
                           reader->storage->size() / element_size(reader->op->dtype);
    if (is_larger) break;
    reader = next;
  }
  advance(graph, *reader);
}

bool try_run_into(Graph& graph, Pass& pass, const View& target) {
  if (pass.obstacle.kind != Obstacle::Kind::none) {
    remove(graph, pass.obstacle);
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
    remove(graph, pass.obstacle);
    return false;
  }
  Launch(pass).reduce(graph, op, {{pass.steps}, &values, reduce}, target);
  return true;
}

}  // namespace spool::detail::fusion
