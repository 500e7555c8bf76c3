#include <spool/autograd/parts.h>
#include <spool/autograd/view_tracer.h>

#include <utility>

namespace spool::detail {
namespace {

/// Where `view` lies, given where its source does. Failing that, where it lies in its source.
std::optional<Part> place_in(std::optional<Part> source, Entry& view) {
  const ViewRule& rule = view.view_rule();
  const Shape& shape = view.outputs()[0].shape;
  std::optional<Window> window = source ? rule.window_in(source->window, shape) : std::nullopt;
  if (window) return Part{source->edge, std::move(source->strides), std::move(*window)};

  const Edge& edge = view.edges()[0];
  const Shape& source_shape = edge.target().shape;
  Shape strides = rule.gradient_strides(source_shape);
  window = rule.window_in({source_shape, strides}, shape);
  if (!window) return std::nullopt;
  return Part{&edge, std::move(strides), std::move(*window)};
}

}  // namespace

std::optional<Window> window_through(const Window& outer, const Shape& strides,
                                     const Window& inner) {
  const Shape& sizes = outer.shape;
  if (checked_numel("backward", inner.shape) == 0) return Window{inner.shape, inner.strides};
  if (same_strides(sizes, strides, outer.strides)) {
    return Window{inner.shape, inner.strides, outer.offset + inner.offset};
  }
  if (!same_strides(sizes, strides, dense_strides_like(sizes, strides))) return std::nullopt;

  Window result{inner.shape, Shape::filled(inner.shape.size(), 0), outer.offset};
  for (int64_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    const auto position = [&](int64_t offset) { return offset / strides[axis] % sizes[axis]; };
    const int64_t start = position(inner.offset);
    Shape steps = Shape::filled(inner.shape.size(), 0);
    for (int64_t k = 0; k < steps.size(); ++k) {
      if (inner.shape[k] > 1) steps[k] = position(inner.offset + inner.strides[k]) - start;
      result.strides[k] += steps[k] * outer.strides[axis];
    }
    // A window that runs on from one row into the next, as after a reshape, has no even strides.
    const OffsetRange reach = offset_range_of(inner.shape, steps);
    if (start + reach.lowest < 0 || start + reach.highest >= sizes[axis]) return std::nullopt;
    result.offset += start * outer.strides[axis];
  }
  return result;
}

Part ViewTracer::to_source(Part part) {
  if (!can_pass(*part.edge)) return part;
  std::optional<Part> whole = place_of(*part.edge);
  if (!whole) return part;
  std::optional<Window> window = window_through(whole->window, part.strides, part.window);
  if (!window) return part;
  return {whole->edge, std::move(whole->strides), std::move(*window)};
}

bool ViewTracer::can_pass(const Edge& edge) const {
  const Output& output = edge.target();
  return edge.entry->kind() == Entry::Kind::view && !output.hooks && !output.slot &&
         !stops_.contains(edge.entry.get());
}

std::optional<Part> ViewTracer::place_of(const Edge& view) {
  constexpr size_t long_chain = 8;
  std::optional<Part> place;
  chain_.clear();
  for (const Edge* edge = &view; can_pass(*edge); edge = edge->entry->edges().data()) {
    if (const auto known = places_.find(edge->entry.get()); known != places_.end()) {
      place = known->second;
      break;
    }
    chain_.push_back(edge->entry.get());
  }
  for (size_t i = chain_.size(); i-- > 0;) {
    place = place_in(std::move(place), *chain_[i]);
    if (chain_.size() >= long_chain) places_[chain_[i]] = place;
  }
  return place;
}

}  // namespace spool::detail
