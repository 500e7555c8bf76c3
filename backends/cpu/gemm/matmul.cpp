// The Matmul kernel: batches, and the dtypes that have no SIMD kernel of their own.

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/num_threads.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/matmul.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <type_traits>

namespace spool::detail::cpu {
namespace {

using kernel::MatrixLayout;

template <class T>
Matrix<T> matrix_at(const T* data, const MatrixLayout& layout, int64_t index) {
  return {data + index * layout.batch_stride, layout.row_stride(), layout.column_stride()};
}

/// Integers are multiplied as unsigned, so that they wrap. Every row here is packed.
void multiply_integers(const Gemm<uint64_t>& product) {
  const int64_t n = product.n;
  parallel_for(product.m, grain_for(n * product.k), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      uint64_t* out = product.out + i * product.out_stride;
      for (int64_t j = 0; j < n; ++j) out[j] = product.bias != nullptr ? product.bias[j] : 0;
      for (int64_t p = 0; p < product.k; ++p) {
        const uint64_t factor = *product.a.at(i, p);
        const uint64_t* row = product.b.at(p, 0);
        for (int64_t j = 0; j < n; ++j) out[j] += factor * row[j];
      }
    }
  });
}

template <class T>
void multiply_batch(const kernel::Matmul& kernel, const T* a, const T* b, const T* bias, T* out) {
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
      if constexpr (std::is_integral_v<T>) {
        multiply_integers(product);
      } else {
        multiply(product);
      }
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

/// The operand's matrices in the dtype `wide`, row-major. `layout` is changed to describe them.
template <class T>
Scratch<T> widened(DType wide, const View& view, MatrixLayout& layout, int64_t batch, int64_t rows,
                   int64_t columns) {
  const int64_t count = layout.batch_stride == 0 ? 1 : batch;
  Scratch<T> copy(count * rows * columns);
  parallel_for(count * rows, grain_for(columns), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t offset = line / rows * layout.batch_stride + line % rows * layout.row_stride();
      convert(wide, &copy[line * columns], 1, view.dtype,
              view.data + offset * element_size(view.dtype), layout.column_stride(), columns);
    }
  });
  layout = {false, columns, count == 1 ? 0 : rows * columns};
  return copy;
}

template <class T>
void multiply_widened(DType wide, kernel::Matmul kernel, const Operands& operands) {
  const View& out = operands.out();
  // Halves are widened along their packed axis, and so stay transposed if they were.
  const auto stage = [&](const View& view, MatrixLayout& layout, int64_t rows, int64_t columns) {
    if (!layout.transposed || std::is_integral_v<T>) {
      return widened<T>(wide, view, layout, kernel.batch, rows, columns);
    }
    layout.transposed = false;
    Scratch<T> copy = widened<T>(wide, view, layout, kernel.batch, columns, rows);
    layout.transposed = true;
    return copy;
  };
  const Scratch<T> a = stage(operands.in(0), kernel.a, kernel.m, kernel.k);
  const Scratch<T> b = stage(operands.in(1), kernel.b, kernel.k, kernel.n);
  const Scratch<T> bias(kernel.n);
  if (operands.has_in(2)) converter(wide, out.dtype)(bias.data(), operands.in(2).data, kernel.n);
  const Scratch<T> result(out.numel);
  multiply_batch<T>(kernel, a.data(), b.data(), operands.has_in(2) ? bias.data() : nullptr,
                    result.data());
  converter(out.dtype, wide)(out.data, result.data(), out.numel);
}

template <class T>
void multiply_directly(const kernel::Matmul& kernel, const Operands& operands) {
  multiply_batch<T>(kernel, operands.in(0).as<T>(), operands.in(1).as<T>(),
                    operands.has_in(2) ? operands.in(2).as<T>() : nullptr, operands.out().as<T>());
}

}  // namespace

void run(const kernel::Matmul& kernel, const Operands& operands) {
  const DType dtype = operands.out().dtype;
  if (dtype == float32) return multiply_directly<float>(kernel, operands);
  if (dtype == float64) return multiply_directly<double>(kernel, operands);
  const DType wide = dtype_traits(dtype).accumulation;
  if (wide == float32) return multiply_widened<float>(wide, kernel, operands);
  if (wide == int64) return multiply_widened<uint64_t>(wide, kernel, operands);
  refuse_dtype(operands.op, dtype, RealTypes());
}

}  // namespace spool::detail::cpu
