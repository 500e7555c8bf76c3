// kernel::Lapack, which is cuSOLVER's work on column-major copies, and kernel::SwapRows.

#include <spool/backends/cuda/kernels/threads.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/cuda/vendor/solver_calls.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/tensor/dispatch.h>

#include <vector>

namespace spool::detail::gpu {

// Defined in copy.cpp.
void run(OpContext& context, const kernel::Copy& copy, const Operands& operands);

namespace lapack {

using Routine = kernel::Lapack::Routine;

/// A batch of column-major matrices in the op's scratch memory. Each starts on a multiple of 256
/// bytes, as the libraries' own allocations do.
View column_major(OpContext& context, int64_t batch, int64_t rows, int64_t columns, DType dtype) {
  const int64_t size = element_size(dtype);
  const int64_t bytes = divide_up(rows * columns * size, 256) * 256;
  return {bytes == 0 ? nullptr : context.scratch<std::byte>(batch * bytes),
          {batch, rows, columns},
          {bytes / size, 1, rows},
          batch * rows * columns,
          Device::cuda(context.device()),
          dtype};
}

/// Copies as many of the first rows of `from` as `to` has, unless that is null.
void copy_rows(OpContext& context, const View* to, View from) {
  if (to == nullptr) return;
  from.shape = to->shape;
  from.numel = to->numel;
  const View* const input = &from;
  run(context, kernel::Copy{}, {context.op(), &to, 1, &input, 1});
}

template <class T>
struct Matrices {
  explicit Matrices(const View& view)
      : data(view.as<T>()),
        rows(view.shape[1]),
        size(rows * view.shape[2]),
        step(view.strides[0]) {}

  struct Element {
    int64_t entry, row, column;
    T* address;
  };
  SPOOL_DEVICE Element operator[](int64_t i) const {
    return {i / size, i % size % rows, i % size / rows, data + i / size * step + i % size};
  }

  T* data;
  int64_t rows, size, step;
};

/// Flags the matrices that are not finite, and zeroes those elements, on which a library may hang.
template <class T>
struct FindNonFinite {
  kernel::Lapack problem;
  Matrices<T> a;
  int* flags;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const auto x = a[i];
    const kernel::Lapack::Rows read = problem.rows_read(x.column, a.rows);
    if (x.row < read.begin || x.row >= read.end) return;
    const auto* parts = reinterpret_cast<const RealOf<T>*>(x.address);
    if (parts[0] * 0 == 0 && parts[ComplexNumber<T> ? 1 : 0] * 0 == 0) return;
    flags[x.entry] = 1;
    if (problem.routine != Routine::triangular_solve) *x.address = T(0);
  }
};

template <class T>
struct FindStatus {
  kernel::Lapack problem;
  Matrices<T> a;
  int64_t steps;
  const int* flags;
  const int* info;
  int32_t* status;

  SPOOL_DEVICE int32_t of(int64_t entry) const {
    const Routine routine = problem.routine;
    if (flags[entry] != 0) return kernel::Lapack::not_finite;
    const T* const matrix = a.data + entry * a.step;
    if (routine == Routine::lu) return lu_status(matrix, a.rows, steps);
    if (routine != Routine::triangular_solve) {
      const bool is_pivot = routine == Routine::cholesky && info[entry] > 0;
      return info[entry] == 0 || is_pivot ? info[entry] : kernel::Lapack::not_converged;
    }
    for (int32_t k = 0; k < steps && !problem.unit_diagonal; ++k) {
      if (pivot_size(matrix[k * (a.rows + 1)]) == 0) return k + 1;
    }
    return 0;
  }
  SPOOL_DEVICE void operator()(int64_t entry) const { status[entry] = of(entry); }
};

template <class T>
struct KeepTriangle {
  Matrices<T> a;
  bool upper;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const auto x = a[i];
    if (upper ? x.row > x.column : x.row < x.column) *x.address = T(0);
  }
};

template <class R>
struct UnpackEigenvectors {
  Matrices<Complex<R>> out;
  Matrices<Complex<R>> values;
  Matrices<R> packed;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const auto x = packed[i];
    const R imaginary = values.data[x.entry * values.step + x.column].im;
    // After a failure the values mean nothing, and must not lead outside the matrix.
    const bool has_partner = imaginary > 0 ? x.column + 1 < packed.rows : x.column > 0;
    *out[i].address = unpack_eigenvector(x.address, packed.rows, has_partner ? imaginary : R{0});
  }
};

DType values_dtype(const LapackOperands& operands, Routine routine) {
  if (routine == Routine::lu) return int64;
  return operands.values != nullptr ? operands.values->dtype : operands.a.dtype;
}

template <class T>
void run_as(OpContext& context, const kernel::Lapack& problem, const LapackOperands& operands) {
  const Routine routine = problem.routine;
  const int64_t batch = operands.batch();
  const int64_t m = operands.rows();
  const int64_t n = operands.columns();
  const int64_t left_columns = operands.left != nullptr ? operands.left->shape[2] : 0;
  const bool is_in_place =
      routine == Routine::cholesky || routine == Routine::lu || routine == Routine::eigh;
  const bool has_right = routine == Routine::svd && operands.right != nullptr;
  const View a = column_major(context, batch, m, n, dtype_of<T>);
  const View values =
      column_major(context, batch, operands.steps(), 1, values_dtype(operands, routine));
  View left = is_in_place ? a : column_major(context, batch, m, left_columns, dtype_of<T>);
  const View right = has_right ? column_major(context, batch, n, n, dtype_of<T>) : a;
  int* const flags = context.scratch<int>(2 * batch);
  int* const info = flags + batch;

  platform::clear(context.stream(), flags, 2 * batch * int64_t{sizeof(int)});
  copy_rows(context, &a, operands.a);
  if (operands.b != nullptr) copy_rows(context, &left, *operands.b);
  launch_threads(context, a.numel, FindNonFinite<T>{problem, Matrices<T>(a), flags});
  std::vector<SolverCall> calls;
  for (int64_t entry = 0; entry < batch; ++entry) {
    const auto at = [entry](const View& view) {
      return view.data + entry * view.strides[0] * element_size(view.dtype);
    };
    calls.push_back({problem, dtype_of<T>, static_cast<int>(m), static_cast<int>(n),
                     static_cast<int>(left_columns), at(a), at(values), at(left), at(right),
                     info + entry});
  }
  platform::solve(context, calls.data(), batch);

  if (operands.status != nullptr) {
    launch_threads(context, batch,
                   FindStatus<T>{problem, Matrices<T>(a), operands.steps(), flags, info,
                                 operands.status->as<int32_t>()});
  }
  if (routine == Routine::cholesky || routine == Routine::qr) {
    launch_threads(context, a.numel, KeepTriangle<T>{Matrices<T>(a), routine == Routine::qr});
  }
  if constexpr (!ComplexNumber<T>) {
    if (routine == Routine::eig && left_columns > 0) {
      using Pairs = Matrices<Complex<T>>;
      const View unpacked = column_major(context, batch, n, n, values.dtype);
      launch_threads(context, a.numel,
                     UnpackEigenvectors<T>{Pairs(unpacked), Pairs(values), Matrices<T>(left)});
      left = unpacked;
    }
  }
  copy_rows(context, operands.values, values);
  copy_rows(context, operands.left, left);
  copy_rows(context, operands.right, right);
}

/// Each thread swaps within one column, which is in `out` already.
template <class Bits>
struct SwapInColumn {
  Bits* out;
  const int32_t* pivots;
  int64_t rows, columns, steps, batch_stride, pivot_stride;
  bool inverse;

  SPOOL_DEVICE void operator()(int64_t index) const {
    const int64_t entry = index / columns;
    Bits* const column = out + entry * rows * columns + index % columns;
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t i = inverse ? steps - 1 - step : step;
      const int64_t other = pivots[entry * batch_stride + i * pivot_stride] - 1;
      const Bits moved = column[i * columns];
      column[i * columns] = column[other * columns];
      column[other * columns] = moved;
    }
  }
};

}  // namespace lapack

void run(OpContext& context, const kernel::Lapack& problem, const Operands& operands) {
  dispatch<BlasTypes>(context.op(), operands.in().dtype, [&]<class T>() {
    lapack::run_as<T>(context, problem, LapackOperands(operands));
  });
}

void run(OpContext& context, const kernel::SwapRows& swaps, const Operands& operands) {
  const View& out = operands.out();
  const View& pivots = operands.in(1);
  lapack::copy_rows(context, &out, operands.in(0));
  dispatch_bits(out.dtype, [&]<class Bits>() {
    launch_threads(context, out.shape[0] * out.shape[2],
                   lapack::SwapInColumn<Bits>{out.as<Bits>(), pivots.as<int32_t>(), out.shape[1],
                                              out.shape[2], pivots.shape[1], pivots.strides[0],
                                              pivots.strides[1], swaps.inverse});
  });
}

const Registration<kernel::Lapack, run> lapack_registration(BlasTypes::contains);
const Registration<kernel::SwapRows, run> swap_rows_registration;

}  // namespace spool::detail::gpu
