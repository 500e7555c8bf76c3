#include <spool/backends/cpu/linalg/large_matrix.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/make.h>

#include <atomic>

namespace spool::detail::cpu {
namespace {

/// Columns that lie a large power of two apart would evict each other from the cache.
int64_t padded(int64_t rows) { return rows % 128 == 0 ? rows + 16 : rows; }

template <class R>
bool are_finite(const R* values, int64_t count) {
  int others = 0;
#pragma omp simd reduction(| : others)
  for (int64_t i = 0; i < count; ++i) others |= values[i] * 0 != 0 ? 1 : 0;
  return others == 0;
}

}  // namespace

View matrix_at(const View& batch, int64_t entry) {
  View matrix = batch;
  matrix.data += entry * batch.strides[0] * element_size(batch.dtype);
  matrix.shape.erase(0);
  matrix.strides.erase(0);
  finish_layout(matrix);
  return matrix;
}

void copy_matrix(const View& to, const View& from) {
  const View* const output = &to;
  const View* const input = &from;
  run(kernel::Copy{}, {"copy", &output, 1, &input, 1});
}

bool is_finite(const kernel::Lapack& kernel, const View& matrix) {
  std::atomic<bool> finite = true;
  const int64_t parts = is_complex(matrix.dtype) ? 2 : 1;
  const int64_t rows = matrix.shape[0];
  parallel_for(matrix.shape[1], grain_for(rows / 4), [&](int64_t begin, int64_t end) {
    dispatch<FloatAndDouble>("isfinite", real_dtype(matrix.dtype), [&]<class R>() {
      for (int64_t j = begin; j < end; ++j) {
        const kernel::Lapack::Rows read = kernel.rows_read(j, rows);
        const R* first = matrix.as<R>() + parts * (j * matrix.strides[1] + read.begin);
        if (!are_finite(first, parts * (read.end - read.begin))) finite = false;
      }
    });
  });
  return finite;
}

ColumnMajor::ColumnMajor(int64_t rows, int64_t columns, DType dtype)
    : memory_(padded(rows) * (columns + 1) * element_size(dtype)),
      view_{memory_.data(), {rows, columns}, {1, padded(rows)}, 0, Device::cpu(), dtype} {
  finish_layout(view_);
}

ColumnMajor::ColumnMajor(const View& source)
    : ColumnMajor(source.shape[0], source.shape[1], source.dtype) {
  copy_matrix(view_, source);
}

void ColumnMajor::store(const View* output, int64_t entry) const {
  if (output == nullptr) return;
  View top = view_;
  top.shape[0] = output->shape[1];
  finish_layout(top);
  copy_matrix(matrix_at(*output, entry), top);
}

}  // namespace spool::detail::cpu
