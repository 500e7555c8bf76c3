#pragma once

// kernel::Lapack for one matrix at a time, by the BLAS and LAPACK.

#include <spool/backends/cpu/scratch.h>
#include <spool/backends/kernels/lapack.h>

#include <cstdint>

namespace spool::detail::cpu {

/// One matrix of a batch.
View matrix_at(const View& batch, int64_t entry);
void copy_matrix(const View& to, const View& from);

/// Whether the part of a matrix with packed columns that `kernel` reads has no NaN or infinity.
bool is_finite(const kernel::Lapack& kernel, const View& matrix);

/// A matrix in working memory, as LAPACK takes it: see Note [Spare column].
class ColumnMajor {
 public:
  ColumnMajor(int64_t rows, int64_t columns, DType dtype);
  explicit ColumnMajor(const View& source);

  const View& view() const { return view_; }
  int64_t rows() const { return view_.shape[0]; }
  int64_t columns() const { return view_.shape[1]; }
  int64_t leading() const { return view_.strides[1]; }
  template <class T>
  T* at(int64_t row = 0, int64_t column = 0) const {
    return view_.as<T>() + column * leading() + row;
  }
  /// Copies as many of the first rows as `output` has into its matrix `entry`, unless it is null.
  void store(const View* output, int64_t entry) const;

 private:
  Scratch<std::byte> memory_;
  View view_;
};

// Each of these writes the outputs for matrix `entry` of the batch, and returns its status. `a` is
// a finite copy of that matrix, which they overwrite.

/// cholesky, lu and qr.
int32_t factorize(const kernel::Lapack& kernel, const LapackOperands& operands, int64_t entry,
                  const ColumnMajor& a);
/// eigh, svd and eig.
int32_t diagonalize(const kernel::Lapack& kernel, const LapackOperands& operands, int64_t entry,
                    const ColumnMajor& a);
int32_t solve_triangular(const kernel::Lapack& kernel, const LapackOperands& operands,
                         int64_t entry);

}  // namespace spool::detail::cpu
