#include <spool/backends/kernels/quantized_linear.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/index/indexing.h>
#include <spool/ops/linalg/products.h>
#include <spool/ops/linalg/quantized.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/runtime/tf32.h>
#include <spool/tensor/rounding.h>

#include <algorithm>

namespace spool::detail {
namespace {

constexpr int64_t group = quantization_group;
constexpr int largest_value = 127;

/// Calls `body(first, count)` on blocks of the rows of `matrix`, so that it is never widened whole.
template <class Body>
void for_each_block(const Tensor& matrix, const Body& body) {
  constexpr int64_t block_elements = 1 << 21;
  const int64_t rows = std::max<int64_t>(block_elements / std::max<int64_t>(matrix.size(1), 1), 1);
  for (int64_t first = 0; first < matrix.size(0); first += rows) {
    body(first, std::min(rows, matrix.size(0) - first));
  }
}

/// From [..., K] to [..., groups, group], with zeros to fill the last group.
Tensor in_groups(const Tensor& rows) {
  const int64_t width = rows.size(-1);
  const int64_t groups = ceil_div(width, group);
  const Tensor padded = width % group == 0 ? rows : pad(rows, {0, groups * group - width});
  return padded.unflatten(-1, {groups, group});
}

Tensor from_groups(const Tensor& groups, int64_t width) {
  return groups.flatten(-2).narrow(-1, 0, width);
}

/// In the dtype that `dtype` is summed in.
Tensor widened(const Tensor& values, const Tensor& scales, DType dtype) {
  const Tensor factors = scales.to(compute_type(dtype)).unsqueeze(-1);
  return from_groups(in_groups(values) * factors, values.size(-1));
}

void check_matrix(const char* op, const QuantizedMatrix& matrix) {
  const auto& [values, scales] = matrix;
  if (values.dtype() != int8 || values.ndim() != 2 || !scales.is_floating_point() ||
      shape_of(scales) != Shape{values.size(0), ceil_div(values.size(1), group)}) {
    fail(
        "{}: an 8-bit weight is an int8 matrix with a floating scale for each {} values of a row, "
        "but this has {} {} and scales of {} {}; make it with nn::quantize",
        op, group, values.dtype(), shape_of(values), scales.dtype(), shape_of(scales));
  }
}

Shape with_last(const Tensor& x, int64_t size) {
  Shape shape = x.shape();
  shape[x.ndim() - 1] = size;
  return shape;
}

/// x W^T + bias. It records nothing.
Tensor project(const char* op, const Tensor& x, const QuantizedMatrix& weight, const Tensor& bias) {
  const NoGrad no_grad;
  const DType wide = compute_type(x.dtype());
  const Tensor wide_x = contiguous(in_float32(x));
  const Tensor wide_bias = bias.defined() ? contiguous(in_float32(bias)) : bias;
  Tensor y = allocate(op, with_last(x, weight.values.size(0)), x.dtype(), x.device());
  if (x.numel() > 0 && has_kernel<kernel::QuantizedLinear>(x.device(), x.dtype())) {
    launch(op, kernel::QuantizedLinear{allow_tf32()}, {y},
           {wide_x, contiguous(weight.values), contiguous(to(weight.scales, wide)), wide_bias});
    return y;
  }
  for_each_block(weight.values, [&](int64_t first, int64_t count) {
    const auto part = [&](const Tensor& all) { return all.narrow(0, first, count); };
    const Tensor rows = widened(part(weight.values), part(weight.scales), wide);
    y.narrow(-1, first, count).copy_(linear(wide_x, rows, bias.defined() ? part(wide_bias) : bias));
  });
  return y;
}

/// y W. It records nothing.
Tensor project_back(const Tensor& y, const QuantizedMatrix& weight) {
  const NoGrad no_grad;
  const DType wide = compute_type(y.dtype());
  Tensor sum;
  for_each_block(weight.values, [&](int64_t first, int64_t count) {
    const auto part = [&](const Tensor& all) { return all.narrow(0, first, count); };
    const Tensor term = matmul(in_float32(y.narrow(-1, first, count)),
                               widened(part(weight.values), part(weight.scales), wide));
    sum = sum.defined() ? std::move(sum) + term : term;
  });
  return sum.defined() ? to(sum, y.dtype())
                       : zeros(with_last(y, weight.values.size(1)), y.options());
}

/// Each direction is the other's derivative, so the tape keeps only the 8-bit weight.
Tensor recorded_product(const char* op, kernel::Pass pass, const Tensor& x,
                        const QuantizedMatrix& weight, const Tensor& bias) {
  const NoAutocast no_autocast;
  const bool is_forward = pass == kernel::Pass::forward;
  const Tensor y = is_forward ? project(op, x, weight, bias) : project_back(x, weight);
  const kernel::Pass other = is_forward ? kernel::Pass::backward : kernel::Pass::forward;
  return record(
      op, y, {x, bias}, saved(weight.values, weight.scales),
      [op, other](const Tensor& grad, Wanted wanted, const Tensor& values, const Tensor& scales) {
        return Gradients{
            wanted[0] ? recorded_product(op, other, grad, {values, scales}, {}) : Tensor(),
            wanted[1] ? grad : Tensor()};
      });
}

}  // namespace

QuantizedMatrix allocate_quantized(const Tensor& weight) {
  return {allocate("quantize", shape_of(weight), int8, weight.device()),
          allocate("quantize", with_last(weight, ceil_div(weight.size(1), group)), float32,
                   weight.device())};
}

QuantizedMatrix quantize_matrix(const Tensor& weight) {
  const NoGrad no_grad;
  QuantizedMatrix matrix = allocate_quantized(weight);
  for_each_block(weight, [&](int64_t first, int64_t count) {
    const Tensor groups = in_groups(weight.narrow(0, first, count).to(float32));
    const Tensor scales = abs(groups).amax(-1, true) / largest_value;
    const Tensor steps = round(groups / where(scales > 0, scales, 1));
    // A subnormal scale may have been rounded far down.
    const Tensor values = clamp(steps, -largest_value, largest_value);
    matrix.values.narrow(0, first, count).copy_(from_groups(values, weight.size(1)));
    matrix.scales.narrow(0, first, count).copy_(scales.squeeze(-1));
  });
  return matrix;
}

Tensor dequantize_rows(const char* op, const QuantizedMatrix& matrix, const Tensor& ids,
                       DType dtype) {
  check_matrix(op, matrix);
  const auto rows = [&](const Tensor& all) { return ids.defined() ? embedding(ids, all) : all; };
  return contiguous(to(widened(rows(matrix.values), rows(matrix.scales), dtype), dtype));
}

Tensor quantized_linear(const char* op, const Tensor& x, const QuantizedMatrix& weight,
                        const Tensor& bias) {
  if (autocasts()) {
    const auto narrowed = [&](const Tensor& narrow_x, const Tensor& narrow_bias) {
      return quantized_linear(op, narrow_x, weight, narrow_bias);
    };
    return autocast("linear", narrowed, x, bias);
  }
  check_matrix(op, weight);
  check_floating(op, x);
  const Shape& shape = shape_of(weight.values);
  if (x.ndim() == 0 || x.size(-1) != shape[1]) {
    fail("{}: an input of shape {} does not fit a weight of shape {}, which is [out, in]", op,
         shape_of(x), shape);
  }
  if (x.device() != weight.values.device()) {
    fail("{}: the input is on {} and the weight on {}; move one with to", op, x.device(),
         weight.values.device());
  }
  if (bias.defined() && (bias.dtype() != x.dtype() || shape_of(bias) != Shape{shape[0]})) {
    fail("{}: the bias is {} {}, and this input needs {} [{}]; convert one with to", op,
         bias.dtype(), shape_of(bias), x.dtype(), shape[0]);
  }
  return recorded_product(op, kernel::Pass::forward, x, weight, bias);
}

}  // namespace spool::detail
