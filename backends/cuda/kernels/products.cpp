// kernel::Matmul, which is mostly cuBLAS's work.

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/kernels/steps.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/cuda/vendor/library_calls.h>
#include <spool/backends/math/formulas.h>

namespace spool::detail::gpu {
namespace {

/// cuBLAS has no product of plain integers.
struct IntegerMatmul {
  kernel::Matmul product;
  Divider columns;
  Divider rows;
  AnyArray out, a, b, bias;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const Divider::Result column = columns(i);
    const Divider::Result row = rows(column.quotient);
    const int64_t left =
        row.quotient * product.a.batch_stride + row.remainder * product.a.row_stride();
    const int64_t right =
        row.quotient * product.b.batch_stride + column.remainder * product.b.column_stride();
    uint64_t sum = bias.data != nullptr ? bias.get<int64_t>(column.remainder) : 0;
    SPOOL_ROLLED
    for (int64_t k = 0; k < product.k; ++k) {
      sum += math::wrapping(a.get<int64_t>(left + k * product.a.column_stride())) *
             math::wrapping(b.get<int64_t>(right + k * product.b.row_stride()));
    }
    out.set(i, static_cast<int64_t>(sum));
  }
};

}  // namespace

void run(OpContext& context, const kernel::Matmul& product, const Operands& operands) {
  const View out = as_matrix(operands.out(), product.batch * product.m, product.n);
  if (IntegerTypes::contains(out.dtype) || out.dtype == bool_) {
    launch_threads(context, out.numel,
                   IntegerMatmul{product, Divider(product.n), Divider(product.m), AnyArray(out),
                                 AnyArray(operands.in(0)), AnyArray(operands.in(1)),
                                 operands.has_in(2) ? AnyArray(operands.in(2)) : AnyArray()});
    return;
  }
  GemmCall call = gemm_call(product, out, operands.in(0), operands.in(1));
  if (operands.has_in(2)) {
    const View bias = as_matrix(operands.in(2), 1, product.n);
    if (suits_bias_epilogue(call) && platform::gemm_with_bias(context, call, bias.data)) return;
    run_step(context, kernel::Copy{}, out, {&bias});
    call.accumulate = true;
  }
  platform::gemm(context, call);
}

const Registration<kernel::Matmul, run> matmul_registration;

}  // namespace spool::detail::gpu
