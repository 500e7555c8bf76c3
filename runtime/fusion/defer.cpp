// Which launches are deferred or fused.

#include <spool/backends/math/formula_traits.h>
#include <spool/runtime/async/engine.h>
#include <spool/runtime/fusion/execute.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/errors/origin.h>
#include <spool/tensor/make.h>
#include <spool/tensor/platform.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace spool::detail::fusion {

constinit int64_t fewest_elements = INT64_MAX;

namespace {

int64_t choose_fewest_elements() {
  const char* setting = std::getenv("SPOOL_FUSION");
  const std::string_view choice = setting != nullptr ? setting : "";
  // Below the default, the operands stay in the cache and planning costs more than it saves.
  return choice == "0" ? INT64_MAX : choice == "always" ? 2 : 1 << 16;
}

[[maybe_unused]] const int64_t chosen = fewest_elements = choose_fewest_elements();

const TensorImpl& impl_behind(const View& view) { return static_cast<const TensorImpl&>(view); }
Storage& storage_of(const View& view) { return *impl_behind(view).storage; }

bool thread_may_fuse() { return !records_lines() && !engine::is_in_scope(); }

/// A pass bypasses the engine, which orders the work on borrowed memory too.
bool may_join_pass(const Storage& storage) {
  return !storage.is_borrowed() && !engine::is_in_use(storage);
}

/// Whether it may divide an integer by zero.
bool can_fail(const kernel::Map& map, bool has_second_input) {
  return !is_floating_point(map.compute) && formula::traits_of(map.formula).divides &&
         (has_second_input || map.constants[1].to<int64_t>() == 0);
}

template <class Test>
bool any_input(const Operands& operands, const Test& test) {
  for (size_t k = 0; k < operands.input_count; ++k) {
    if (operands.has_in(k) && test(operands.in(k))) return true;
  }
  return false;
}

bool is_pending(const View& view) { return storage_of(view).has(Storage::pending); }

Use use_of(Graph& graph, const Shape& space, const View& view) {
  return {
      .source = &graph.node_of(storage_of(view), view.device),
      .mapping = mapping_over(space, view.shape, view.strides, storage_offset(impl_behind(view))),
      .dtype = view.dtype,
      .is_scalar = view.numel == 1};
}

/// Null if an operand is unset.
std::unique_ptr<Op> make_op(Graph& graph, const kernel::Map& map, const Operands& operands) {
  const View& out = operands.out();
  auto op = std::make_unique<Op>();
  op->name = operands.op;
  op->map = map;
  op->shape = out.shape;
  op->result = mapping_over(out.shape, out.shape, out.strides, 0);
  op->dtype = out.dtype;
  for (size_t k = 0; k < operands.input_count; ++k) {
    if (!operands.has_in(k)) continue;
    op->inputs[k] = use_of(graph, out.shape, operands.in(k));
    const Node& source = *op->inputs[k].source;
    if (!source.unset_message.empty()) return nullptr;
    if (source.op) op->depth = std::max(op->depth, source.op->depth + 1);
  }
  return op;
}

bool fills_storage(const View& view) {
  Storage& storage = storage_of(view);
  return view.numel * element_size(view.dtype) == storage.size() &&
         storage.as_allocated() != nullptr && is_dense(view);
}

/// Whether a pass through `use` would compute an element of its pending source more than once.
bool repeats_elements(const Op& op, const Use& use) {
  const Node& source = *use.source;
  const auto is_other_view = [&](const Use& other) {
    return other.source == &source && other.mapping != use.mapping;
  };
  return std::ranges::any_of(op.inputs, is_other_view) ||
         (!source.readers.empty() && is_other_view(*source.readers.back())) ||
         (use.mapping != source.op->result && overlaps_itself(op.shape, use.mapping.strides));
}

/// A pending input that no one pass could compute together with `op` and all that is joined to it.
/// Storing it now, in the program's order, takes the memory that the op alone would have. Later,
/// many such values would have to be stored at once.
Node* input_to_store(Graph& graph, const Op& op) {
  Node* deepest = nullptr;
  for (const Use& use : op.inputs) {
    if (use.source == nullptr || !use.source->op) continue;
    if (repeats_elements(op, use)) return use.source;
    if (deepest == nullptr || use.source->op->depth > deepest->op->depth) deepest = use.source;
  }
  return graph.count_joined(op) >= size_t{kernel::Fused::max_steps} ? deepest : nullptr;
}

bool try_defer(const kernel::Map& map, const Operands& operands) {
  const View& out = operands.out();
  Storage& target = storage_of(out);
  for (;; release_extra_memory()) {
    Graph graph;
    const auto is_exposed = [](const View& view) { return storage_of(view).is_exposed(); };
    if (is_exposed(out) || any_input(operands, is_exposed)) return false;
    Node& node = graph.node_of(target, out.device);
    if (node.is_busy || !node.watchers.empty() || !node.unset_message.empty()) return false;
    std::unique_ptr<Op> op = make_op(graph, map, operands);
    if (!op) return false;
    if (Node* input = input_to_store(graph, *op)) {
      advance(graph, *input);
      continue;
    }
    op->label = take_label(operands.op);
    graph.set_op(node, std::move(op));
    break;
  }
  target.bump_version(called_op_or(operands.op));
  return true;
}

bool try_run_at_once(const kernel::Map& map, const Operands& operands) {
  const View& out = operands.out();
  const auto overlaps = [&](const View& in) {
    return &storage_of(in) == &storage_of(out) &&
           (in.data != out.data || in.dtype != out.dtype || !same_layout(in, out));
  };
  if (any_input(operands, overlaps)) return false;
  prepare_to_write(operands.op, storage_of(out), false);
  const View target = located(impl_behind(out));
  const ProfileLabel label = take_label(operands.op);
  for (bool is_done = false; !is_done;) {
    Graph graph;
    const std::unique_ptr<Op> op = make_op(graph, map, operands);
    if (!op) return false;
    op->label = label;
    Pass pass(*op);
    is_done = try_run_into(graph, pass, target);
  }
  storage_of(out).bump_version(called_op_or(operands.op));
  release_extra_memory();
  return true;
}

bool try_fuse_map(const kernel::Map& map, const Operands& operands) {
  const View& out = operands.out();
  Storage& target = storage_of(out);
  const bool continues_chain = any_input(operands, is_pending);
  if (fills_storage(out)) {
    const bool is_new = !target.has(Storage::pending) && !target.as_allocated()->has_block();
    const bool is_in_place =
        any_input(operands, [&](const View& in) { return &storage_of(in) == &target; });
    if ((continues_chain || is_new || is_in_place) && try_defer(map, operands)) return true;
    // It may be unset, which only a plain launch undoes.
    if (is_pending(out)) return false;
  }
  return continues_chain && try_run_at_once(map, operands);
}

bool try_fuse_reduction(const kernel::Reduce& reduce, const Operands& operands) {
  const View& in = operands.in();
  Storage& target = storage_of(operands.out());
  if (!is_pending(in) || !is_dense(in) || !target.is_plain()) return false;
  View values = in;
  values.data = nullptr;
  for (bool is_done = false; !is_done;) {
    Graph graph;
    const Use use = use_of(graph, in.shape, in);
    if (!use.source->op) return false;
    Pass pass(in.shape, use, impl_behind(in).owners() > 1);
    is_done = try_reduce_into(graph, pass, operands.op, reduce, values, operands.out());
  }
  target.bump_version(called_op_or(operands.op));
  release_extra_memory();
  return true;
}

}  // namespace

bool would_defer(const kernel::Map* map, TensorList inputs, int64_t numel, DType dtype) {
  if (numel < fewest_elements || !thread_may_fuse()) return false;
  // A pass computes only real numbers.
  if (is_complex(dtype) || is_complex(map != nullptr ? map->compute : inputs[0].dtype()))
    return false;
  // So that the op itself says that there is no memory for its result.
  static const int64_t memory = platform::physical_memory();
  if (numel > memory / element_size(dtype)) return false;
  for (const Tensor& input : inputs) {
    if (!input.defined()) continue;
    const Storage& storage = *impl_of(input).storage;
    if (storage.is_exposed() || !may_join_pass(storage)) return false;
  }
  if (map != nullptr) return !can_fail(*map, inputs.size() > 1 && inputs[1].defined());
  // A plain copy is seldom part of a chain, and is often taken because its source will change.
  return inputs[0].dtype() != dtype || is_pending(impl_of(inputs[0]));
}

bool try_fuse(const Family& family, const void* kernel, const Operands& operands) {
  const bool is_map = &family == &family_of<kernel::Map>;
  const bool is_copy = &family == &family_of<kernel::Copy> && operands.has_in(0);
  const bool is_reduction = &family == &family_of<kernel::Reduce>;
  if (!(is_map || is_copy || is_reduction) || operands.largest() < fewest_elements ||
      !thread_may_fuse() || is_complex(operands.out().dtype)) {
    return false;
  }
  const auto stays_out = [](const View& view) { return !may_join_pass(storage_of(view)); };
  if (stays_out(operands.out()) || any_input(operands, stays_out)) return false;
  if (is_reduction)
    return try_fuse_reduction(*static_cast<const kernel::Reduce*>(kernel), operands);
  if (is_copy) return try_fuse_map({kernel::FusedStep::cast}, operands);
  const auto& map = *static_cast<const kernel::Map*>(kernel);
  return !can_fail(map, operands.has_in(1)) && try_fuse_map(map, operands);
}

}  // namespace spool::detail::fusion
