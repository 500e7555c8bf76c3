#include <spool/backends/kernels/fused_matmul.h>
#include <spool/ops/linalg/fused_product.h>
#include <spool/ops/linalg/launch_product.h>
#include <spool/ops/support.h>
#include <spool/ops/weight_cache.h>

namespace spool::detail {
namespace {

constexpr std::string_view panels_form = "packed panels";

/// A smaller weight is packed about as soon as its form is found.
constexpr int64_t fewest_kept_elements = 1 << 14;

bool is_like(const Tensor& x, const Tensor& model) {
  return x.dtype() == model.dtype() && x.device() == model.device();
}

/// Whether the operands fit each other, and the rows of `x` make one matrix.
bool is_one_product(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return x.ndim() >= 2 && x.numel() > 0 && x.is_contiguous() && is_like(x, weight) &&
         is_plain({weight}) && x.size(-1) == weight.size(1) &&
         (!bias.defined() || (is_like(bias, weight) && shape_of(bias) == Shape(weight.size(0)) &&
                              bias.is_contiguous()));
}

Tensor kept_panels(const kernel::Matmul& kernel, const Tensor& weight, int64_t size) {
  if (size == 0 || weight.numel() < fewest_kept_elements) return {};
  const WeightForm form = {panels_form, {}, size * element_size(float32), packed_product_limit};
  return cached_form(weight, form, [&] {
    Tensor panels = allocate("linear", size, float32, weight.device());
    launch("linear", kernel::PackPanels{kernel}, {panels}, {weight});
    return panels;
  });
}

}  // namespace

Tensor fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias, bool rectifies) {
  if ((!rectifies && weight.numel() < fewest_kept_elements) ||
      !has_kernel<kernel::FusedMatmul>(weight.device(), weight.dtype())) {
    return {};
  }
  kernel::FusedMatmul kernel;
  cpu::FusedProductPlan plan;
  if (!is_recording({x, weight, bias}) && is_one_product(x, weight, bias)) {
    kernel = {kernel_for({x}, {weight, true}), false, rectifies};
    kernel.m = x.numel() / kernel.k;
    plan = cpu::plan_fused_product(kernel);
  }
  if (!plan.is_possible) {
    // Training and decoding get back the memory that an evaluation or a prompt took.
    forget_forms(weight, panels_form);
    return {};
  }
  Shape shape = shape_of(x);
  shape.back() = kernel.n;
  Tensor y = allocate("linear", shape, x.dtype(), x.device());
  launch("linear", kernel, {y}, {x, weight, bias, kept_panels(kernel, weight, plan.panels_size)});
  return y;
}

Tensor fused_addmm(const Tensor& input, const Tensor& a, const Tensor& b) {
  if (!has_kernel<kernel::FusedMatmul>(a.device(), a.dtype()) || is_recording({input, a, b}) ||
      !is_plain({a}) || !is_plain({b}) || !input.is_contiguous()) {
    return {};
  }
  const kernel::FusedMatmul kernel = {kernel_for({a}, {b}), true};
  const Shape shape = {kernel.m, kernel.n};
  if (shape_of(input) != shape || !cpu::plan_fused_product(kernel).may_add_matrix) return {};
  Tensor y = allocate("addmm", shape, a.dtype(), a.device());
  launch("addmm", kernel, {y}, {a, b, input});
  return y;
}

}  // namespace spool::detail
