#include <spool/autograd/parts.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/complex/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/linalg/fused_product.h>
#include <spool/ops/linalg/launch_product.h>
#include <spool/ops/linalg/products.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <utility>

namespace spool {

using namespace detail;

namespace {

Tensor product(const char* op, const Factor& a, const Factor& b, const Tensor& bias = {});

/// A bit for each of some axes, counted from the end so that it fits operands that broadcast.
struct AxisSet {
  void insert(int64_t axis) { bits |= uint32_t{1} << (-1 - axis); }
  bool contains(int64_t axis) const { return (bits >> (-1 - axis) & 1) != 0; }
  bool empty() const { return bits == 0; }

  uint32_t bits = 0;
};

/// What the rule has to know of an operand, which it may not have saved.
struct OperandLayout {
  explicit OperandLayout(const Factor& x) : transposed(x.transposed) {
    const View& view = impl_of(x.tensor);
    ndim = static_cast<int8_t>(view.ndim());
    column_major = view.strides[ndim - 2] == 1 && view.strides.back() > 1;
    for (int64_t axis = -ndim; axis < -2; ++axis) {
      if (view.shape[ndim + axis] == 1) continue;
      batch_axes.insert(axis);
      is_expanded |= view.strides[ndim + axis] == 0;
    }
  }

  /// Those that it is not broadcast along.
  AxisSet batch_axes;
  int8_t ndim;
  bool transposed;
  bool column_major;
  bool is_expanded = false;
};

/// The layout of an expanded operand as if it were broadcast, which avoids a gradient of its whole
/// shape. That holds only along the axes that the pass would sum before any hook or `grad()` sees
/// the gradient.
OperandLayout as_broadcast(Step& step, size_t input, OperandLayout operand) {
  const Tensor total = gradient_so_far(step, input);
  operand.batch_axes = {};
  operand.is_expanded = false;
  for (int64_t axis = -operand.ndim; axis < -2; ++axis) {
    if (total.size(axis) == 1) continue;
    if (total.stride(axis) != 0) operand.batch_axes.insert(axis);
    operand.is_expanded |= total.stride(axis) == 0;
  }
  return operand;
}

/// Passes on `left` times `right` as an operand's gradient, in that operand's own layout: a weight
/// can then keep it, and an optimiser read it, without a copy.
void propagate_product(Step& step, size_t input, OperandLayout operand, const char* op,
                       const Factor& left, const Factor& right) {
  const bool is_swapped = operand.transposed != operand.column_major;
  const Factor a = is_swapped ? right.t() : left;
  const Factor b = is_swapped ? left.t() : right;
  // A weight that is used many times, as in a recurrent network, accumulates in the product itself.
  const Tensor* total = private_gradient_so_far(step, input);
  if (total != nullptr && launch_product_into(op, {*total, operand.column_major}, a, b)) return;
  Tensor result = product(op, a, b);
  if (operand.column_major) result = mT(std::exchange(result, {}));
  if (!operand.is_expanded) return step.add_grad(input, std::move(result));
  // The whole sum goes to the first of the matrices that share memory.
  const Shape strides = contiguous_strides(input_shape(step, input));
  step.add_grad_to_window(input, strides, {result.shape(), strides}, result);
}

/// The matrices of `x` stacked by rows along the `summed` axes, in at most `ndim` axes.
Tensor stacked_rows(const Factor& x, AxisSet summed, int64_t ndim) {
  // The common case, a linear layer's weight, needs no reordering.
  if (ndim == 2 && !x.transposed) return flatten(x.tensor, 0, -2);
  const int64_t own = x.tensor.ndim();
  Dims order;
  Shape shape;
  for (int64_t axis = -own; axis < -2; ++axis) {
    if (!summed.contains(axis)) order.push_back(axis);
    if (axis >= -ndim) shape.push_back(summed.contains(axis) ? 1 : x.tensor.size(axis));
  }
  shape.push_back(x.rows());
  for (int64_t axis = -own; axis < -2; ++axis) {
    if (!summed.contains(axis)) continue;
    order.push_back(axis);
    shape.back() *= x.tensor.size(axis);
  }
  shape.push_back(x.columns());
  order.push_back(x.transposed ? -1 : -2);
  order.push_back(x.transposed ? -2 : -1);
  return reshape(std::ranges::is_sorted(order) ? x.tensor : permute(x.tensor, order), shape);
}

/// Computes an operand's gradient from the result's and the `other` operand. Where the operand was
/// broadcast, that is a sum of products, which is computed as one product with a longer inner axis.
void propagate_to_operand(Step& step, size_t input, OperandLayout operand, const char* op,
                          const Tensor& result_grad, const Factor& other) {
  // With both as [depth, size], the gradient of a is grad' other, and that of b is other' grad.
  const auto give = [&](const Factor& grad, const Factor& factor) {
    input == 0 ? propagate_product(step, input, operand, op, grad.t(), factor)
               : propagate_product(step, input, operand, op, factor.t(), grad);
  };
  const bool grad_is_transposed = input == 0;
  if (operand.is_expanded) operand = as_broadcast(step, input, operand);
  AxisSet summed;
  for (int64_t axis = -result_grad.ndim(); axis < -2; ++axis) {
    if (result_grad.size(axis) != 1 && !operand.batch_axes.contains(axis)) summed.insert(axis);
  }
  if (summed.empty()) return give({result_grad, grad_is_transposed}, other);

  Tensor grad = result_grad;
  Tensor factor = is_recording({other.tensor}) ? other.tensor : unexpanded(other.tensor);
  for (int64_t axis = -grad.ndim(); axis < -2; ++axis) {
    if (!summed.contains(axis) || (axis >= -factor.ndim() && factor.size(axis) != 1)) continue;
    // The other operand is the same all along this axis, so it can be taken out of the sum.
    grad = sum(to(grad, compute_type(grad.dtype())), axis, true);
    factor = to(factor, grad.dtype());
  }
  const Factor first = {grad, grad_is_transposed};
  const Factor second = {factor, other.transposed};
  // Stacking copies a transposed factor, which may cost more than the separate products that the
  // pass would sum. But in half precision each of those would be rounded.
  const bool products_are_smaller =
      grad.numel() / std::max<int64_t>(first.rows(), 1) * second.columns() <=
      grad.numel() + factor.numel();
  if (products_are_smaller && (first.transposed || second.transposed) && !is_half(grad.dtype()) &&
      !operand.is_expanded) {
    return give(first, second);
  }
  give({stacked_rows(first, summed, operand.ndim)}, {stacked_rows(second, summed, operand.ndim)});
}

/// `conj`, which copies a matrix that was expanded along the batch only once.
Tensor conjugate_matrices(const Tensor& z) {
  return is_recording({z}) ? conj(z) : expand(conj(unexpanded(z)), shape_of(z));
}

/// Returns `out` as the product of `a` and `b`, which were converted to its dtype for that.
Tensor record_product(const char* op, const Tensor& out, const Factor& a, const Factor& b,
                      const Tensor& bias) {
  auto rule = [op, left = OperandLayout(a), right = OperandLayout(b)](Step& step) {
    Tensor grad = step.take_grad();
    // The gradient of a sum arrives broadcast, so it is copied once here and not for each product.
    if (!has_blas_layout(grad)) grad = contiguous(grad);
    const auto propagate = [&](size_t input, OperandLayout operand, bool transposed) {
      const Tensor& other = step.saved(1 - input);
      if (!other.is_complex() && other.dtype() == grad.dtype()) [[likely]]
        return propagate_to_operand(step, input, operand, op, grad, {other, transposed});
      const Tensor factor =
          other.is_complex() ? conjugate_matrices(other) : to(other, grad.dtype());
      propagate_to_operand(step, input, operand, op, grad, {factor, transposed});
    };
    if (step.needs_grad(0)) propagate(0, left, !right.transposed);
    if (step.needs_grad(1)) propagate(1, right, left.transposed);
    step.add_grad(2, std::move(grad));
  };
  return record_one(op, out, {a.tensor, b.tensor, bias},
                    saved(needed_by(b.tensor, a.tensor), needed_by(a.tensor, b.tensor)),
                    RuleRef(rule));
}

/// The differentiable product of checked operands. `bias` is contiguous, with one element a column.
Tensor product(const char* op, const Factor& a, const Factor& b, const Tensor& bias) {
  Tensor out = launch_product(op, a, b, bias);
  if (!is_recording({a.tensor, b.tensor, bias})) return out;
  return record_product(op, out, a, b, bias);
}

void check_alike(const char* op, const Tensor& first, const Tensor& second) {
  const View& a = impl_of(first);
  const View& b = impl_of(second);
  if (a.dtype != b.dtype) {
    fail("{}: dtypes {} and {} differ; convert one with to()", op, a.dtype, b.dtype);
  }
  if (a.device != b.device) {
    fail("{}: operands are on {} and {}; move one with to()", op, a.device, b.device);
  }
  if (a.dtype == bool_) fail("{}: bool has no products; convert with to(int64)", op);
}

void check_ranks(const char* op, const Tensor& a, int64_t a_ndim, const Tensor& b, int64_t b_ndim) {
  if (a.ndim() != a_ndim || b.ndim() != b_ndim) {
    fail(
        "{}: needs operands of {} and {} axes, but their shapes are {} and {}; matmul takes others",
        op, a_ndim, b_ndim, shape_of(a), shape_of(b));
  }
}

void check_multipliable(const char* op, const Tensor& first, const Tensor& second) {
  const Shape& a = shape_of(first);
  const Shape& b = shape_of(second);
  if (a.empty() || b.empty()) {
    fail("{}: shapes {} and {} must each have an axis; use * for a scalar", op, a, b);
  }
  check_alike(op, first, second);
  const int64_t columns = a.back();
  const int64_t rows = b[b.size() == 1 ? 0 : b.size() - 2];
  if (columns != rows) {
    fail("{}: shapes {} and {} cannot be multiplied: the inner sizes are {} and {}", op, a, b,
         columns, rows);
  }
  for (int64_t back = 3; back <= a.size() && back <= b.size(); ++back) {
    if (a.end()[-back] != b.end()[-back] && a.end()[-back] != 1 && b.end()[-back] != 1) {
      fail("{}: shapes {} and {} do not broadcast: axis {} is {} and {}, and neither is 1", op, a,
           b, -back, a.end()[-back], b.end()[-back]);
    }
  }
}

Tensor multiply(const char* op, const Tensor& a, const Tensor& b) {
  check_multipliable(op, a, b);
  if (a.ndim() > 1 && b.ndim() > 1) return product(op, {a}, {b});
  if (a.ndim() > 1) return squeeze(product(op, {a}, {unsqueeze(b, 1)}), -1);
  if (b.ndim() > 1) return squeeze(product(op, {unsqueeze(a, 0)}, {b}), -2);
  return squeeze(product(op, {unsqueeze(a, 0)}, {unsqueeze(b, 1)}));
}

bool is_row_of(const Tensor& bias, int64_t columns) {
  return bias.ndim() == 1 && bias.numel() == columns;
}

void check_addend(const char* op, const Tensor& addend, const Tensor& result) {
  if (!broadcasts_to(shape_of(addend), shape_of(result))) {
    fail("{}: a term of shape {} does not broadcast to the product's, {}", op, shape_of(addend),
         shape_of(result));
  }
}

/// Beside the product of so many rows, converting the weight takes little time.
constexpr int64_t fewest_rows_to_reconvert = 256;

/// `linear` under Autocast. For many rows the backward pass converts the weight again, so that
/// no narrow copy of it outlives the call.
[[gnu::noinline]] Tensor autocast_linear(const Tensor& x, const Tensor& weight,
                                         const Tensor& bias) {
  if (weight.ndim() != 2 || weight.dtype() != float32 || x.ndim() < 2 ||
      x.numel() / std::max<int64_t>(x.size(-1), 1) < fewest_rows_to_reconvert ||
      (bias.defined() && !is_row_of(bias, weight.size(0)))) {
    return autocast("linear", linear, x, weight, bias);
  }
  const DType dtype = autocast_target("linear", {}).value_or(float32);
  const auto of_narrow = [&](const Tensor& x, const Tensor& bias) {
    const Tensor y =
        linear(x.detach(), to(weight.detach(), dtype), bias.defined() ? bias.detach() : bias);
    return record_product("linear", y, {x}, {weight, true}, bias);
  };
  return autocast("linear", of_narrow, x, bias);
}

bool equals(const Scalar& number, double value) {
  return number.to<Complex<double>>() == Complex<double>(value);
}

Tensor scaled(const Tensor& x, const Scalar& factor) {
  if (equals(factor, 1)) return x;
  if (factor.is_floating_point() && !is_differentiable(x.dtype())) {
    fail("addmm: {} tensors cannot be scaled by {}; pass an integer", x.dtype(), factor);
  }
  return x * factor;
}

/// Halves are scaled in float32, since their product alone may overflow where the result fits.
Tensor scaled_product(const Tensor& a, const Tensor& b, const Scalar& alpha) {
  const auto steps = [alpha](const Tensor& a, const Tensor& b) {
    return scaled(product("addmm", {a}, {b}), alpha);
  };
  if (!holds_halves(a) || equals(alpha, 1)) return steps(a, b);
  return with_halves_widened("addmm", float32, steps, a, b);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  const CalledOp called("matmul");
  if (autocasts()) return autocast("matmul", matmul, a, b);
  return multiply("matmul", a, b);
}

Tensor Tensor::matmul(const Tensor& other) const { return spool::matmul(*this, other); }
Tensor Tensor::dot(const Tensor& other) const { return spool::dot(*this, other); }
Tensor Tensor::mv(const Tensor& vector) const { return spool::mv(*this, vector); }
Tensor Tensor::mm(const Tensor& other) const { return spool::mm(*this, other); }
Tensor Tensor::bmm(const Tensor& other) const { return spool::bmm(*this, other); }
Tensor Tensor::outer(const Tensor& other) const { return spool::outer(*this, other); }

Tensor matmul_out(const Tensor& out, const Tensor& a, const Tensor& b) {
  const CalledOp called("matmul_out");
  return write_out("matmul_out", out, multiply("matmul_out", a, b));
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const CalledOp called("linear");
  if (autocasts()) return autocast_linear(x, weight, bias);
  if (x.ndim() == 0 || weight.ndim() == 0 || weight.ndim() > 2 ||
      shape_of(x).back() != shape_of(weight).back()) {
    fail("linear: an input of shape {} does not fit a weight of shape {}, which is [out, in]",
         shape_of(x), shape_of(weight));
  }
  check_alike("linear", x, weight);
  if (bias.defined()) check_alike("linear", x, bias);
  if (weight.ndim() == 2 && (!bias.defined() || is_row_of(bias, shape_of(weight)[0]))) {
    const Tensor row = bias.defined() ? contiguous(bias) : bias;
    if (Tensor y = fused_linear(x, weight, row, false); y.defined()) return y;
    if (x.ndim() == 1) return squeeze(product("linear", {unsqueeze(x, 0)}, {weight, true}, row), 0);
    return product("linear", {x}, {weight, true}, row);
  }
  Tensor result = multiply("linear", x, t(weight));
  if (!bias.defined()) return result;
  check_addend("linear", bias, result);
  return std::move(result) + bias;
}

Tensor dot(const Tensor& a, const Tensor& b) {
  const CalledOp called("dot");
  if (autocasts()) return autocast("dot", dot, a, b);
  check_ranks("dot", a, 1, b, 1);
  return multiply("dot", a, b);
}

Tensor mv(const Tensor& matrix, const Tensor& vector) {
  const CalledOp called("mv");
  if (autocasts()) return autocast("mv", mv, matrix, vector);
  check_ranks("mv", matrix, 2, vector, 1);
  return multiply("mv", matrix, vector);
}

Tensor mm(const Tensor& a, const Tensor& b) {
  const CalledOp called("mm");
  if (autocasts()) return autocast("mm", mm, a, b);
  check_ranks("mm", a, 2, b, 2);
  return multiply("mm", a, b);
}

Tensor bmm(const Tensor& a, const Tensor& b) {
  const CalledOp called("bmm");
  if (autocasts()) return autocast("bmm", bmm, a, b);
  check_ranks("bmm", a, 3, b, 3);
  if (a.size(0) != b.size(0)) {
    fail("bmm: shapes {} and {} have different batch sizes; matmul broadcasts", shape_of(a),
         shape_of(b));
  }
  return multiply("bmm", a, b);
}

Tensor outer(const Tensor& a, const Tensor& b) {
  const CalledOp called("outer");
  if (a.ndim() != 1 || b.ndim() != 1) {
    fail("outer: needs two vectors, but the shapes are {} and {}", shape_of(a), shape_of(b));
  }
  return unsqueeze(a, 1) * b;
}

Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, const Scalar& beta,
             const Scalar& alpha) {
  const CalledOp called("addmm");
  if (autocasts()) return autocast("addmm", addmm, input, a, b, beta, alpha);
  check_ranks("addmm", a, 2, b, 2);
  check_multipliable("addmm", a, b);
  check_alike("addmm", a, input);
  for (const Scalar& factor : {beta, alpha}) {
    if (factor.is_complex()) check_holds("addmm", a.dtype(), factor);
  }
  if (equals(beta, 1) && equals(alpha, 1)) {
    if (is_row_of(input, b.size(1))) return product("addmm", {a}, {b}, contiguous(input));
    if (Tensor y = fused_addmm(input, a, b); y.defined()) return y;
  }
  Tensor result = scaled_product(a, b, alpha);
  check_addend("addmm", input, result);
  if (equals(beta, 1)) return to(std::move(result) + input, a.dtype());
  if (!equals(beta, 0)) {
    return to(std::move(result) + scaled(in_float32(input), beta), a.dtype());
  }
  result = to(result, a.dtype());
  // An empty slice adds nothing, NaN included, and still gives `input` its gradient of zeros.
  if (!is_recording({input})) return result;
  return std::move(result) + sum(narrow(unsqueeze(input, 0), 0, 0, 0));
}

}  // namespace spool
