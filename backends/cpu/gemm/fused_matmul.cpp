#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/gemm/widening.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/fused_matmul.h>

#include <algorithm>

namespace spool::detail::cpu {
namespace {

/// The product's geometry, with no operands yet.
Gemm<float> product_of(const kernel::Matmul& kernel) {
  return {kernel.m,
          kernel.n,
          kernel.k,
          {nullptr, kernel.a.row_stride(), kernel.a.column_stride()},
          {nullptr, kernel.b.row_stride(), kernel.b.column_stride()},
          nullptr,
          kernel.n};
}

}  // namespace

FusedProductPlan plan_fused_product(const kernel::Matmul& kernel) {
  const int64_t depth = fused_depth(product_of(kernel));
  if (depth == 0) return {};
  // The bias joins the sum of the first `depth` terms, and a separate addition comes after them
  // all.
  return {.is_possible = true,
          .may_add_matrix = kernel.k <= depth,
          .panels_size = kernel.b.transposed
                             ? round_up(kernel.n, packed_columns_unit) * packed_rows(kernel.k)
                             : 0};
}

void run(const kernel::FusedMatmul& kernel, const Operands& operands) {
  Gemm<float> product = product_of(kernel);
  product.a.data = operands.in(0).as<float>();
  product.b.data = operands.in(1).as<float>();
  product.out = operands.out().as<float>();
  if (operands.has_in(2)) product.bias = operands.in(2).as<float>();
  if (operands.has_in(3)) product.panels = operands.in(3).as<float>();
  product.bias_stride = kernel.adds_matrix ? kernel.n : 0;
  product.rectifies = kernel.rectifies;
  multiply(product);
}

void run(const kernel::PackPanels& kernel, const Operands& operands) {
  const Matrix<float> b = {operands.in().as<float>(), kernel.b.row_stride(),
                           kernel.b.column_stride()};
  constexpr int64_t width = packed_columns_unit;
  const int64_t size = width * packed_rows(kernel.k);
  parallel_for(ceil_div(kernel.n, width), grain_for(size), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      float* panels = operands.out().as<float>() + i * size;
      // Padding that no product reads is an output too, which the NaN guard looks at.
      std::fill_n(panels, size, 0.0F);
      pack_whole(b.from(0, i * width), kernel.k, std::min(width, kernel.n - i * width), panels);
    }
  });
}

void run(const kernel::MixedMatmul& kernel, const Operands& operands) {
  multiply_widening(kernel, operands);
}

}  // namespace spool::detail::cpu
