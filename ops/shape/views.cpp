#include <spool/autograd/parts.h>
#include <spool/ops/shape/subview.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <optional>

namespace spool {

using namespace detail;

namespace {

/// Strides that show the elements of a layout of `sizes` and `steps` in `shape`, if there are any.
std::optional<Shape> strides_for(const Shape& sizes, const Shape& steps, const Shape& shape) {
  Shape strides = shape;
  int64_t next_axis = sizes.size() - 1;
  // The part of a run of evenly spaced elements that no new axis has taken yet.
  int64_t remaining = 1;
  int64_t stride = 1;
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    while (remaining % shape[axis] != 0) {
      const int64_t size = sizes[next_axis];
      const int64_t step = steps[next_axis--];
      if (size == 1) continue;
      if (remaining == 1) stride = step;
      if (step != stride * remaining) return std::nullopt;
      remaining *= size;
    }
    strides[axis] = stride;
    stride *= shape[axis];
    remaining /= shape[axis];
  }
  return strides;
}

// Each of these rearranges all the elements of a tensor. `apply` does so to a window of them, and
// `undo` takes a gradient back to the `source` shape.

struct Reshape {
  static std::optional<Window> apply(const Window& from, const Shape& shape) {
    if (checked_numel("reshape", shape) == 0) return Window{shape, contiguous_strides(shape)};
    std::optional<Shape> strides = strides_for(from.shape, from.strides, shape);
    if (!strides) return std::nullopt;
    return Window{shape, std::move(*strides), from.offset};
  }
  static Tensor undo(const Tensor& grad, const Shape& source) { return reshape(grad, source); }
};

struct Transpose {
  int64_t a, b;

  Window apply(Window window, const Shape&) const {
    std::swap(window.shape[a], window.shape[b]);
    std::swap(window.strides[a], window.strides[b]);
    return window;
  }
  Tensor undo(const Tensor& grad, const Shape&) const { return transpose(grad, a, b); }
};

struct Permute {
  /// Where each axis goes.
  Dims places;

  Window apply(const Window& from, const Shape& shape) const {
    Window window{shape, from.strides, from.offset};
    for (int64_t axis = 0; axis < places.size(); ++axis) {
      window.strides[places[axis]] = from.strides[axis];
    }
    return window;
  }
  Tensor undo(const Tensor& grad, const Shape&) const { return permute(grad, places); }
};

struct Expand {
  static Window apply(const Window& from, const Shape& shape) {
    Window window{shape, Shape::filled(shape.size(), 0), from.offset};
    const int64_t leading = shape.size() - from.shape.size();
    for (int64_t axis = 0; axis < from.shape.size(); ++axis) {
      if (from.shape[axis] != 1) window.strides[leading + axis] = from.strides[axis];
    }
    return window;
  }
  /// The pass sums a gradient over the axes that were broadcast.
  static Tensor undo(Tensor grad, const Shape&) { return grad; }
};

template <class Rearrangement>
struct RearrangementRule final : ViewRule {
  RearrangementRule(const Rearrangement& how, const Shape& source_strides)
      : how(how), source_strides(source_strides) {}

  void operator()(Step& step) const {
    step.add_grad(0, how.undo(step.take_grad(), input_shape(step, 0)));
  }
  Shape gradient_strides(const Shape& source) const override {
    return dense_strides_like(source, source_strides);
  }
  std::optional<Window> window_in(const Window& source, const Shape& shape) const override {
    return how.apply(source, shape);
  }

  [[no_unique_address]] Rearrangement how;
  Shape source_strides;
};

/// Makes an alias of all the elements of `x` a view.
template <class Rearrangement>
Tensor as_view(const char* op, Tensor view, const Tensor& x, const Rearrangement& how) {
  link_view(view, x);
  if (is_tracked(x)) {
    RearrangementRule rule(how, impl_of(x).strides);
    record_view(op, view, x, RuleRef(rule));
  }
  return view;
}

Tensor as_reshaped(const char* op, Tensor view, const Tensor& x) {
  return as_view(op, std::move(view), x, Reshape());
}

/// `shape` with its -1 worked out.
Shape resolve_shape(const char* op, Shape shape, const Shape& from) {
  const int64_t numel = checked_numel(op, from);
  int64_t* const unknown = std::find(shape.begin(), shape.end(), -1);
  const bool infers = unknown != shape.end();
  if (infers && std::find(unknown + 1, shape.end(), -1) != shape.end()) {
    fail("{}: shape {} has more than one -1; give all sizes but one", op, shape);
  }
  if (infers) *unknown = 1;
  const int64_t known = checked_numel(op, shape);
  if (infers ? known == 0 || numel % known != 0 : known != numel) {
    if (infers) *unknown = -1;
    fail("{}: shape {} does not fit the {} elements of shape {}; the sizes must multiply to that{}",
         op, shape, numel, from, infers && known == 0 ? ", and -1 beside a 0 is ambiguous" : "");
  }
  if (infers) *unknown = numel / known;
  return shape;
}

/// Undefined where a copy is needed.
Tensor try_view(const char* op, const Tensor& x, const Shape& shape) {
  if (x.is_contiguous()) return as_reshaped(op, alias_as(x, shape), x);
  const std::optional<Shape> strides = strides_for(shape_of(x), impl_of(x).strides, shape);
  return strides ? as_reshaped(op, alias(x, {shape, *strides}), x) : Tensor();
}

Tensor reshape_named(const char* op, const Tensor& x, const Shape& shape) {
  const Tensor view = try_view(op, x, shape);
  return view.defined() ? view : try_view(op, x.contiguous(), shape);
}

Tensor drop_unit_axes(const Tensor& x, uint64_t candidates) {
  Window window{shape_of(x), impl_of(x).strides};
  for (int64_t axis = x.ndim() - 1; axis >= 0; --axis) {
    if (window.shape[axis] == 1 && (candidates >> axis & 1) != 0) {
      select_in("squeeze", window, axis, 0, axis);
    }
  }
  return as_reshaped("squeeze", alias(x, window), x);
}

Tensor expand_named(const char* op, const Tensor& x, const Shape& shape) {
  const Shape& from = shape_of(x);
  const int64_t leading = shape.size() - from.size();
  if (leading < 0) {
    fail("{}: shape {} has fewer axes than the tensor's {}; give a size for each", op, shape, from);
  }
  Window window{shape, Shape::filled(shape.size(), 0)};
  for (int64_t axis = 0; axis < from.size(); ++axis) {
    int64_t& size = window.shape[leading + axis];
    if (size == -1) size = from[axis];
    if (size == from[axis]) {
      window.strides[leading + axis] = impl_of(x).strides[axis];
    } else if (from[axis] != 1) {
      fail(
          "{}: shape {} does not broadcast to {}: axis {} is {}, and only a 1 can grow; use repeat",
          op, from, shape, axis - from.size(), from[axis]);
    }
  }
  checked_numel(op, window.shape);
  return as_view(op, alias(x, window), x, Expand());
}

std::vector<Tensor> pieces(const char* op, const Tensor& x, const std::vector<int64_t>& sizes,
                           int64_t axis) {
  std::vector<Tensor> result;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    result.push_back(
        subview(op, x, [&](Window& window) { slice_in(window, axis, start, size, 1); }));
    start += size;
  }
  return result;
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  const CalledOp called("reshape");
  return reshape_named("reshape", x, resolve_shape("reshape", shape, shape_of(x)));
}

Tensor view(const Tensor& x, const Shape& shape) {
  const CalledOp called("view");
  Tensor result = try_view("view", x, resolve_shape("view", shape, shape_of(x)));
  if (!result.defined()) {
    fail(
        "view: a tensor of shape {} and strides {} cannot be seen as {} without a copy; use "
        "reshape",
        x.shape(), x.strides(), shape);
  }
  return result;
}

Tensor flatten(const Tensor& x, int64_t start_dim, int64_t end_dim) {
  const CalledOp called("flatten");
  Shape shape = x.ndim() == 0 ? Shape(1) : x.shape();
  const int64_t first = wrap_axis("flatten", start_dim, shape.size());
  const int64_t last = wrap_axis("flatten", end_dim, shape.size());
  if (first > last)
    fail("flatten: start_dim {} is after end_dim {}; swap them", start_dim, end_dim);
  for (int64_t axis = last; axis > first; --axis) {
    shape[first] *= shape[axis];
    shape.erase(axis);
  }
  return reshape_named("flatten", x, shape);
}

Tensor unflatten(const Tensor& x, int64_t dim, const Shape& sizes) {
  const CalledOp called("unflatten");
  int64_t axis = wrap_axis("unflatten", dim, x.ndim());
  Shape shape = x.shape();
  const Shape parts = resolve_shape("unflatten", sizes, shape[axis]);
  shape.erase(axis);
  for (const int64_t size : parts) shape.insert(axis++, size);
  return reshape_named("unflatten", x, shape);
}

Tensor squeeze(const Tensor& x) {
  const CalledOp called("squeeze");
  return drop_unit_axes(x, ~uint64_t{0});
}

Tensor squeeze(const Tensor& x, const Dims& dims) {
  const CalledOp called("squeeze");
  return drop_unit_axes(x, axis_mask("squeeze", dims, x.ndim()));
}

Tensor unsqueeze(const Tensor& x, int64_t dim) {
  const CalledOp called("unsqueeze");
  const int64_t axis = wrap_axis("unsqueeze", dim, x.ndim() + 1);
  Window window{shape_of(x), impl_of(x).strides};
  window.strides.insert(axis, axis < x.ndim() ? window.strides[axis] * window.shape[axis] : 1);
  window.shape.insert(axis, 1);
  return as_reshaped("unsqueeze", alias(x, window), x);
}

Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1) {
  const CalledOp called("transpose");
  Tensor view = alias(x);
  TensorImpl& impl = known_impl(view);
  const int64_t a = wrap_axis("transpose", dim0, impl.ndim());
  const int64_t b = wrap_axis("transpose", dim1, impl.ndim());
  std::swap(impl.shape[a], impl.shape[b]);
  std::swap(impl.strides[a], impl.strides[b]);
  finish_layout(impl);
  return as_view("transpose", std::move(view), x, Transpose{a, b});
}

Tensor t(const Tensor& x) {
  const CalledOp called("t");
  if (x.ndim() > 2) {
    fail("t: shape {} has more than two axes; use mT(), transpose or permute", x.shape());
  }
  return x.ndim() == 2 ? transpose(x, 0, 1) : as_reshaped("t", alias(x), x);
}

Tensor mT(const Tensor& x) {
  const CalledOp called("mT");
  if (x.ndim() < 2) fail("mT: shape {} has fewer than two axes; add one with unsqueeze", x.shape());
  return transpose(x, -2, -1);
}

Tensor permute(const Tensor& x, const Dims& dims) {
  const CalledOp called("permute");
  if (dims.size() != x.ndim()) {
    fail("permute: {} names {} axes, but shape {} has {}; name each once", dims, dims.size(),
         x.shape(), x.ndim());
  }
  axis_mask("permute", dims, x.ndim());
  Window window;
  Dims inverse = dims;
  for (const int64_t dim : dims) {
    const int64_t axis = wrap_axis("permute", dim, x.ndim());
    inverse[axis] = window.shape.size();
    window.shape.push_back(shape_of(x)[axis]);
    window.strides.push_back(impl_of(x).strides[axis]);
  }
  return as_view("permute", alias(x, window), x, Permute{std::move(inverse)});
}

Tensor movedim(const Tensor& x, const Dims& source, const Dims& destination) {
  const CalledOp called("movedim");
  if (source.size() != destination.size()) {
    fail("movedim: source {} and destination {} differ in length; give a place for each axis",
         source, destination);
  }
  const uint64_t moved = axis_mask("movedim", source, x.ndim());
  axis_mask("movedim", destination, x.ndim());
  Dims order = Dims::filled(x.ndim(), -1);
  for (int64_t i = 0; i < source.size(); ++i) {
    order[wrap_axis("movedim", destination[i], x.ndim())] =
        wrap_axis("movedim", source[i], x.ndim());
  }
  int64_t next = 0;
  for (int64_t& axis : order) {
    if (axis >= 0) continue;
    while ((moved >> next & 1) != 0) ++next;
    axis = next++;
  }
  return permute(x, order);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  const CalledOp called("expand");
  return expand_named("expand", x, shape);
}

Tensor expand_as(const Tensor& x, const Tensor& other) {
  const CalledOp called("expand_as");
  return expand(x, shape_of(other));
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  const CalledOp called("broadcast_to");
  return expand_named("broadcast_to", x, shape);
}

Tensor narrow(const Tensor& x, int64_t dim, int64_t start, int64_t length) {
  const CalledOp called("narrow");
  const int64_t axis = wrap_axis("narrow", dim, x.ndim());
  const int64_t size = shape_of(x)[axis];
  const int64_t first = start < 0 ? start + size : start;
  if (first < 0 || first > size || length < 0 || length > size - first) {
    fail("narrow: {} positions from {} do not fit axis {} of shape {}; stay within its size of {}",
         length, start, dim, x.shape(), size);
  }
  return subview("narrow", x, [&](Window& window) { slice_in(window, axis, first, length, 1); });
}

Tensor select(const Tensor& x, int64_t dim, int64_t index) {
  const CalledOp called("select");
  const int64_t axis = wrap_axis("select", dim, x.ndim());
  return subview("select", x,
                 [&](Window& window) { select_in("select", window, axis, index, axis); });
}

Tensor detail::reversed(const Tensor& x, int64_t axis) {
  axis = wrap_axis("flip", axis, x.ndim());
  const int64_t size = shape_of(x)[axis];
  return subview("flip", x, [&](Window& window) { slice_in(window, axis, size - 1, size, -1); });
}

Tensor diagonal(const Tensor& x, int64_t offset, int64_t dim1, int64_t dim2) {
  const CalledOp called("diagonal");
  axis_mask("diagonal", {dim1, dim2}, x.ndim());
  const int64_t down = wrap_axis("diagonal", dim1, x.ndim());
  const int64_t across = wrap_axis("diagonal", dim2, x.ndim());
  offset = std::clamp(offset, -shape_of(x)[down], shape_of(x)[across]);
  const int64_t first_row = std::max<int64_t>(-offset, 0);
  const int64_t first_column = std::max<int64_t>(offset, 0);
  const int64_t length =
      std::min(shape_of(x)[down] - first_row, shape_of(x)[across] - first_column);
  return subview("diagonal", x, [&](Window& window) {
    slice_in(window, down, first_row, length, 1);
    slice_in(window, across, first_column, length, 1);
    const int64_t stride = window.strides[down] + window.strides[across];
    for (const int64_t axis : {std::max(down, across), std::min(down, across)}) {
      window.shape.erase(axis);
      window.strides.erase(axis);
    }
    window.shape.push_back(length);
    window.strides.push_back(stride);
  });
}

Tensor unfold(const Tensor& x, int64_t dim, int64_t size, int64_t step) {
  const CalledOp called("unfold");
  const int64_t axis = wrap_axis("unfold", dim, x.ndim());
  const int64_t length = shape_of(x)[axis];
  if (size < 0 || size > length || step < 1) {
    fail(
        "unfold: size is {} and step is {}; give a size from 0 to the axis's {} and a positive "
        "step",
        size, step, length);
  }
  return subview("unfold", x, [&](Window& window) {
    window.shape.push_back(size);
    window.strides.push_back(window.strides[axis]);
    slice_in(window, axis, 0, (length - size) / step + 1, step);
  });
}

std::vector<Tensor> split(const Tensor& x, int64_t size, int64_t dim) {
  const CalledOp called("split");
  const int64_t axis = wrap_axis("split", dim, x.ndim());
  const int64_t length = shape_of(x)[axis];
  if (size < 0 || (size == 0 && length != 0)) {
    fail("split: cannot cut an axis of {} into pieces of {}; give a positive size", length, size);
  }
  if (length == 0) return pieces("split", x, {0}, axis);
  std::vector<int64_t> sizes(length / size, size);
  if (length % size != 0) sizes.push_back(length % size);
  return pieces("split", x, sizes, axis);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int64_t dim) {
  const CalledOp called("split");
  const int64_t axis = wrap_axis("split", dim, x.ndim());
  const int64_t length = shape_of(x)[axis];
  int64_t total = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > length) {
      fail("split: a piece of {} does not fit axis {} of shape {}; give sizes from 0 to {}", size,
           dim, x.shape(), length);
    }
    total += size;
  }
  if (total != length) {
    fail("split: the sizes add up to {}, but axis {} of shape {} is {}; make them equal", total,
         dim, x.shape(), length);
  }
  return pieces("split", x, sizes, axis);
}

std::vector<Tensor> split(const Tensor& x, std::initializer_list<AnyInteger> sizes, int64_t dim) {
  const CalledOp called("split");
  std::vector<int64_t> values;
  for (const AnyInteger& size : sizes) values.push_back(size.value);
  return split(x, values, dim);
}

std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, int64_t dim) {
  const CalledOp called("chunk");
  const int64_t axis = wrap_axis("chunk", dim, x.ndim());
  if (chunks < 1) fail("chunk: chunks is {}; give 1 or more", chunks);
  const int64_t length = shape_of(x)[axis];
  if (length == 0) return pieces("chunk", x, std::vector<int64_t>(chunks, 0), axis);
  return split(x, (length - 1) / chunks + 1, axis);
}

std::vector<Tensor> unbind(const Tensor& x, int64_t dim) {
  const CalledOp called("unbind");
  const int64_t axis = wrap_axis("unbind", dim, x.ndim());
  std::vector<Tensor> result;
  for (int64_t i = 0; i < shape_of(x)[axis]; ++i) result.push_back(select(x, axis, i));
  return result;
}

Tensor Tensor::reshape(const Shape& shape) const { return spool::reshape(*this, shape); }
Tensor Tensor::view(const Shape& shape) const { return spool::view(*this, shape); }
Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  return spool::flatten(*this, start_dim, end_dim);
}
Tensor Tensor::unflatten(int64_t dim, const Shape& sizes) const {
  return spool::unflatten(*this, dim, sizes);
}
Tensor Tensor::squeeze() const { return spool::squeeze(*this); }
Tensor Tensor::squeeze(const Dims& dims) const { return spool::squeeze(*this, dims); }
Tensor Tensor::unsqueeze(int64_t dim) const { return spool::unsqueeze(*this, dim); }
Tensor Tensor::t() const { return spool::t(*this); }
Tensor Tensor::mT() const { return spool::mT(*this); }
Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const {
  return spool::transpose(*this, dim0, dim1);
}
Tensor Tensor::permute(const Dims& dims) const { return spool::permute(*this, dims); }
Tensor Tensor::movedim(const Dims& source, const Dims& destination) const {
  return spool::movedim(*this, source, destination);
}
Tensor Tensor::expand(const Shape& shape) const { return spool::expand(*this, shape); }
Tensor Tensor::expand_as(const Tensor& other) const { return spool::expand_as(*this, other); }
Tensor Tensor::broadcast_to(const Shape& shape) const { return spool::broadcast_to(*this, shape); }
Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  return spool::narrow(*this, dim, start, length);
}
Tensor Tensor::select(int64_t dim, int64_t index) const { return spool::select(*this, dim, index); }
Tensor Tensor::diagonal(int64_t offset, int64_t dim1, int64_t dim2) const {
  return spool::diagonal(*this, offset, dim1, dim2);
}
Tensor Tensor::unfold(int64_t dim, int64_t size, int64_t step) const {
  return spool::unfold(*this, dim, size, step);
}
std::vector<Tensor> Tensor::split(int64_t size, int64_t dim) const {
  return spool::split(*this, size, dim);
}
std::vector<Tensor> Tensor::split(std::initializer_list<AnyInteger> sizes, int64_t dim) const {
  return spool::split(*this, sizes, dim);
}
std::vector<Tensor> Tensor::split(const std::vector<int64_t>& sizes, int64_t dim) const {
  return spool::split(*this, sizes, dim);
}
std::vector<Tensor> Tensor::chunk(int64_t chunks, int64_t dim) const {
  return spool::chunk(*this, chunks, dim);
}
std::vector<Tensor> Tensor::unbind(int64_t dim) const { return spool::unbind(*this, dim); }

}  // namespace spool
