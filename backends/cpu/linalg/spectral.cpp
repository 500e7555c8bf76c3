// Eigenvalues and singular values of one matrix, by LAPACK's drivers.

#include <spool/backends/cpu/linalg/fortran.h>
#include <spool/backends/cpu/linalg/large_matrix.h>
#include <spool/backends/cpu/threads/lapack_threads.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <limits>

namespace spool::detail::cpu {
namespace {

using Routine = kernel::Lapack::Routine;

/// With fewer rows or columns, the products inside a driver are too short to share.
constexpr int64_t least_threaded_size(Routine routine) {
  return routine == Routine::eigh ? 640 : 1200;
}

/// Runs `driver(work, size, info)` to ask how much memory it wants, and again with that much.
/// Returns whether it converged.
template <class T, class Driver>
bool with_workspace(const ColumnMajor& a, const Driver& driver) {
  T wanted(1);
  int info = 0;
  driver(&wanted, -1, info);
  // A float may have rounded the answer down.
  const double size = std::min<double>(pivot_size(wanted) * (1 + 0x1p-22) + 1,  //
                                       std::numeric_limits<int>::max());
  const Scratch<T> work(static_cast<int64_t>(size) + a.leading());  // see Note [Spare column]
  driver(work.data(), static_cast<int>(size), info);
  return info == 0;
}

template <class T>
bool eigh(const LapackOperands& operands, int64_t entry, const ColumnMajor& a) {
  using R = RealOf<T>;
  const int64_t n = a.rows();
  const char job = operands.left != nullptr ? 'V' : 'N';
  R* const w = matrix_at(*operands.values, entry).as<R>();
  const int64_t integers = 5 * n + 3;
  const Scratch<int> iwork(integers);
  const bool converged = with_workspace<T>(a, [&](T* work, int size, int& info) {
    if constexpr (ComplexNumber<T>) {
      const int64_t reals = job == 'V' ? (2 * n + 5) * n + 1 : n;
      fortran::heevd(job, 'L', n, a.at<T>(), a.leading(), w, work, size, Scratch<R>(reals).data(),
                     reals, iwork.data(), integers, info);
    } else {
      fortran::syevd(job, 'L', n, a.at<T>(), a.leading(), w, work, size, iwork.data(), integers,
                     info);
    }
  });
  a.store(operands.left, entry);
  return converged;
}

template <class T>
bool svd(const LapackOperands& operands, int64_t entry, const ColumnMajor& a) {
  using R = RealOf<T>;
  const int64_t m = a.rows();
  const int64_t n = a.columns();
  const bool has_vectors = operands.left != nullptr;
  const ColumnMajor u(has_vectors ? m : 1, has_vectors ? operands.left->shape[2] : 1, dtype_of<T>);
  const ColumnMajor vh(has_vectors ? n : 1, has_vectors ? n : 1, dtype_of<T>);
  const char job = !has_vectors ? 'N' : u.columns() == m ? 'A' : 'S';
  R* const s = matrix_at(*operands.values, entry).as<R>();
  const Scratch<int> iwork(8 * n);
  const int64_t reals = has_vectors ? n * std::max(5 * n + 7, 2 * (m + n) + 1) : 7 * n;
  const Scratch<R> rwork(ComplexNumber<T> ? reals : 1);

  const auto run = [&](bool divides) {
    return with_workspace<T>(a, [&](T* work, int size, int& info) {
      const auto call = [&](auto... real_work) {
        if (divides) {
          fortran::gesdd(job, m, n, a.at<T>(), a.leading(), s, u.at<T>(), u.leading(), vh.at<T>(),
                         vh.leading(), work, size, real_work..., iwork.data(), info);
        } else {
          fortran::gesvd(job, job, m, n, a.at<T>(), a.leading(), s, u.at<T>(), u.leading(),
                         vh.at<T>(), vh.leading(), work, size, real_work..., info);
        }
      };
      if constexpr (ComplexNumber<T>) {
        call(rwork.data());
      } else {
        call();
      }
    });
  };
  // Divide and conquer is the faster, but fails on rare matrices that QR iteration can take.
  if (!run(true)) {
    copy_matrix(a.view(), matrix_at(operands.a, entry));
    if (!run(false)) return false;
  }
  u.store(operands.left, entry);
  vh.store(operands.right, entry);
  return true;
}

template <class T>
bool eig(const LapackOperands& operands, int64_t entry, const ColumnMajor& a) {
  using R = RealOf<T>;
  const int64_t n = a.rows();
  const bool has_vectors = operands.left != nullptr;
  const char job = has_vectors ? 'V' : 'N';
  const ColumnMajor v(n, has_vectors ? n : 1, dtype_of<T>);
  Complex<R>* const w = matrix_at(*operands.values, entry).as<Complex<R>>();
  const Scratch<R> reals(2 * n);
  const bool converged = with_workspace<T>(a, [&](T* work, int size, int& info) {
    if constexpr (ComplexNumber<T>) {
      fortran::geev('N', job, n, a.at<T>(), a.leading(), w, nullptr, 1, v.at<T>(), v.leading(),
                    work, size, reals.data(), info);
    } else {
      fortran::geev('N', job, n, a.at<T>(), a.leading(), &reals[0], &reals[n], nullptr, 1,
                    v.at<T>(), v.leading(), work, size, info);
    }
  });
  if (!converged) return false;
  if constexpr (ComplexNumber<T>) {
    v.store(operands.left, entry);
  } else {
    for (int64_t j = 0; j < n; ++j) w[j] = {reals[j], reals[n + j]};
    if (!has_vectors) return true;
    const ColumnMajor unpacked(n, n, operands.left->dtype);
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < n; ++i) {
        *unpacked.at<Complex<R>>(i, j) = unpack_eigenvector(v.at<R>(i, j), v.leading(), w[j].im);
      }
    }
    unpacked.store(operands.left, entry);
  }
  return true;
}

}  // namespace

int32_t diagonalize(const kernel::Lapack& kernel, const LapackOperands& operands, int64_t entry,
                    const ColumnMajor& a) {
  const bool is_large = operands.steps() >= least_threaded_size(kernel.routine);
  const LapackThreads threads(is_large ? available_threads() : 1);
  const bool converged = dispatch<BlasTypes>("diagonalize", operands.a.dtype, [&]<class T>() {
    if (kernel.routine == Routine::eigh) return eigh<T>(operands, entry, a);
    return kernel.routine == Routine::svd ? svd<T>(operands, entry, a) : eig<T>(operands, entry, a);
  });
  return converged ? 0 : kernel::Lapack::not_converged;
}

}  // namespace spool::detail::cpu
