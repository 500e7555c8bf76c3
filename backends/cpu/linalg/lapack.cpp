// kernel::Lapack chooses a method by the matrices' size, and shares the batch among the threads.

#include <spool/backends/cpu/linalg/large_matrix.h>
#include <spool/backends/cpu/linalg/small/small_matrices.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>

namespace spool::detail::cpu {
namespace {

using Routine = kernel::Lapack::Routine;

int32_t run_one(const kernel::Lapack& kernel, const LapackOperands& operands, int64_t entry) {
  const Routine routine = kernel.routine;
  if (routine == Routine::triangular_solve) return solve_triangular(kernel, operands, entry);
  if (routine == Routine::eig && operands.rows() <= small_size && small_eig(operands, entry)) {
    return 0;
  }
  const ColumnMajor a(matrix_at(operands.a, entry));
  // LAPACK may never return from a NaN.
  if (!is_finite(kernel, a.view())) return kernel::Lapack::not_finite;
  const bool is_direct =
      routine == Routine::cholesky || routine == Routine::lu || routine == Routine::qr;
  return (is_direct ? factorize : diagonalize)(kernel, operands, entry, a);
}

template <class Bits>
void swap_rows(bool inverse, const Operands& operands, int64_t begin, int64_t end) {
  const View& in = operands.in(0);
  const View& pivots = operands.in(1);
  const int64_t rows = in.shape[1];
  const int64_t columns = in.shape[2];
  const int64_t row_stride = in.strides[1];
  const int64_t column_stride = in.strides[2];
  const int64_t steps = pivots.shape[1];
  const int64_t pivot_stride = pivots.strides[1];
  const Scratch<int32_t> order(rows);
  int32_t* const sources = order.data();
  for (int64_t entry = begin; entry < end; ++entry) {
    const int32_t* const pivot = pivots.as<int32_t>() + entry * pivots.strides[0];
    for (int32_t i = 0; i < rows; ++i) sources[i] = i;
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t i = inverse ? steps - 1 - step : step;
      std::swap(sources[i], sources[pivot[i * pivot_stride] - 1]);
    }
    const Bits* const matrix = in.as<Bits>() + entry * in.strides[0];
    Bits* const out = operands.out().as<Bits>() + entry * rows * columns;
    parallel_for(rows, grain_for(columns), [=](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const Bits* const row = matrix + sources[i] * row_stride;
        for (int64_t j = 0; j < columns; ++j) out[i * columns + j] = row[j * column_stride];
      }
    });
  }
}

}  // namespace

void run(const kernel::Lapack& kernel, const Operands& all) {
  require_dtype<BlasTypes>(all.op, all.in().dtype);
  const LapackOperands operands(all);
  const int64_t batch = operands.batch();
  const int64_t elements = all.largest() / batch;
  if (kernel.routine != Routine::eig && operands.steps() <= small_size &&
      elements <= small_elements) {
    return run_in_lanes(kernel, operands);
  }
  // A few large matrices take all the threads in turn.
  const bool takes_turns = batch < available_threads() && operands.steps() >= 256;
  const int64_t grain = takes_turns ? batch : grain_for(16 * elements);
  parallel_for(batch, grain, [&](int64_t begin, int64_t end) {
    for (int64_t entry = begin; entry < end; ++entry) {
      const int32_t status = run_one(kernel, operands, entry);
      if (operands.status != nullptr) operands.status->as<int32_t>()[entry] = status;
    }
  });
}

void run(const kernel::SwapRows& kernel, const Operands& operands) {
  const View& out = operands.out();
  const int64_t grain = grain_for(2 * out.shape[1] * out.shape[2]);
  parallel_for(out.shape[0], grain, [&](int64_t begin, int64_t end) {
    dispatch_bits(out.dtype,
                  [&]<class Bits>() { swap_rows<Bits>(kernel.inverse, operands, begin, end); });
  });
}

}  // namespace spool::detail::cpu
