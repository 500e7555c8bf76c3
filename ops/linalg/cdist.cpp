// Distances between the rows of two matrices. They come from differences, since |a|^2 + |b|^2 - 2ab
// loses the distance between near points. Only a block of differences exists at a time: a
// derivative of any order computes them again.

#include <spool/autograd/backward.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <functional>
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
    Tensors arguments;
    std::vector<size_t> wanted;
    std::vector<Shape> wanted_shapes;
    for (size_t i = 0; i < count; ++i) {
      arguments.push_back(step.saved(i));
      if (!step.needs_grad(i)) continue;
      wanted.push_back(i);
      wanted_shapes.push_back(step.saved(i).shape());
    }
    for (Tensor& grad : step.take_grads()) arguments.push_back(std::move(grad));
    Tensors grads =
        blockwise(derivative_of(f, count, wanted), differences, arguments, wanted_shapes);
    for (size_t i = 0; i < wanted.size(); ++i) step.add_grad(wanted[i], std::move(grads[i]));
  };
  return record_many("cdist", results, inputs, inputs, RuleRef(rule));
}

}  // namespace

Tensor cdist(const Tensor& a, const Tensor& b, double p) {
  const CalledOp called("cdist");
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
  if (count <= block_size) {
    return to(norm(in_float32(points[0]) - in_float32(points[1]), p, -1), dtype);
  }

  // A small call allows a write to its inputs before the backward pass, so this path must too.
  if (is_recording(points)) points = {clone(points[0]), clone(points[1])};
  Shape shape = differences;
  shape.back() = 1;
  const auto distances = [p](const Tensors& x) { return Tensors{norm(x[0] - x[1], p, -1, true)}; };
  return to(squeeze(blockwise(distances, differences, points, {shape})[0], -1), dtype);
}

}  // namespace spool
