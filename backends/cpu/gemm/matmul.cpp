// The Matmul kernel: chooses by dtype, and runs batches of floats and of tiny matrices.

#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/gemm/widening.h>
#include <spool/backends/cpu/threads/num_threads.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/matmul.h>
#include <spool/tensor/dispatch.h>

#include <type_traits>

namespace spool::detail::cpu {
namespace {

using kernel::MatrixLayout;

template <class T>
Matrix<T> matrix_at(const T* data, const MatrixLayout& layout, int64_t index) {
  return {data + index * layout.batch_stride, layout.row_stride(), layout.column_stride()};
}

/// Integers are multiplied as unsigned, so that they wrap.
template <class T>
using SumOf = std::conditional_t<std::is_integral_v<T>, uint64_t,
                                 std::conditional_t<std::is_class_v<T>, float, T>>;

/// Whether choosing and calling a SIMD kernel would take longer than plain loops.
bool is_tiny(const kernel::Matmul& kernel, DType dtype) {
  const int64_t outputs = kernel.m * kernel.n;
  if (kernel.accumulates || outputs > 64) return false;
  if (!FloatAndDouble::contains(dtype)) return outputs * kernel.k <= 128 && kernel.k <= 32;
  return kernel.batch > 1 && outputs * kernel.k <= 32 && kernel.k <= 16;
}

template <class T>
void multiply_tiny(const kernel::Matmul& kernel, const Operands& operands) {
  using Sum = SumOf<T>;
  const T* bias = operands.has_in(2) ? operands.in(2).as<T>() : nullptr;
  const int64_t grain = grain_for(kernel.m * kernel.n * kernel.k);
  parallel_for(kernel.batch, grain, [&, kernel, bias](int64_t begin, int64_t end) {
    T* out = operands.out().as<T>() + begin * kernel.m * kernel.n;
    for (int64_t index = begin; index < end; ++index) {
      const Matrix<T> a = matrix_at(operands.in(0).as<T>(), kernel.a, index);
      const Matrix<T> b = matrix_at(operands.in(1).as<T>(), kernel.b, index);
      for (int64_t i = 0; i < kernel.m; ++i) {
        for (int64_t j = 0; j < kernel.n; ++j) {
          Sum sum = 0;
          for (int64_t p = 0; p < kernel.k; ++p) sum += Sum{*a.at(i, p)} * Sum{*b.at(p, j)};
          *out++ = static_cast<T>(bias != nullptr ? sum + Sum{bias[j]} : sum);
        }
      }
    }
  });
}

template <class T>
void multiply_batch(const kernel::Matmul& kernel, const Operands& operands) {
  const T* a = operands.in(0).as<T>();
  const T* b = operands.in(1).as<T>();
  const T* bias = operands.has_in(2) ? operands.in(2).as<T>() : nullptr;
  T* out = operands.out().as<T>();
  const auto run_range = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Gemm<T> product = {kernel.m,
                               kernel.n,
                               kernel.k,
                               matrix_at(a, kernel.a, i),
                               matrix_at(b, kernel.b, i),
                               out + i * kernel.m * kernel.n,
                               kernel.n,
                               bias,
                               kernel.accumulates};
      multiply(product);
    }
  };
  if (kernel.batch == 1) return run_range(0, 1);
  // Splitting by whole products is cheapest, unless a few large ones would leave threads
  // idle. The 64 is each call's overhead.
  const int64_t cost = 64 + product_cost(kernel.m, kernel.n, kernel.k);
  const int64_t threads = get_num_threads();
  const bool shares_evenly = kernel.batch % threads == 0 || kernel.batch >= 8 * threads;
  if (!shares_evenly && cost >= 4 * parallel_grain) return run_range(0, kernel.batch);
  parallel_for(kernel.batch, grain_for(cost), run_range);
}

}  // namespace

void run(const kernel::Matmul& kernel, const Operands& operands) {
  const DType dtype = operands.out().dtype;
  require_dtype<UnionOf<FloatingTypes, IntegerTypes>>(operands.op, dtype);
  if (is_tiny(kernel, dtype)) {
    const auto run_as = [&]<class T>() { multiply_tiny<T>(kernel, operands); };
    return is_floating_point(dtype) ? dispatch<FloatingTypes>(operands.op, dtype, run_as)
                                    : dispatch_size(dtype, run_as);
  }
  if (dtype == float32) return multiply_batch<float>(kernel, operands);
  if (dtype == float64) return multiply_batch<double>(kernel, operands);
  if (dtype == bfloat16 && multiply_bfloat16_natively(kernel, operands)) return;
  multiply_widening(kernel, operands);
}

}  // namespace spool::detail::cpu
