// Moves small matrices into the lanes of vectors, runs a routine on them, and moves the results
// out.

#include <spool/backends/cpu/linalg/small/small_matrices.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/cpu/workspace.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/linalg/small/lanes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/linalg/small/jacobi-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using Routine = kernel::Lapack::Routine;

/// The matrices of a view that fill a vector, counted in real numbers. Where the batch ends, the
/// spare lanes repeat its last matrix.
template <int width>
struct Group {
  HWY_INLINE Group(const View& view, int64_t first)
      : parts(is_complex(view.dtype) ? 2 : 1),
        rows(view.shape[1]),
        columns(view.shape[2]),
        row_stride(view.strides[1] * parts),
        column_stride(view.strides[2] * parts) {
    for (int lane = 0; lane < width; ++lane) {
      starts[lane] = HWY_MIN(first + lane, view.shape[0] - 1) * view.strides[0] * parts;
    }
  }

  int64_t parts, rows, columns, row_stride, column_stride;
  int64_t starts[width];
};

/// Elements that `kernel` does not read become 0.
template <class R>
HWY_NOINLINE void pack(const kernel::Lapack kernel, const View& view, int64_t first, R* to) {
  const Group<lanes<R>> group(view, first);
  for (int64_t part = 0; part < group.parts; ++part) {
    R* next = to + part * lanes<R>;
    for (int64_t j = 0; j < group.columns; ++j) {
      const kernel::Lapack::Rows read = kernel.rows_read(j, group.rows);
      const R* from = view.as<R>() + j * group.column_stride + part;
      for (int64_t i = 0; i < group.rows; ++i, next += group.parts * lanes<R>) {
        if (i < read.begin || i >= read.end) {
          hn::Store(hn::Zero(hn::ScalableTag<R>()), hn::ScalableTag<R>(), next);
          continue;
        }
        SPOOL_UNROLL for (int lane = 0; lane < lanes<R>; ++lane) {
          next[lane] = from[i * group.row_stride + group.starts[lane]];
        }
      }
    }
  }
}

/// `from` is a matrix in lanes, with `leading` rows.
template <class Out, class R>
HWY_NOINLINE void unpack(const View* view, int64_t first, const R* from, int64_t leading) {
  if (view == nullptr) return;
  const Group<lanes<R>> group(*view, first);
  for (int64_t part = 0; part < group.parts; ++part) {
    for (int64_t j = 0; j < group.columns; ++j) {
      const R* next = from + (j * leading * group.parts + part) * lanes<R>;
      Out* to = view->as<Out>() + j * group.column_stride + part;
      for (int64_t i = 0; i < group.rows; ++i, next += group.parts * lanes<R>) {
        SPOOL_UNROLL for (int lane = 0; lane < lanes<R>; ++lane) {
          to[i * group.row_stride + group.starts[lane]] = static_cast<Out>(next[lane]);
        }
      }
    }
  }
}

template <class T>
struct Batch {
  using N = LaneNumbers<T>;
  using R = typename N::R;
  using V = typename N::V;
  using Z = typename N::Z;
  using Matrix = typename N::Matrix;

  static HWY_INLINE R* reals(void* vectors) { return static_cast<R*>(vectors); }

  static HWY_INLINE typename N::Mask has_non_finite(const Matrix& a) {
    // Only a finite number times 0 has no bit set but the sign.
    V bits = N::all(0);
    for (int i = 0; i < a.rows * a.columns; ++i) {
      bits = hn::Or(bits, N::size(N::mul(a.data[i], N::all(0))));
    }
    return hn::Not(bits == N::all(0));
  }

  static HWY_INLINE void take_adjoint(const Matrix& a) {
    for (int j = 0; j < a.rows; ++j) {
      for (int i = 0; i <= j; ++i) {
        const Z above = a(i, j);
        a(i, j) = N::conj(a(j, i));
        a(j, i) = N::conj(above);
      }
    }
  }

  /// The vectors of matrices numbered from `begin` to `end`.
  static void run(const kernel::Lapack& kernel, const LapackOperands& operands, int64_t begin,
                  int64_t end) {
    const int m = static_cast<int>(operands.rows());
    const int n = static_cast<int>(operands.columns());
    const int left_columns = operands.left != nullptr ? operands.left->shape[2] : 0;
    const int vector_rows = operands.left != nullptr ? n : 0;
    Z* const memory = static_cast<Z*>(thread_workspace(3 * small_elements * sizeof(Z)));
    const Matrix a = {memory, m, n};
    const Matrix left = {memory + m * n, m, left_columns};
    const Matrix right = {left.data + m * left_columns, vector_rows, n};
    const Routine routine = kernel.routine;
    const bool is_in_place = routine == Routine::cholesky || routine == Routine::lu;
    const Matrix& left_result = is_in_place ? a : left;
    const Matrix& right_result = routine == Routine::qr ? a : right;

    for (int64_t first = begin * lanes<R>; first < end * lanes<R>; first += lanes<R>) {
      pack(kernel, operands.a, first, reals(a.data));
      const typename N::Mask is_not_finite = has_non_finite(a);
      V values[small_size];
      V status = N::all(0);
      if (routine == Routine::cholesky) {
        status = Factorizations<T>::cholesky(a);
      } else if (routine == Routine::lu) {
        status = Factorizations<T>::lu(a, values);
        status = N::select(has_non_finite(a), N::all(kernel::Lapack::overflowed), status);
      } else if (routine == Routine::qr) {
        Factorizations<T>::qr(a, left);
      } else if (routine == Routine::eigh) {
        status = Jacobi<T>::eigh(a, values, {left.data, vector_rows, n});
      } else if (routine == Routine::svd) {
        status = Jacobi<T>::svd(a, values, left, right);
        take_adjoint(right);
      } else {
        pack(kernel::Lapack{}, *operands.b, first, reals(left.data));
        status = Factorizations<T>::substitute(kernel, a, left);
      }
      status = N::select(is_not_finite, N::all(kernel::Lapack::not_finite), status);
      unpack<int32_t>(operands.status, first, reals(&status), 1);
      (routine == Routine::lu ? unpack<int32_t, R> : unpack<R, R>)(operands.values, first,
                                                                   reals(values), 1);
      unpack<R>(operands.left, first, reals(left_result.data), left_result.rows);
      unpack<R>(operands.right, first, reals(right_result.data), right_result.rows);
    }
  }
};

}  // namespace

void run_batch(const kernel::Lapack& kernel, const LapackOperands& operands) {
  dispatch<BlasTypes>("linalg", operands.a.dtype, [&]<class T>() {
    const int64_t elements = operands.rows() * operands.columns();
    parallel_for(ceil_div(operands.batch(), int64_t{lanes<RealOf<T>>}), grain_for(32 * elements),
                 [&](int64_t begin, int64_t end) { Batch<T>::run(kernel, operands, begin, end); });
  });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(run_batch);

void run_in_lanes(const kernel::Lapack& kernel, const LapackOperands& operands) {
  HWY_DYNAMIC_DISPATCH(run_batch)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif
