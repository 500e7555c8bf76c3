#include <spool/backends/kernels/sort.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/index/indexing.h>
#include <spool/ops/index/take_put.h>
#include <spool/ops/reduce/reduce_axes.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/reduce/sorting.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

enum class Wants { indices, both };

/// `count` ranks of the sorted order along `axis`. It records nothing.
ValuesAndIndices order(const char* op, const Tensor& x, int64_t axis, int64_t count,
                       const kernel::Sort& kernel, Wants wants) {
  check_not_complex(op, x.dtype());
  for (int64_t other = 0; x.numel() >= worth_skipping_repeats && other < x.ndim(); ++other) {
    if (!repeats_along(x, other)) continue;
    // Equal rows sort alike, and equal elements stay in their order.
    Shape shape = x.shape();
    shape[axis] = count;
    const bool is_sorted = other == axis;
    auto [values, indices] = order(op, narrow(detach(x), other, 0, 1), axis, is_sorted ? 1 : count,
                                   is_sorted ? kernel::Sort{} : kernel, wants);
    if (is_sorted) {
      Shape line = shape;
      std::fill(line.begin(), line.end(), 1);
      line[axis] = count;
      indices = view(arange(kernel.first, kernel.first + count, {int64, x.device()}), line);
    }
    const auto repeated = [&](const Tensor& few) {
      Tensor all = allocate(op, shape, few.dtype(), x.device());
      launch_copy(op, all, few);
      return all;
    };
    return {values.defined() ? repeated(values) : values, repeated(indices)};
  }
  const auto swap_with_last = [&](const Tensor& each) {
    return contiguous(axis == x.ndim() - 1 ? each : transpose(each, axis, -1));
  };
  const Tensor rows = swap_with_last(detach(x));
  Shape shape = rows.shape();
  shape.back() = count;
  const Tensor indices = allocate(op, shape, int64, x.device());
  const Tensor values =
      wants == Wants::both ? allocate(op, shape, x.dtype(), x.device()) : Tensor();
  launch(op, kernel, {indices, values}, {rows});
  return {values.defined() ? detach(swap_with_last(values)) : values, swap_with_last(indices)};
}

ValuesAndIndices sort_first(const char* op, const Tensor& x, int64_t axis, int64_t count,
                            bool descending) {
  const auto [values, indices] = order(op, x, axis, count, {descending}, Wants::both);
  const auto rule = [op, axis, shape = x.shape()](const Tensor& grad, const Tensor& places) {
    Tensor unsorted = zeros(shape, grad.options());
    put_along(op, unsorted, axis, places, grad, false);
    return unsorted;
  };
  return {record(op, values, {x}, saved(indices), rule), indices};
}

/// Where each run of equal elements begins in a vector.
Tensor run_starts(const Tensor& sorted) {
  Tensor starts = ones_like(sorted, {.dtype = bool_});
  const int64_t pairs = sorted.numel() - 1;
  if (pairs > 0)
    ne_out(narrow(starts, 0, 1, pairs), narrow(sorted, 0, 1, pairs), narrow(sorted, 0, 0, pairs));
  return starts;
}

/// A number as a tensor that compares with `sequence` by value.
Tensor comparable(const Scalar& value, const Tensor& sequence) {
  const bool same_kind = sequence.is_floating_point() || !value.is_floating_point();
  const bool fits = same_kind && sequence.dtype() != bool_ && can_hold(sequence.dtype(), value);
  const DType wide = sequence.is_floating_point() ? float64 : value.dtype();
  return full({}, value, {fits ? sequence.dtype() : wide, sequence.device()});
}

/// Bytes have few enough values to be counted, where other dtypes are sorted.
bool is_countable(const Tensor& x) { return x.dtype() == bool_ || x.dtype() == uint8; }

Tensor count_bytes(const char* op, const Tensor& x) {
  return count_into_bins(op, contiguous(flatten(to(x, uint8))), {}, 256);
}

}  // namespace

Tensor detail::count_into_bins(const char* op, const Tensor& x, const Tensor& weights,
                               int64_t length) {
  const Tensor bins = allocate(op, length, weights.defined() ? float64 : int64, x.device());
  if (!has_kernel<kernel::Bincount>(x.device(), x.dtype())) {
    const Tensor terms =
        weights.defined() ? to(weights, float64) : expand_as(ones({}, bins.options()), x);
    put_along(op, zero_(bins), 0, to(x, int64), terms, true);
    return bins;
  }
  launch(op, kernel::Bincount{}, {bins}, {x, weights});
  if (!weights.defined()) return bins;
  return record(op, bins, {weights}, saved(x), [op](const Tensor& grad, const Tensor& x) {
    return take_along(op, grad, 0, to(x, int64));
  });
}

Tensor detail::position_of_rank(const char* op, const Tensor& x, int64_t axis, int64_t rank) {
  return order(op, x, axis, 1, {.first = rank}, Wants::indices).indices;
}

ValuesAndIndices sort(const Tensor& x, int64_t dim, Flag descending) {
  const CalledOp called("sort");
  const int64_t axis = wrap_axis("sort", dim, x.ndim());
  return sort_first("sort", x, axis, x.size(axis), descending);
}

Tensor argsort(const Tensor& x, int64_t dim, Flag descending) {
  const CalledOp called("argsort");
  const int64_t axis = wrap_axis("argsort", dim, x.ndim());
  return order("argsort", x, axis, x.size(axis), {descending}, Wants::indices).indices;
}

ValuesAndIndices topk(const Tensor& x, int64_t k, const TopkOptions& options) {
  const CalledOp called("topk");
  const int64_t axis = wrap_axis("topk", options.dim, x.ndim());
  if (k < 0 || k > x.size(axis)) {
    fail("topk: k is {}, but on axis {} of shape {} it must be from 0 to {}", k, axis, shape_of(x),
         x.size(axis));
  }
  return sort_first("topk", x, axis, k, options.largest);
}

Tensor unique(const Tensor& x) {
  const CalledOp called("unique");
  if (is_countable(x)) return to(flatten(nonzero(count_bytes("unique", x))), x.dtype());
  const Tensor sorted = order("unique", flatten(detach(x)), 0, x.numel(), {}, Wants::both).values;
  return masked_select(sorted, run_starts(sorted));
}

UniqueResult unique_all(const Tensor& x) {
  const CalledOp called("unique_all");
  if (is_countable(x)) {
    const Tensor counts = count_bytes("unique_all", x);
    const Tensor values = flatten(nonzero(counts));
    const Tensor ranks = cumsum(counts != 0, 0) - 1;
    return {to(values, x.dtype()), view(index_select(ranks, 0, flatten(to(x, int64))), x.shape()),
            index_select(counts, 0, values)};
  }
  const auto [sorted, origins] =
      order("unique_all", flatten(detach(x)), 0, x.numel(), {}, Wants::both);
  const Tensor starts = run_starts(sorted);
  const Tensor runs = cumsum(starts, 0) - 1;
  return {masked_select(sorted, starts),
          view(scatter_(empty_like(runs), 0, origins, runs), x.shape()), bincount(runs)};
}

Tensor searchsorted(const Tensor& sorted_sequence, const Operand& values, Flag right) {
  const CalledOp called("searchsorted");
  constexpr const char* op = "searchsorted";
  const Tensor queries =
      values.is_tensor() ? values.tensor() : comparable(values.scalar(), sorted_sequence);
  const DType dtype = promote_types(sorted_sequence.dtype(), queries.dtype());
  check_not_complex(op, dtype);
  const Shape& rows = shape_of(sorted_sequence);
  const bool rows_match = !rows.empty() && rows.size() == queries.ndim() &&
                          std::equal(rows.begin(), rows.end() - 1, shape_of(queries).begin());
  if (rows.size() != 1 && !rows_match) {
    fail(
        "{}: the sequence has shape {} and the values {}; the sequence must be a vector, or differ "
        "from the values only in its last axis",
        op, rows, shape_of(queries));
  }
  Tensor y = allocate(op, shape_of(queries), int64, queries.device());
  if (rows.back() == 0) return zero_(y);
  launch(op, kernel::Search{right}, {y},
         {contiguous(to(detach(sorted_sequence), dtype)), contiguous(to(detach(queries), dtype))});
  return y;
}

Tensor bincount(const Tensor& x, const Tensor& weights, int64_t minlength) {
  const CalledOp called("bincount");
  constexpr const char* op = "bincount";
  if (x.ndim() != 1 || (x.numel() > 0 && (is_differentiable(x.dtype()) || x.dtype() == bool_))) {
    fail("{}: the input must be a vector of integers, but is {} of shape {}", op, x.dtype(),
         shape_of(x));
  }
  if (weights.defined() && shape_of(weights) != shape_of(x)) {
    fail("{}: the weights have shape {}, and must have the input's, {}", op, shape_of(weights),
         shape_of(x));
  }
  if (weights.defined()) check_not_complex(op, weights.dtype());
  if (minlength < 0) fail("{}: minlength is {}; it must be 0 or more", op, minlength);
  int64_t length = minlength;
  if (x.numel() > 0) {
    const auto lowest = min(x).item<int64_t>();
    if (lowest < 0) fail("{}: the input holds {}; only 0 and above can be counted", op, lowest);
    length = std::max(length, std::min(max(x).item<int64_t>(), INT64_MAX - 1) + 1);
  }
  const Tensor bins = count_into_bins(op, x, weights, length);
  return weights.defined() && weights.dtype() == float32 ? to(bins, float32) : bins;
}

ValuesAndIndices Tensor::sort(int64_t dim, Flag descending) const {
  return spool::sort(*this, dim, descending);
}
Tensor Tensor::argsort(int64_t dim, Flag descending) const {
  return spool::argsort(*this, dim, descending);
}
ValuesAndIndices Tensor::topk(int64_t k, const TopkOptions& options) const {
  return spool::topk(*this, k, options);
}
Tensor Tensor::unique() const { return spool::unique(*this); }

}  // namespace spool
