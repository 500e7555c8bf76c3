// Products, covariances and diagonal matrices, which need no decomposition.

#include <spool/ops/autocast_hook.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/linalg/dense/support.h>
#include <spool/ops/shape/pieces.h>

#include <algorithm>
#include <cmath>

namespace spool {

using namespace detail;

namespace {

/// The observations' weights as `dtype`, or undefined if there are none.
Tensor checked_weights(const char* name, const Tensor& weights, int64_t count, DType dtype) {
  if (!weights.defined()) return {};
  if (weights.ndim() > 1 || weights.numel() != count) {
    fail("cov: {} has the shape {}; it must have one element for each of the {} observations", name,
         weights.shape(), count);
  }
  if (any_of(weights < 0)) fail("cov: {} has a negative element; each must be 0 or more", name);
  return to(reshape(weights, count), dtype);
}

/// Halves and integers give float32. The result is a matrix even for one variable.
Tensor covariance_matrix(const Tensor& x, const CovOptions& options) {
  if (x.ndim() > 2 || x.dtype() == bool_) {
    fail("cov: the input is {} of shape {}; it must be numbers, with a row for each variable",
         x.dtype(), x.shape());
  }
  if (options.fweights.defined() && !IntegerTypes::contains(options.fweights.dtype())) {
    fail("cov: fweights is {}; it must hold integers, or use aweights", options.fweights.dtype());
  }
  if (options.aweights.defined()) check_floating("cov", options.aweights);
  const DType dtype = promote_types(x.dtype(), float32);
  const Tensor rows = to(x.ndim() == 2 ? x : reshape(x, {1, x.numel()}), dtype);
  const int64_t count = rows.size(1);
  const Tensor counts = checked_weights("fweights", options.fweights, count, real_dtype(dtype));
  const Tensor shares = checked_weights("aweights", options.aweights, count, real_dtype(dtype));
  if (!counts.defined() && !shares.defined()) {
    const Tensor centered = rows - mean(rows, 1, true);
    return matmul(centered, centered.mH()) / std::max(count - options.correction, 0.0);
  }
  const Tensor weights = !counts.defined() ? shares : shares.defined() ? counts * shares : counts;
  const Tensor total = sum(weights);
  if (count > 0 && any_of(total == 0)) fail("cov: the weights are all 0; some must be positive");
  const Tensor centered = rows - sum(rows * weights, 1, true) / total;
  const Tensor divisor = shares.defined()
                             ? total - options.correction * sum(weights * shares) / total
                             : total - options.correction;
  return matmul(centered * weights, centered.mH()) / clamp_min(divisor, 0);
}

Tensor as_result_for(const Tensor& x, const Tensor& matrix) {
  return squeeze(is_half(x.dtype()) ? to(matrix, x.dtype()) : matrix);
}

}  // namespace

Tensor cov(const Tensor& x, const CovOptions& options) {
  const CalledOp called("cov");
  if (autocasts()) return autocast("cov", cov, x, options);
  return as_result_for(x, covariance_matrix(x, options));
}

Tensor corrcoef(const Tensor& x) {
  const CalledOp called("corrcoef");
  if (autocasts()) return autocast("corrcoef", corrcoef, x);
  const Tensor covariances = covariance_matrix(x, {});
  const Tensor spreads = sqrt(diagonal(covariances).real());
  const Tensor ratios = covariances / spreads / unsqueeze(spreads, 1);
  // Rounding can take them past 1.
  return as_result_for(x, x.is_complex() ? ratios : clamp(ratios, -1, 1));
}

Tensor kron(const Tensor& a, const Tensor& b) {
  const CalledOp called("kron");
  const auto size = [](const Tensor& x, int64_t dim) { return -dim > x.ndim() ? 1 : x.size(dim); };
  // Each axis of the result is one of a and then one of b.
  Shape left;
  Shape right;
  Shape joined;
  for (int64_t dim = -std::max(a.ndim(), b.ndim()); dim < 0; ++dim) {
    const Shape pair = {size(a, dim), size(b, dim)};
    joined.push_back(checked_numel("kron", pair));
    for (const int64_t each : {pair[0], int64_t{1}}) left.push_back(each);
    for (const int64_t each : {int64_t{1}, pair[1]}) right.push_back(each);
  }
  return reshape(reshape(a, left) * reshape(b, right), joined);
}

Tensor diag_embed(const Tensor& x, int64_t offset, int64_t dim1, int64_t dim2) {
  constexpr const char* op = "diag_embed";
  const CalledOp called(op);
  if (x.ndim() == 0) fail("{}: the input has no axes; its last one must hold the diagonal", op);
  const int64_t first = wrap_axis(op, dim1, x.ndim() + 1);
  const int64_t second = wrap_axis(op, dim2, x.ndim() + 1);
  if (first == second) fail("{}: dim1 and dim2 are both axis {}; they must differ", op, first);
  const int64_t side = add_sizes(op, x.size(-1), std::abs(std::max(offset, -INT64_MAX)));
  Shape shape = x.shape();
  shape.erase(shape.size() - 1);
  shape.insert(std::min(first, second), side);
  shape.insert(std::max(first, second), side);
  const Tensor y = zeros(shape, x.options());
  launch_copy(op, diagonal(alias(y), offset, first, second), x);
  return record(op, y, {x}, saved(),
                [=](const Tensor& grad) { return diagonal(grad, offset, first, second); });
}

Tensor linalg::cross(const Tensor& a, const Tensor& b, int64_t dim) {
  const CalledOp called("cross");
  if (a.ndim() != b.ndim() || a.size(dim) != 3 || b.size(dim) != 3) {
    fail("cross: the shapes are {} and {}; they must have as many axes, and size 3 along axis {}",
         a.shape(), b.shape(), dim);
  }
  // Halves would round both products before they cancel.
  const std::vector<Tensor> u = unbind(in_float32(a), dim);
  const std::vector<Tensor> v = unbind(in_float32(b), dim);
  const auto minor = [&](size_t i, size_t j) { return u[i] * v[j] - u[j] * v[i]; };
  return to(stack({minor(1, 2), minor(2, 0), minor(0, 1)}, dim),
            promote_types(a.dtype(), b.dtype()));
}

}  // namespace spool
