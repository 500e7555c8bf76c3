#include <spool/backends/math/formula_traits.h>
#include <spool/runtime/async/engine.h>
#include <spool/runtime/fusion/pass.h>
#include <spool/tensor/layout.h>

#include <algorithm>
#include <bitset>
#include <functional>
#include <numeric>

namespace spool::detail::fusion {
namespace {

using kernel::FusedStep;
using enum Obstacle::Kind;

constexpr size_t max_steps = kernel::Fused::max_steps;
constexpr size_t max_operands = kernel::Fused::max_operands;
/// This leaves room for some outputs.
constexpr size_t max_inputs = max_operands - 4;
/// With so many outputs a pass takes no more relatives, since each is a stream of writes.
constexpr size_t enough_outputs = 10;

int depth_of(const Use& use) {
  return use.source != nullptr && use.source->op ? use.source->op->depth : 0;
}

int64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// The bytes that a mapping reaches.
int64_t bytes_of(const Shape& space, const Mapping& mapping, DType dtype) {
  int64_t bytes = element_size(dtype);
  for (int64_t axis = 0; axis < space.size(); ++axis) {
    if (mapping.strides[axis] != 0) bytes *= space[axis];
  }
  return bytes;
}

/// What it would take to compute a value again.
struct Recomputation {
  /// An addition is 1.
  int work = 0;
  /// The inputs and then the stored values that it would read.
  std::bitset<max_inputs + max_steps> reads;
};

int work_of(const FusedStep& step) {
  const int formula = step.map.formula;
  return formula == FusedStep::cast || formula::traits_of(formula).is_cheap ? 1 : 4;
}

/// For a value of `bytes` that outlives the pass, and would take `work` and a read of `bytes_read`.
bool is_worth_storing(const Node& node, int work, int64_t bytes, int64_t bytes_read,
                      bool may_be_temporary) {
  const bool is_cheap = work <= 3 && bytes_read <= 2 * bytes;
  const int runs = node.op->runs;
  // Such as the difference of two broadcast operands, which is computed sooner than it is loaded.
  if (2 * bytes_read <= bytes && work <= 8) return !is_cheap && runs >= 3;
  if (runs >= (is_cheap ? 3 : 1)) return true;
  if (node.is_unowned || node.storage->was_saved()) return !is_cheap;
  return !may_be_temporary;
}

}  // namespace

Pass::Pass(Node& root, bool with_relatives) : space(root.op->shape) {
  if (!add(root, root.op->result, root.op->dtype, false)) return;
  values.back().is_stored = true;
  if (with_relatives) add_relatives();
  choose_stored(true, nullptr);
  if (obstacle.kind == none) choose_donors();
  if (obstacle.kind == none) measure_growth();
}

Pass::Pass(const Op& op) : space(op.shape) {
  if (add_op(nullptr, op, op.result)) choose_stored(false, nullptr);
}

Pass::Pass(const Shape& space, const Use& use, bool is_shared) : space(space) {
  if (add(*use.source, use.mapping, use.dtype, false)) {
    choose_stored(false, is_shared ? use.source : nullptr);
  }
}

bool Pass::touches(const Node& node) const {
  return std::ranges::find(inputs, &node, &Input::node) != inputs.end() ||
         std::ranges::find(values, &node, &Value::donor) != values.end();
}

std::nullopt_t Pass::stop(Obstacle::Kind kind, Node* node) {
  obstacle = {kind, node};
  return std::nullopt;
}

const Pass::Value* Pass::find(const Node* node) const {
  const auto found = std::ranges::find(values, node, &Value::node);
  return found != values.end() ? &*found : nullptr;
}

std::optional<Pass::Source> Pass::add(Node& node, const Mapping& mapping, DType dtype,
                                      bool is_scalar) {
  if (node.is_busy) return stop(busy, &node);
  if (!node.op) {
    const auto found = std::ranges::find_if(inputs, [&](const Input& input) {
      return input.node == &node && input.mapping == mapping && input.dtype == dtype &&
             input.is_scalar == is_scalar;
    });
    const auto index = static_cast<uint8_t>(found - inputs.begin());
    if (found == inputs.end()) {
      // The deepest input of an op goes first, so the last value is a good place to cut.
      if (inputs.size() == max_inputs) return stop(uncomputed, values.back().node);
      inputs.push_back({&node, mapping, dtype, is_scalar});
    }
    return Source{Source::Kind::input, index};
  }
  // An element that is wanted at several positions would be computed at each.
  if (const Value* value = find(&node)) {
    if (value->mapping != mapping || dtype != node.op->dtype) return stop(uncomputed, &node);
    return Source{Source::Kind::step, static_cast<uint8_t>(value - values.data())};
  }
  const bool is_as_made = mapping == node.op->result && space == node.op->shape;
  if (dtype != node.op->dtype || (!is_as_made && overlaps_itself(space, mapping.strides))) {
    return stop(uncomputed, &node);
  }
  return add_op(&node, *node.op, mapping);
}

std::optional<Pass::Source> Pass::add_op(Node* node, const Op& op, const Mapping& mapping) {
  FusedStep step = {op.map, op.dtype};
  int order[] = {0, 1, 2, 3};
  std::ranges::sort(order, {}, [&](int k) { return std::pair(-depth_of(op.inputs[k]), k); });
  for (const int k : order) {
    const Use& use = op.inputs[k];
    if (use.source == nullptr) continue;
    const std::optional<Mapping> composed =
        compose(space, mapping, op.shape, op.result, use.mapping);
    if (!composed) return stop(uncomputed, node);
    const std::optional<Source> source = add(*use.source, *composed, use.dtype, use.is_scalar);
    if (!source) return source;
    step.sources[k] = *source;
  }
  if (values.size() == max_steps) return stop(uncomputed, values.back().node);
  values.push_back({node, &op, mapping});
  steps.push_back(step);
  return Source{Source::Kind::step, static_cast<uint8_t>(values.size() - 1)};
}

void Pass::add_relatives() {
  std::vector<Node*> reached;
  for (const Value& value : values) reached.push_back(value.node);
  const size_t own = reached.size();
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const Use* use : reached[i]->readers) {
      Node* reader = use->reader;
      if (reader->op->shape == space && std::ranges::find(reached, reader) == reached.end()) {
        reached.push_back(reader);
      }
    }
  }
  size_t outputs = 1;
  for (size_t i = own; i < reached.size() && outputs < enough_outputs; ++i) {
    Node& relative = *reached[i];
    if (relative.is_unowned || relative.storage->was_saved()) continue;
    const size_t input_count = inputs.size();
    const size_t value_count = values.size();
    const auto source = add(relative, relative.op->result, relative.op->dtype, false);
    if (source && inputs.size() + outputs < max_operands) {
      values[source->index].is_stored = true;
      ++outputs;
    } else {
      inputs.erase(inputs.begin() + static_cast<ptrdiff_t>(input_count), inputs.end());
      values.erase(values.begin() + static_cast<ptrdiff_t>(value_count), values.end());
      steps.resize(value_count);
      obstacle = {};
    }
  }
}

// Where the pass cannot store a value that is worth it, that value is an obstacle. In a pass that
// an op launches, a handle may be a temporary of the same expression, and so is no reason to store.
void Pass::choose_stored(bool has_outputs, const Node* shared) {
  size_t outputs = std::ranges::count(values, true, &Value::is_stored);
  std::vector<Recomputation> again(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    Value& value = values[i];
    if (value.node == nullptr || value.is_stored) continue;
    again[i].work = work_of(steps[i]);
    for (const Source& source : steps[i].sources) {
      if (source.kind == Source::Kind::constant) continue;
      if (source.kind == Source::Kind::input) {
        again[i].reads.set(source.index);
      } else if (values[source.index].is_stored) {
        again[i].reads.set(max_inputs + source.index);
      } else {
        again[i].work = std::min(again[i].work + again[source.index].work, 1000);
        again[i].reads |= again[source.index].reads;
      }
    }
    const Node& node = *value.node;
    const auto is_outside = [&](const Use* use) { return find(use->reader) == nullptr; };
    if (node.is_unowned && std::ranges::none_of(node.readers, is_outside)) continue;

    int64_t bytes_read = 0;
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (again[i].reads[k]) bytes_read += bytes_of(space, inputs[k].mapping, inputs[k].dtype);
    }
    for (size_t k = 0; k < i; ++k) {
      if (again[i].reads[max_inputs + k]) bytes_read += values[k].node->storage->size();
    }
    const int64_t bytes = count_of(space) * element_size(value.op->dtype);
    if (!is_worth_storing(node, again[i].work, bytes, bytes_read,
                          !has_outputs && &node != shared)) {
      continue;
    }
    if (!has_outputs || bytes != node.storage->size()) {
      stop(uncomputed, value.node);
      value.is_stored = true;
    } else if (inputs.size() + outputs < max_operands) {
      value.is_stored = true;
      ++outputs;
    }
  }
}

bool Pass::is_finished(const Use* use) const {
  const Value* reader = find(use->reader);
  return reader != nullptr && reader->is_finished;
}

void Pass::choose_donors() {
  const auto is_finished = std::bind_front(&Pass::is_finished, this);
  for (auto value = values.rbegin(); value != values.rend(); ++value) {
    const Node& node = *value->node;
    value->is_finished =
        value->is_stored || (node.is_unowned && std::ranges::all_of(node.readers, is_finished));
  }
  const auto is_free = [&](const Node& donor, const Value& value) {
    return can_donate(donor, value) && std::ranges::all_of(donor.readers, is_finished);
  };
  for (Value& value : values) {
    Node* home = value.node->home.source;
    if (!value.is_stored || home == nullptr) continue;
    if (!is_free(*home, value)) {
      const auto outside = std::ranges::find_if(
          home->readers, [&](const Use* use) { return find(use->reader) == nullptr; });
      obstacle = {occupied, value.node,
                  outside != home->readers.end() ? (*outside)->reader : nullptr};
      return;
    }
    value.donor = home;
  }
  for (Value& value : values) {
    if (!value.is_stored || value.donor != nullptr || value.node->has_block()) continue;
    const auto found = std::ranges::find_if(
        inputs, [&](const Input& input) { return is_free(*input.node, value); });
    if (found != inputs.end()) value.donor = found->node;
  }
}

void Pass::measure_growth() {
  for (const Value& value : values) {
    if (value.is_stored && !value.node->has_block()) growth += value.node->storage->size();
    if (value.donor != nullptr) growth -= value.donor->storage->size();
  }
  for (const Input& input : inputs) {
    const Node& node = *input.node;
    const bool is_counted = &*std::ranges::find(inputs, &node, &Input::node) != &input ||
                            std::ranges::find(values, &node, &Value::donor) != values.end();
    if (!is_counted && node.is_unowned &&
        std::ranges::all_of(node.readers, std::bind_front(&Pass::is_finished, this))) {
      growth -= node.storage->size();
    }
  }
}

bool Pass::can_donate(const Node& donor, const Value& value) const {
  const auto is_in_step = [&](const Input& input) {
    return input.node != &donor ||
           (input.mapping == value.mapping && input.dtype == value.op->dtype);
  };
  return donor.is_unowned && donor.has_block() &&
         donor.storage->size() == value.node->storage->size() &&
         !engine::is_in_use(*donor.storage) && std::ranges::all_of(inputs, is_in_step) &&
         std::ranges::find(values, &donor, &Value::donor) == values.end();
}

}  // namespace spool::detail::fusion
