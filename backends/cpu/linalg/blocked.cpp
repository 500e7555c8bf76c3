// Cholesky, LU, QR and triangular solves, in blocks of columns. Each block is a call to the BLAS on
// one thread of spool's pool, and the blocks depend only on the sizes, so the bits do not depend on
// the number of threads.

#include <spool/backends/cpu/linalg/fortran.h>
#include <spool/backends/cpu/linalg/large_matrix.h>
#include <spool/backends/cpu/threads/no_openmp.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <limits>
#include <optional>
#include <utility>

namespace spool::detail::cpu {
namespace {

using Routine = kernel::Lapack::Routine;

struct Submatrix {
  int64_t first;
  int64_t width;

  int64_t end() const { return first + width; }
};

/// Calls `body` on the blocks that tile the columns from `begin` to `end`. Their costs differ, so
/// each thread takes the next when it is free.
void for_each_block(int64_t begin, int64_t end, int64_t width,
                    const std::function<void(Submatrix)>& body) {
  std::atomic<int64_t> next = begin;
  const int64_t threads = std::min<int64_t>(available_threads(), ceil_div(end - begin, width));
  parallel_for(threads, 1, [&](int64_t, int64_t) {
    const NoOpenMP one_thread;
    for (int64_t first; (first = next.fetch_add(width)) < end;) {
      body({first, std::min(width, end - first)});
    }
  });
}

int64_t panel_width(const ColumnMajor& a) {
  return std::min(a.rows(), a.columns()) <= 768 ? 64 : 128;
}

/// A right-looking factorization: `factor` takes a panel whose columns are up to date, and `update`
/// applies it to a block further right. The next panel is factored while the rest are updated.
void by_panels(const ColumnMajor& a, const std::function<void(Submatrix panel)>& factor,
               const std::function<void(Submatrix panel, Submatrix block)>& update) {
  const int64_t width = panel_width(a);
  const int64_t steps = std::min(a.rows(), a.columns());
  const auto panel_at = [&](int64_t first) {
    return Submatrix{first, std::min(width, steps - first)};
  };
  for_each_block(0, panel_at(0).width, width, factor);
  for (int64_t first = 0; first < steps; first += width) {
    const Submatrix panel = panel_at(first);
    for_each_block(panel.end(), a.columns(), width, [&](Submatrix block) {
      update(panel, block);
      if (block.first == panel.end() && block.first < steps) factor(panel_at(block.first));
    });
  }
}

template <class T>
int32_t cholesky(const ColumnMajor& a) {
  const int64_t n = a.rows();
  const int64_t lda = a.leading();
  std::atomic<int32_t> status = 0;
  const auto factor = [&](Submatrix panel) {
    if (status != 0) return;
    T* const corner = a.at<T>(panel.first, panel.first);
    int info = 0;
    fortran::potrf('L', panel.width, corner, lda, info);
    // OpenBLAS takes a NaN, which an overflow can leave, for a positive pivot.
    for (int i = 0; i < panel.width && info == 0; ++i) {
      if (!(pivot_size(corner[i * (lda + 1)]) > 0)) info = i + 1;
    }
    if (info != 0) {
      status = static_cast<int32_t>(panel.first + info);
      return;
    }
    fortran::trsm('R', 'L', fortran::adjoint<T>, 'N', n - panel.end(), panel.width, T(1), corner,
                  lda, corner + panel.width, lda);
  };
  by_panels(a, factor, [&](Submatrix panel, Submatrix block) {
    if (status != 0) return;
    const T* const below = a.at<T>(block.first, panel.first);
    fortran::gemm('N', fortran::adjoint<T>, n - block.first, block.width, panel.width, T(-1), below,
                  lda, below, lda, T(1), a.at<T>(block.first, block.first), lda);
  });
  for (int64_t j = 1; j < n; ++j) std::fill_n(a.at<T>(0, j), j, T(0));
  return status;
}

template <class T>
int32_t lu(const ColumnMajor& a, int32_t* pivots) {
  const int64_t lda = a.leading();
  const int64_t steps = std::min(a.rows(), a.columns());
  const auto swap_rows = [&](Submatrix block, int64_t begin, int64_t end) {
    fortran::laswp(block.width, a.at<T>(0, block.first), lda, begin + 1, end, pivots, 1);
  };
  const auto factor = [&](Submatrix panel) {
    int info = 0;
    fortran::getrf(a.rows() - panel.first, panel.width, a.at<T>(panel.first, panel.first), lda,
                   pivots + panel.first, info);
    for (int64_t i = panel.first; i < panel.end(); ++i) pivots[i] += panel.first;
  };
  const auto update = [&](Submatrix panel, Submatrix block) {
    const T* const corner = a.at<T>(panel.first, panel.first);
    T* const top = a.at<T>(panel.first, block.first);
    swap_rows(block, panel.first, panel.end());
    fortran::trsm('L', 'L', 'N', 'U', panel.width, block.width, T(1), corner, lda, top, lda);
    fortran::gemm('N', 'N', a.rows() - panel.end(), block.width, panel.width, T(-1),
                  corner + panel.width, lda, top, lda, T(1), top + panel.width, lda);
  };
  by_panels(a, factor, update);
  for_each_block(0, steps, panel_width(a), [&](Submatrix block) {
    if (block.end() < steps) swap_rows(block, block.end(), steps);
  });
  return lu_status(a.at<T>(), lda, steps);
}

template <class T>
void qr(const LapackOperands& operands, int64_t entry, const ColumnMajor& a) {
  const int64_t m = a.rows();
  const int64_t width = panel_width(a);
  const int64_t steps = operands.steps();
  // Each panel's reflections are I - V T V^H, with V below A's diagonal and T here.
  const ColumnMajor t(width, steps, dtype_of<T>);
  const auto reflect = [&](char op, Submatrix panel, const ColumnMajor& target, Submatrix block) {
    const Scratch<T> work(block.width * panel.width);
    fortran::larfb('L', op, 'F', 'C', m - panel.first, block.width, panel.width,
                   a.at<T>(panel.first, panel.first), a.leading(), t.at<T>(0, panel.first),
                   t.leading(), target.at<T>(panel.first, block.first), target.leading(),
                   work.data(), block.width);
  };
  const auto factor = [&](Submatrix panel) {
    int info = 0;
    fortran::geqrt3(m - panel.first, panel.width, a.at<T>(panel.first, panel.first), a.leading(),
                    t.at<T>(0, panel.first), t.leading(), info);
  };
  by_panels(a, factor, [&](Submatrix panel, Submatrix block) {
    reflect(fortran::adjoint<T>, panel, a, block);
  });

  if (operands.left != nullptr) {
    const ColumnMajor q(m, operands.left->shape[2], dtype_of<T>);
    for_each_block(0, q.columns(), width, [&](Submatrix block) {
      std::fill_n(q.at<T>(0, block.first), block.width * q.leading(), T(0));
      for (int64_t j = block.first; j < block.end(); ++j) *q.at<T>(j, j) = T(1);
      // Later panels do not reach these columns of the identity.
      const int64_t last = std::min(block.first, (steps - 1) / width * width);
      for (int64_t first = last; first >= 0; first -= width) {
        reflect('N', {first, std::min(width, steps - first)}, q, block);
      }
    });
    q.store(operands.left, entry);
  }
  const int64_t kept = operands.right->shape[1];
  for (int64_t j = 0; j < steps; ++j) std::fill(a.at<T>(j + 1, j), a.at<T>(kept, j), T(0));
  a.store(operands.right, entry);
}

/// Overwrites the row-major `x`. `stored` has packed columns, and is A or else its transpose, and
/// `kernel` says which of its triangles is read.
template <class T>
void substitute(const kernel::Lapack& kernel, const View& stored, bool is_transpose,
                const View& x) {
  const int64_t n = x.shape[0];
  const int64_t columns = x.shape[1];
  const char uplo = kernel.upper ? 'U' : 'L';
  const char diag = kernel.unit_diagonal ? 'U' : 'N';
  // Each call packs the triangle again, so blocks are wide.
  const int64_t widest = std::max<int64_t>(columns > 512 ? 256 : 128, (1 << 14) / n);
  const int64_t width = round_up(ceil_div(columns, ceil_div(columns, widest)), 16);
  const T* const a = stored.as<T>();
  const int64_t lda = stored.strides[1];
  for_each_block(0, columns, width, [&](Submatrix block) {
    // A complex trsv would read past the end of x: see Note [Spare column].
    if (columns == 1 && !ComplexNumber<T>) {
      return fortran::trsv(uplo, is_transpose ? 'T' : 'N', diag, n, a, lda, x.as<T>(), 1);
    }
    // To the BLAS, x is its transpose.
    fortran::trsm('R', uplo, is_transpose ? 'N' : 'T', diag, block.width, n, T(1), a, lda,
                  x.as<T>() + block.first, columns);
  });
}

}  // namespace

int32_t factorize(const kernel::Lapack& kernel, const LapackOperands& operands, int64_t entry,
                  const ColumnMajor& a) {
  return dispatch<BlasTypes>("factorize", operands.a.dtype, [&]<class T>() {
    if (kernel.routine == Routine::qr) {
      qr<T>(operands, entry, a);
      return 0;
    }
    const int32_t status = kernel.routine == Routine::cholesky
                               ? cholesky<T>(a)
                               : lu<T>(a, matrix_at(*operands.values, entry).as<int32_t>());
    a.store(operands.left, entry);
    return status;
  });
}

int32_t solve_triangular(const kernel::Lapack& kernel, const LapackOperands& operands,
                         int64_t entry) {
  const int64_t n = operands.rows();
  View a = matrix_at(operands.a, entry);
  kernel::Lapack as_stored = kernel;
  const bool is_transpose = a.strides[1] == 1;
  if (is_transpose) {
    std::swap(a.strides[0], a.strides[1]);
    as_stored.upper = !kernel.upper;
    a.contiguous = false;
  }
  std::optional<ColumnMajor> copy;
  if (a.strides[0] != 1 || a.strides[1] < n || a.strides[1] > std::numeric_limits<int>::max()) {
    a = copy.emplace(a).view();
  }
  const View x = matrix_at(*operands.left, entry);
  copy_matrix(x, matrix_at(*operands.b, entry));
  return dispatch<BlasTypes>("solve_triangular", a.dtype, [&]<class T>() {
    substitute<T>(as_stored, a, is_transpose, x);
    if (operands.status == nullptr) return 0;
    if (!is_finite(as_stored, a)) return kernel::Lapack::not_finite;
    for (int32_t k = 0; k < n && !kernel.unit_diagonal; ++k) {
      if (a.as<T>()[k * (a.strides[1] + 1)] == T(0)) return k + 1;
    }
    return 0;
  });
}

}  // namespace spool::detail::cpu
