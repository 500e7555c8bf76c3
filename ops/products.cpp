#include <spool/autograd/parts.h>
#include <spool/backends/kernels/matmul.h>
#include <spool/backends/tf32.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementwise.h>
#include <spool/ops/products.h>
#include <spool/ops/reductions.h>
#include <spool/ops/support.h>
#include <spool/ops/views.h>

#include <utility>

namespace spool {

using namespace detail;

namespace {

using kernel::MatrixLayout;

/// A tensor of two or more axes, or its transpose. A rule would otherwise make a view for each.
struct Factor {
  const Tensor& tensor;
  bool transposed = false;

  Factor t() const { return {tensor, !transposed}; }
};

/// The last two axes of a factor.
struct Grid {
  explicit Grid(const Factor& x) {
    const View& view = impl_of(x.tensor);
    const int64_t* sizes = view.shape.end() - 2;
    const int64_t* strides = view.strides.end() - 2;
    const int first = x.transposed ? 1 : 0;
    rows = sizes[first];
    columns = sizes[1 - first];
    down = strides[first];
    along = strides[1 - first];
  }

  bool has_packed_rows() const {
    return (columns == 1 || along == 1) && (rows == 1 || down >= columns);
  }
  /// Whether a BLAS could read one such matrix where it lies.
  bool is_usable() const {
    return has_packed_rows() || ((rows == 1 || down == 1) && columns > 1 && along >= rows);
  }
  MatrixLayout layout() const {
    return has_packed_rows() ? MatrixLayout{false, rows == 1 ? columns : down}
                             : MatrixLayout{true, along};
  }

  int64_t rows, columns, down, along;
};

Shape batch_shape(const Tensor& x) {
  Shape batch;
  for (int64_t axis = 0; axis + 2 < x.ndim(); ++axis) batch.push_back(shape_of(x)[axis]);
  return batch;
}

/// The one stride that walks the matrices of `x` as broadcast to `batch`, or -1 if there is none.
int64_t batch_stride(const View& x, const Shape& batch) {
  int64_t stride = 0;
  int64_t count = 1;
  for (int64_t back = 1; back <= batch.size(); ++back) {
    const int64_t size = batch[batch.size() - back];
    if (size == 1) continue;
    const int64_t axis = x.ndim() - 2 - back;
    const int64_t here = axis >= 0 && x.shape[axis] != 1 ? x.strides[axis] : 0;
    if (count == 1) stride = here;
    if (here != stride * count) return -1;
    count *= size;
  }
  return stride;
}

/// Fills `layout` if a BLAS could read `x` where it lies.
bool find_layout(const Factor& x, const Shape& batch, MatrixLayout& layout) {
  const Grid grid(x);
  layout = grid.layout();
  layout.batch_stride = batch_stride(impl_of(x.tensor), batch);
  return grid.is_usable() && layout.batch_stride >= 0;
}

/// A copy of `x` that does have a layout. It repeats matrices only if the batch needs that.
Tensor packed(const char* op, const Factor& x, const Shape& batch, MatrixLayout& layout) {
  const Tensor& source = x.tensor;
  Shape shape = shape_of(source);
  const int64_t count = checked_numel(op, batch_shape(source));
  if (count != 1 && count != checked_numel(op, batch)) {
    shape = batch;
    shape.push_back(source.size(-2));
    shape.push_back(source.size(-1));
  }
  Tensor copy = allocate(op, shape, source.dtype(), source.device());
  launch_copy(op, copy, source);
  find_layout({copy, x.transposed}, batch, layout);
  return copy;
}

/// Where one b serves a batch whose rows lie evenly, the batch is one tall product.
void fold_batch(kernel::Matmul& kernel) {
  MatrixLayout& a = kernel.a;
  if (kernel.b.batch_stride != 0 || a.transposed) return;
  if (kernel.m == 1 && a.batch_stride >= kernel.k) a.leading = a.batch_stride;
  if (a.batch_stride != kernel.m * a.leading) return;
  kernel.m *= std::exchange(kernel.batch, 1);
  a.batch_stride = 0;
}

[[gnu::noinline]] Tensor launch_batch(const char* op, kernel::Matmul kernel, const Factor& a,
                                      const Factor& b, const Tensor& bias) {
  const Shape batch = broadcast_shapes(op, batch_shape(a.tensor), batch_shape(b.tensor));
  kernel.batch = checked_numel(op, batch);
  Shape shape = batch;
  shape.push_back(kernel.m);
  shape.push_back(kernel.n);
  Tensor out = allocate(op, shape, a.tensor.dtype(), a.tensor.device());
  if (out.numel() == 0) return out;
  if (kernel.k == 0) {
    bias.defined() ? launch_copy(op, out, bias) : launch_fill(op, out, 0);
    return out;
  }

  Tensor a_copy;
  Tensor b_copy;
  if (!find_layout(a, batch, kernel.a)) a_copy = packed(op, a, batch, kernel.a);
  if (!find_layout(b, batch, kernel.b)) b_copy = packed(op, b, batch, kernel.b);
  if (kernel.batch > 1) fold_batch(kernel);
  launch(op, kernel, {out},
         {a_copy.defined() ? a_copy : a.tensor, b_copy.defined() ? b_copy : b.tensor, bias});
  return out;
}

kernel::Matmul kernel_for(const Factor& a, const Factor& b) {
  const Grid left(a);
  const Grid right(b);
  return {.m = left.rows,
          .n = right.columns,
          .k = left.columns,
          .a = left.layout(),
          .b = right.layout(),
          .tf32 = allow_tf32()};
}

/// Whether this is one matrix, not empty, that a BLAS could read where it lies.
bool is_plain(const Factor& x) {
  return x.tensor.ndim() == 2 && x.tensor.numel() != 0 && Grid(x).is_usable();
}

Tensor launch_product(const char* op, const Factor& a, const Factor& b, const Tensor& bias) {
  const kernel::Matmul kernel = kernel_for(a, b);
  // Two plain matrices skip the work on batch shapes, which would outweigh a small product.
  if (!is_plain(a) || !is_plain(b)) return launch_batch(op, kernel, a, b, bias);
  Tensor out = allocate(op, {kernel.m, kernel.n}, a.tensor.dtype(), a.tensor.device());
  launch(op, kernel, {out}, {a.tensor, b.tensor, bias});
  return out;
}

Tensor product(const char* op, const Factor& a, const Factor& b, const Tensor& bias = {});

/// How an operand entered a product, and whether its memory is column-major.
struct Orientation {
  explicit Orientation(const Factor& x) : transposed(x.transposed) {
    const View& view = impl_of(x.tensor);
    column_major = view.strides[view.ndim() - 2] == 1 && view.strides.back() > 1;
  }
  bool transposed;
  bool column_major;
};

/// Gives `left` times `right` as an operand's gradient, in that operand's own layout: a weight can
/// then keep it, and an optimiser read it, without a copy.
void give_product(Step& step, size_t input, Orientation operand, const char* op, const Factor& left,
                  const Factor& right) {
  const bool is_swapped = operand.transposed != operand.column_major;
  const Factor a = is_swapped ? right.t() : left;
  const Factor b = is_swapped ? left.t() : right;
  // A weight that is used again and again, as in a recurrent network, needs no pass to add up.
  const Tensor* total = private_gradient_so_far(step, input);
  if (total != nullptr && is_plain(a) && is_plain(b) && is_plain({*total}) &&
      total->dtype() >= float32 && Grid({*total, operand.column_major}).has_packed_rows()) {
    kernel::Matmul kernel = kernel_for(a, b);
    kernel.accumulates = true;
    return launch(op, kernel, {*total}, {a.tensor, b.tensor});
  }
  Tensor result = product(op, a, b);
  step.give(input, operand.column_major ? mT(std::exchange(result, {})) : std::move(result));
}

Tensor stacked_rows(const Tensor& x) { return flatten(x, 0, -2); }

/// The differentiable product of checked operands. `bias` is contiguous, with one element a column.
Tensor product(const char* op, const Factor& a, const Factor& b, const Tensor& bias) {
  Tensor out = launch_product(op, a, b, bias);
  if (!is_recording({a.tensor, b.tensor, bias})) return out;

  // The gradient of a b that a batch shares is one deep product, and not a sum of many.
  const bool shares_b = b.tensor.ndim() == 2 && a.tensor.ndim() > 2 && !a.transposed;
  auto rule = [op, shares_b, left = Orientation(a), right = Orientation(b)](Step& step) {
    const Tensor& a = step.saved(0);
    const Tensor& b = step.saved(1);
    Tensor grad = step.take_grad();
    // That of a sum arrives broadcast, and is better copied once than for each product.
    if (!Grid(Factor{grad}).is_usable()) grad = contiguous(grad);
    if (step.wants(0)) give_product(step, 0, left, op, {grad}, {b, !right.transposed});
    if (step.wants(1) && shares_b) {
      give_product(step, 1, right, op, {stacked_rows(a), true}, {stacked_rows(grad)});
    } else if (step.wants(1)) {
      give_product(step, 1, right, op, {a, !left.transposed}, {grad});
    }
    step.give(2, std::move(grad));
  };
  return record_one(op, out, {a.tensor, b.tensor, bias},
                    saved(needed_by(b.tensor, a.tensor), needed_by(a.tensor, b.tensor)),
                    RuleRef(rule));
}

void check_alike(const char* op, const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) {
    fail("{}: dtypes {} and {} differ; convert one with to()", op, a.dtype(), b.dtype());
  }
  if (a.device() != b.device()) {
    fail("{}: operands are on {} and {}; move one with to()", op, a.device(), b.device());
  }
  if (a.dtype() == bool_) fail("{}: bool has no products; convert with to(int64)", op);
}

void check_ranks(const char* op, const Tensor& a, int64_t a_ndim, const Tensor& b, int64_t b_ndim) {
  if (a.ndim() != a_ndim || b.ndim() != b_ndim) {
    fail(
        "{}: needs operands of {} and {} axes, but their shapes are {} and {}; matmul takes others",
        op, a_ndim, b_ndim, shape_of(a), shape_of(b));
  }
}

void check_multipliable(const char* op, const Tensor& a, const Tensor& b) {
  if (a.ndim() == 0 || b.ndim() == 0) {
    fail("{}: shapes {} and {} must each have an axis; use * for a scalar", op, shape_of(a),
         shape_of(b));
  }
  check_alike(op, a, b);
  const int64_t columns = shape_of(a).back();
  const int64_t rows = shape_of(b)[b.ndim() == 1 ? 0 : b.ndim() - 2];
  if (columns != rows) {
    fail("{}: shapes {} and {} cannot be multiplied: the inner sizes are {} and {}", op,
         shape_of(a), shape_of(b), columns, rows);
  }
  for (int64_t back = 3; back <= a.ndim() && back <= b.ndim(); ++back) {
    if (a.size(-back) != b.size(-back) && a.size(-back) != 1 && b.size(-back) != 1) {
      fail("{}: shapes {} and {} do not broadcast: axis {} is {} and {}, and neither is 1", op,
           shape_of(a), shape_of(b), -back, a.size(-back), b.size(-back));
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

Tensor scaled(const Tensor& x, const Scalar& factor) {
  if (factor.to<double>() == 1) return x;
  if (factor.is_floating_point() && !x.is_floating_point()) {
    fail("addmm: {} tensors cannot be scaled by {}; pass an integer", x.dtype(), factor);
  }
  return x * factor;
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) { return multiply("matmul", a, b); }

Tensor Tensor::matmul(const Tensor& other) const { return spool::matmul(*this, other); }
Tensor Tensor::dot(const Tensor& other) const { return spool::dot(*this, other); }
Tensor Tensor::mv(const Tensor& vector) const { return spool::mv(*this, vector); }
Tensor Tensor::mm(const Tensor& other) const { return spool::mm(*this, other); }
Tensor Tensor::bmm(const Tensor& other) const { return spool::bmm(*this, other); }
Tensor Tensor::outer(const Tensor& other) const { return spool::outer(*this, other); }

Tensor matmul_out(const Tensor& out, const Tensor& a, const Tensor& b) {
  return write_out("matmul_out", out, multiply("matmul_out", a, b));
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (x.ndim() == 0 || weight.ndim() == 0 || weight.ndim() > 2 ||
      shape_of(x).back() != shape_of(weight).back()) {
    fail("linear: an input of shape {} does not fit a weight of shape {}, which is [out, in]",
         shape_of(x), shape_of(weight));
  }
  check_alike("linear", x, weight);
  if (bias.defined()) check_alike("linear", x, bias);
  if (weight.ndim() == 2 && (!bias.defined() || is_row_of(bias, shape_of(weight)[0]))) {
    const Tensor row = bias.defined() ? contiguous(bias) : bias;
    if (x.ndim() == 1) return squeeze(product("linear", {unsqueeze(x, 0)}, {weight, true}, row), 0);
    return product("linear", {x}, {weight, true}, row);
  }
  Tensor result = multiply("linear", x, t(weight));
  if (!bias.defined()) return result;
  check_addend("linear", bias, result);
  return std::move(result) + bias;
}

Tensor dot(const Tensor& a, const Tensor& b) {
  check_ranks("dot", a, 1, b, 1);
  return multiply("dot", a, b);
}

Tensor mv(const Tensor& matrix, const Tensor& vector) {
  check_ranks("mv", matrix, 2, vector, 1);
  return multiply("mv", matrix, vector);
}

Tensor mm(const Tensor& a, const Tensor& b) {
  check_ranks("mm", a, 2, b, 2);
  return multiply("mm", a, b);
}

Tensor bmm(const Tensor& a, const Tensor& b) {
  check_ranks("bmm", a, 3, b, 3);
  if (a.size(0) != b.size(0)) {
    fail("bmm: shapes {} and {} have different batch sizes; matmul broadcasts", shape_of(a),
         shape_of(b));
  }
  return multiply("bmm", a, b);
}

Tensor outer(const Tensor& a, const Tensor& b) {
  if (a.ndim() != 1 || b.ndim() != 1) {
    fail("outer: needs two vectors, but the shapes are {} and {}", shape_of(a), shape_of(b));
  }
  return unsqueeze(a, 1) * b;
}

Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, const Scalar& beta,
             const Scalar& alpha) {
  check_ranks("addmm", a, 2, b, 2);
  check_multipliable("addmm", a, b);
  check_alike("addmm", a, input);
  if (beta.to<double>() == 1 && alpha.to<double>() == 1 && is_row_of(input, b.size(1))) {
    return product("addmm", {a}, {b}, contiguous(input));
  }
  Tensor result = scaled(product("addmm", {a}, {b}), alpha);
  check_addend("addmm", input, result);
  if (beta.to<double>() != 0) return std::move(result) + scaled(input, beta);
  // An empty slice adds nothing, NaN included, and still gives `input` its gradient of zeros.
  if (!is_recording({input})) return result;
  return std::move(result) + sum(narrow(unsqueeze(input, 0), 0, 0, 0));
}

}  // namespace spool
