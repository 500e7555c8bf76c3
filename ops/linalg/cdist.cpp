// Distances between the rows of two matrices. They come from differences, since |a|^2 + |b|^2 - 2ab
// loses the distance between near points. The usual norms have a kernel. Otherwise only a block of
// differences exists at a time, and a derivative of any order computes them again.

#include <spool/autograd/backward.h>
#include <spool/backends/kernels/distance.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace spool {

using namespace detail;

namespace {

using Tensors = std::vector<Tensor>;
/// Its arguments and results broadcast to the differences' shape, [..., P, R, M]. A result is
/// summed over the axes that it is broadcast along.
using BlockFunction = std::function<Tensors(const Tensors&)>;

/// This many differences stay in the cache.
constexpr int64_t block_size = 1 << 18;

/// Cuts `axis`, which counts from the end, of the tensors that are not broadcast along it.
Tensors narrowed(Tensors tensors, int64_t axis, int64_t start, int64_t length) {
  for (Tensor& x : tensors) {
    if (x.ndim() >= -axis && x.size(axis) != 1) x = narrow(x, axis, start, length);
  }
  return tensors;
}

/// Halving the longest axis gives square blocks, which have the least to add to each gradient.
void add_blocks(const BlockFunction& f, Shape block, const Tensors& inputs, const Tensors& totals) {
  int64_t* const longest = std::max_element(block.begin(), block.end() - 1);
  if (*longest == 1 || checked_numel("cdist", block) <= block_size) {
    Tensors wide;
    for (const Tensor& x : inputs) wide.push_back(in_float32(x));
    const Tensors results = f(wide);
    for (size_t i = 0; i < totals.size(); ++i) {
      if (results[i].defined()) totals[i].add_(results[i]);
    }
    return;
  }
  const int64_t axis = longest - block.end();
  const int64_t half = *longest / 2;
  for (const auto& [start, length] :
       {std::pair<int64_t, int64_t>{0, half}, {half, *longest - half}}) {
    *longest = length;
    add_blocks(f, block, narrowed(inputs, axis, start, length),
               narrowed(totals, axis, start, length));
  }
}

/// From the `count` arguments of `f` and its results' gradients to the `wanted` arguments' own.
BlockFunction derivative_of(BlockFunction f, size_t count, std::vector<size_t> wanted) {
  return [f = std::move(f), count, wanted = std::move(wanted)](Tensors arguments) {
    GradOptions options = {.create_graph = is_grad_enabled(), .allow_unused = true};
    const GradMode recording(true);
    Tensors variables;
    for (const size_t i : wanted) {
      if (!arguments[i].requires_grad()) arguments[i] = detach(arguments[i]).requires_grad_();
      variables.push_back(arguments[i]);
    }
    const Tensors results =
        f({arguments.begin(), arguments.begin() + static_cast<ptrdiff_t>(count)});
    Tensors outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].defined() || !results[i].requires_grad()) continue;
      outputs.push_back(results[i]);
      options.grad_outputs.push_back(arguments[count + i]);
    }
    return outputs.empty() ? Tensors(wanted.size()) : grad(outputs, variables, options);
  };
}

void propagate_blockwise(Step& step, const BlockFunction& f, const Shape& differences, size_t count,
                         Tensors grads);

/// The results of `f`, of these `shapes`, over all the `differences`. It saves only the inputs,
/// and widens halves a block at a time.
Tensors blockwise(const BlockFunction& f, const Shape& differences, const Tensors& inputs,
                  const std::vector<Shape>& shapes) {
  Tensors results;
  const TensorOptions options = {compute_type(inputs[0].dtype()), inputs[0].device()};
  for (const Shape& shape : shapes) results.push_back(zeros(shape, options));
  {
    const NoGrad no_grad;
    Tensors values;
    for (const Tensor& x : inputs) values.push_back(detach(x));
    add_blocks(f, differences, values, results);
  }
  auto rule = [f, differences, count = inputs.size()](Step& step) {
    propagate_blockwise(step, f, differences, count, step.take_grads());
  };
  return record_many("cdist", results, inputs, inputs, RuleRef(rule));
}

/// The rule for results of `f` that have these `grads`. The step saved the `count` arguments.
void propagate_blockwise(Step& step, const BlockFunction& f, const Shape& differences, size_t count,
                         Tensors grads) {
  Tensors arguments;
  std::vector<size_t> wanted;
  std::vector<Shape> wanted_shapes;
  for (size_t i = 0; i < count; ++i) {
    arguments.push_back(step.saved(i));
    if (!step.needs_grad(i)) continue;
    wanted.push_back(i);
    wanted_shapes.push_back(step.saved(i).shape());
  }
  for (Tensor& grad : grads) arguments.push_back(std::move(grad));
  grads = blockwise(derivative_of(f, count, wanted), differences, arguments, wanted_shapes);
  for (size_t i = 0; i < wanted.size(); ++i) step.add_grad(wanted[i], std::move(grads[i]));
}

BlockFunction norm_of_differences(double p) {
  return [p](const Tensors& x) { return Tensors{norm(x[0] - x[1], p, -1, true)}; };
}

using Norm = kernel::Distances::Norm;

std::optional<Norm> kernel_norm(double p) {
  if (p == 2) return Norm::euclidean;
  if (p == 1) return Norm::manhattan;
  if (std::isinf(p)) return Norm::maximum;
  return std::nullopt;
}

/// The batch axes of `differences`, and then a matrix.
Shape batch_of(Shape differences, int64_t rows, int64_t columns) {
  differences.erase(differences.size() - 1);
  differences[differences.size() - 2] = rows;
  differences.back() = columns;
  return differences;
}

/// The matrices of the two operands, which are [..., P, 1, M] and [..., 1, R, M], over one batch.
std::array<Tensor, 2> as_matrices(const Tensor& a, const Tensor& b, const Shape& differences) {
  const auto expanded = [&](const Tensor& x) {
    return expand(x, batch_of(differences, x.size(-2), x.size(-1)));
  };
  return {expanded(squeeze(detach(a), -2)), expanded(squeeze(detach(b), -3))};
}

/// Passes on first derivatives and returns true, if the kernel can give them in little memory.
bool propagate_by_kernel(Step& step, Norm norm, const Shape& differences, const Tensor& grad) {
  if (norm == Norm::maximum || is_recording({step.saved(0), step.saved(1), grad})) return false;
  const std::array<Tensor, 2> points = as_matrices(step.saved(0), step.saved(1), differences);
  // A broadcast operand gets a gradient for each matrix of the batch, which the pass sums.
  const int64_t budget =
      block_size + 2 * (grad.numel() + step.saved(0).numel() + step.saved(1).numel());
  for (const size_t input : {0, 1}) {
    if (step.needs_grad(input) && points[input].numel() > budget) return false;
  }
  for (const size_t input : {0, 1}) {
    if (!step.needs_grad(input)) continue;
    const Tensor& x = points[input];
    const Tensor result = allocate("cdist", x.shape(), compute_type(x.dtype()), x.device());
    launch("cdist", kernel::Distances{kernel::Pass::backward, norm}, {result},
           {points[1 - input], x, input == 0 ? mT(grad) : grad});
    step.add_grad(input, unsqueeze(result, input == 0 ? -2 : -3));
  }
  return true;
}

Tensor distances_by_kernel(const Tensors& points, const Shape& differences, double p, Norm norm) {
  const auto [a, b] = as_matrices(points[0], points[1], differences);
  const Tensor out =
      allocate("cdist", batch_of(differences, a.size(-2), b.size(-2)), a.dtype(), a.device());
  launch("cdist", kernel::Distances{kernel::Pass::forward, norm}, {out}, {a, b});
  auto rule = [differences, p, norm](Step& step) {
    const Tensor grad = step.take_grad();
    if (propagate_by_kernel(step, norm, differences, grad)) return;
    propagate_blockwise(step, norm_of_differences(p), differences, 2, {unsqueeze(grad, -1)});
  };
  return record_one("cdist", out, points, points, RuleRef(rule));
}

}  // namespace

Tensor cdist(const Tensor& a, const Tensor& b, double p) {
  const CalledOp called("cdist");
  if (autocasts()) return autocast("cdist", cdist, a, b, p);
  check_floating("cdist", a);
  check_floating("cdist", b);
  if (a.ndim() < 2 || b.ndim() < 2 || a.size(-1) != b.size(-1)) {
    fail("cdist: the shapes are {} and {}; they must be [..., P, M] and [..., R, M]", a.shape(),
         b.shape());
  }
  if (!(p >= 0)) fail("cdist: p is {}; it must be 0 or more", p);
  const DType dtype = promote_types(a.dtype(), b.dtype());
  Tensors points = {to(a, dtype).unsqueeze(-2), to(b, dtype).unsqueeze(-3)};
  const Shape differences = broadcast_shapes("cdist", points[0].shape(), points[1].shape());
  const int64_t count = checked_numel("cdist", differences);
  if (count == 0) return sum(points[0] - points[1], -1);
  const std::optional<Norm> usual = kernel_norm(p);
  const bool uses_kernel = usual && has_kernel<kernel::Distances>(a.device(), dtype);
  if (!uses_kernel && count <= block_size) {
    return to(norm(in_float32(points[0]) - in_float32(points[1]), p, -1), dtype);
  }

  // That path allows a write to the inputs before the backward pass, so these must too.
  if (is_recording(points)) points = {clone(points[0]), clone(points[1])};
  if (uses_kernel) return distances_by_kernel(points, differences, p, *usual);
  Shape shape = differences;
  shape.back() = 1;
  return to(squeeze(blockwise(norm_of_differences(p), differences, points, {shape})[0], -1), dtype);
}

}  // namespace spool
