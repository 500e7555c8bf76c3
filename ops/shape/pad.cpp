#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/shape/pieces.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/shape/subview.h>
#include <spool/ops/shape/views.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

struct Margins {
  int64_t before;
  int64_t after;
};

/// The counts for `axis`, of which `padding` holds the last axis's first.
Margins margins_of(const Shape& padding, int64_t axis, int64_t ndim) {
  const int64_t pair = 2 * (ndim - 1 - axis);
  return pair < padding.size() ? Margins{padding[pair], padding[pair + 1]} : Margins{0, 0};
}

Margins widening(Margins m) {
  return {std::max<int64_t>(m.before, 0), std::max<int64_t>(m.after, 0)};
}

/// Applies the negative counts.
Tensor cropped(const Tensor& x, int64_t axis, Margins m) {
  if (m.before >= 0 && m.after >= 0) return x;
  const int64_t size = shape_of(x)[axis];
  const int64_t before = std::min<int64_t>(m.before, 0);
  const int64_t after = std::min<int64_t>(m.after, 0);
  if (before < -size || after < -size - before)
    fail("pad: the counts {} and {} crop more than the {} positions of axis {}", m.before, m.after,
         size, axis);
  return narrow(x, axis, -before, size + before + after);
}

/// `source` broadcast to the shape of `x`, but with `count` positions on `axis`.
Tensor spread(const Tensor& source, const Tensor& x, int64_t axis, int64_t count) {
  Shape shape = x.shape();
  shape[axis] = count;
  return expand(source, shape);
}

Tensor pad_with_constant(Tensor x, const Shape& padding, const Scalar& value) {
  check_holds("pad", x.dtype(), value);
  Shape shape;
  Shape starts;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    const Margins margins = margins_of(padding, axis, x.ndim());
    x = cropped(x, axis, margins);
    const auto [before, after] = widening(margins);
    shape.push_back(add_sizes("pad", add_sizes("pad", before, after), shape_of(x)[axis]));
    starts.push_back(before);
  }
  const Tensor y = allocate_for_pieces("pad", shape, x.dtype(), {x});
  // The ends of many rows are better written with the rows.
  constexpr int64_t large = 4096;
  const int64_t last = x.ndim() - 1;
  Tensor inside = y;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    const int64_t size = shape_of(x)[axis];
    if (size == shape[axis] || (axis == last && x.numel() >= large)) continue;
    const int64_t end = starts[axis] + size;
    launch_fill("pad", strip(inside, axis, 0, starts[axis]), value);
    launch_fill("pad", strip(inside, axis, end, shape[axis] - end), value);
    inside = strip(inside, axis, starts[axis], size);
  }
  if (shape_of(inside) == shape_of(x)) {
    launch_copy("pad", inside, x);
  } else {
    const Tensor element = allocate("pad", {}, x.dtype(), x.device());
    launch_fill("pad", element, value);
    const int64_t after = shape[last] - starts[last] - shape_of(x)[last];
    launch_join("pad", inside, last,
                {spread(element, x, last, starts[last]), x, spread(element, x, last, after)});
  }
  return record("pad", y, {x}, saved(), [starts, sizes = x.shape()](Tensor grad) {
    for (int64_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] != shape_of(grad)[axis]) grad = narrow(grad, axis, starts[axis], sizes[axis]);
    }
    return grad;
  });
}

void check_border(PadMode mode, int64_t axis, int64_t size, int64_t count) {
  if (count == 0) return;
  if (mode == PadMode::reflect && count >= size)
    fail("pad: cannot reflect {} positions of axis {}, of size {}; pad by less than the size",
         count, axis, size);
  if (mode == PadMode::circular && count > size)
    fail("pad: cannot wrap {} positions of axis {}, of size {}; pad by at most the size", count,
         axis, size);
  if (size == 0) fail("pad: axis {} is empty, so it has no edge to replicate", axis);
}

/// The positions of `x` that a border of `count` repeats: only one, if it is replicated.
Tensor border_source(const Tensor& x, int64_t axis, int64_t count, PadMode mode, bool before) {
  const int64_t size = shape_of(x)[axis];
  if (count == 0) return narrow(x, axis, 0, 0);
  if (mode == PadMode::reflect) {
    return reversed(narrow(x, axis, before ? 1 : size - 1 - count, count), axis);
  }
  if (mode == PadMode::circular) return narrow(x, axis, before ? size - count : 0, count);
  return narrow(x, axis, before ? 0 : size - 1, 1);
}

/// Calls `use(border, source)` with views of each border of `padded` on `axis`, and of the
/// positions inside that it repeats. Returns the view of the inside.
template <class Use>
Tensor for_each_border(const Tensor& padded, int64_t axis, Margins m, PadMode mode,
                       const Use& use) {
  const int64_t size = shape_of(padded)[axis] - m.before - m.after;
  Tensor inside = narrow(padded, axis, m.before, size);
  for (const bool before : {true, false}) {
    const int64_t count = before ? m.before : m.after;
    if (count == 0) continue;
    use(narrow(padded, axis, before ? 0 : m.before + size, count),
        border_source(inside, axis, count, mode, before));
  }
  return inside;
}

/// The gradient of `with_borders`: each border is added to what it repeats.
Tensor folded_borders(const Tensor& grad, const Shape& padding, PadMode mode) {
  // See Note [Sums of half gradients].
  Tensor sums = is_half(grad.dtype()) ? to(grad, float32) : clone(grad);
  for (int64_t axis = 0; axis < sums.ndim(); ++axis) {
    const Margins margins = widening(margins_of(padding, axis, sums.ndim()));
    if (margins.before == 0 && margins.after == 0) continue;
    sums =
        for_each_border(sums, axis, margins, mode, [&](const Tensor& border, const Tensor& source) {
          source.add_(border.size(axis) == source.size(axis) ? border : border.sum(axis, true));
        });
  }
  return sums;
}

/// Applies the positive counts. The last axis is padded from `x`, and each before it from what has
/// been padded so far, which brings the corners.
Tensor with_borders(const Tensor& x, const Shape& padding, PadMode mode) {
  const auto margins = [&](int64_t axis) { return widening(margins_of(padding, axis, x.ndim())); };
  Shape shape = x.shape();
  for (int64_t axis = x.ndim() - 1; axis >= 0; --axis) {
    const auto [before, after] = margins(axis);
    for (const int64_t count : {before, after}) check_border(mode, axis, shape[axis], count);
    shape[axis] = add_sizes("pad", add_sizes("pad", before, after), shape[axis]);
  }
  const Tensor y = allocate_for_pieces("pad", shape, x.dtype(), {x});
  const auto inside_up_to = [&](int64_t end) {
    Window window{shape, impl_of(y).strides};
    for (int64_t axis = 0; axis < end; ++axis) {
      slice_in(window, axis, margins(axis).before, shape_of(x)[axis], 1);
    }
    return alias(y, window);
  };
  const int64_t last = x.ndim() - 1;
  if (last < 0 || shape[last] == shape_of(x)[last]) {
    launch_copy("pad", inside_up_to(x.ndim()), x);
  } else {
    const auto border = [&](int64_t count, bool before) {
      return spread(border_source(detach(x), last, count, mode, before), x, last, count);
    };
    launch_join("pad", inside_up_to(last), last,
                {border(margins(last).before, true), x, border(margins(last).after, false)});
  }
  for (int64_t axis = last - 1; axis >= 0; --axis) {
    if (shape[axis] == shape_of(x)[axis]) continue;
    for_each_border(
        inside_up_to(axis), axis, margins(axis), mode,
        [](const Tensor& border, const Tensor& source) { launch_copy("pad", border, source); });
  }
  return record("pad", y, {x}, saved(), [padding, mode](const Tensor& grad) {
    return folded_borders(grad, padding, mode);
  });
}

Tensor pad_from_itself(const Tensor& x, const Shape& padding, PadMode mode) {
  const auto crop = [&](Tensor y) {
    for (int64_t axis = y.ndim() - 1; axis >= 0; --axis) {
      y = cropped(y, axis, margins_of(padding, axis, y.ndim()));
    }
    return y;
  };
  // As in PyTorch, only a circular border is taken from what is left after cropping.
  if (mode == PadMode::circular) return with_borders(crop(x), padding, mode);
  Tensor y = with_borders(x, padding, mode);
  const Tensor part = crop(y);
  return shape_of(part) == shape_of(y) ? y : copy_as("pad", part, shape_of(part));
}

}  // namespace

Tensor pad(const Tensor& x, const Shape& padding, PadMode mode, const Scalar& value) {
  const CalledOp called("pad");
  if (padding.size() % 2 != 0 || padding.size() > 2 * x.ndim())
    fail("pad: the counts {} do not fit shape {}; give a pair for each axis, the last axis first",
         padding, shape_of(x));
  if (mode == PadMode::constant) return pad_with_constant(x, padding, value);
  if (value.to<Complex<double>>() != Complex<double>(0))
    fail("pad: only PadMode::constant takes a value, here {}", value);
  return pad_from_itself(x, padding, mode);
}

}  // namespace spool
