// A stand-in for cuSOLVER and cuBLAS's trsm, which refuses the arguments that they would. They
// follow LAPACK's conventions, so the LAPACK that libspool has loaded does the work.

#include <spool/backends/cuda/runtime/op_context.h>
#include <spool/backends/cuda/vendor/shared_library.h>
#include <spool/backends/cuda/vendor/solver_calls.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <vector>

namespace spool::detail::gpu {
namespace host_solver {

using Routine = kernel::Lapack::Routine;

const SharedLibrary& openblas() {
  static const SharedLibrary library("the emulation", "libopenblas.so.0");
  return library;
}

/// Fortran takes a number by its address.
template <class Argument>
const void* address_of(const Argument& argument) {
  if constexpr (std::is_pointer_v<Argument>) {
    return argument;
  } else {
    return &argument;
  }
}

/// Calls a routine for T, with the lengths of up to four strings after its arguments.
template <class T, class... Arguments>
void call(const char* name, const Arguments&... arguments) {
  const char prefix = "sdcz"[(sizeof(RealOf<T>) == 8 ? 1 : 0) + (ComplexNumber<T> ? 2 : 0)];
  using Function = void(decltype(address_of(arguments))..., size_t, size_t, size_t, size_t);
  const std::string symbol = prefix + std::string(name) + "_";
  openblas().find<Function>(symbol.c_str())(address_of(arguments)..., 1, 1, 1, 1);
}

template <class T>
void solve_one(const SolverCall& c) {
  constexpr bool is_real = !ComplexNumber<T>;
  const int m = c.m;
  const int n = c.n;
  const int k = std::min(m, n);
  const int size = 64 * (m + n) + 3 * k * k;
  std::vector<T> work(size);
  std::vector<RealOf<T>> reals(size);
  std::vector<int> integers(size);
  const char job = c.left_columns > 0 ? 'V' : 'N';
  const Routine routine = c.kernel.routine;
  if (routine == Routine::cholesky) {
    call<T>("potrf", 'L', n, c.a, n, c.info);
  } else if (routine == Routine::lu) {
    call<T>("getrf", m, n, c.a, m, integers.data(), c.info);
    std::copy_n(integers.begin(), k, reinterpret_cast<int64_t*>(c.values));
  } else if (routine == Routine::qr) {
    call<T>("geqrf", m, n, c.a, m, c.values, work.data(), size, c.info);
    if (job == 'N') return;
    std::memcpy(c.left, c.a, sizeof(T) * m * k);
    call<T>(is_real ? "orgqr" : "ungqr", m, c.left_columns, k, c.left, m, c.values, work.data(),
            size, c.info);
  } else if (routine == Routine::triangular_solve) {
    call<T>("trsm", 'L', c.kernel.upper ? 'U' : 'L', 'N', c.kernel.unit_diagonal ? 'U' : 'N', m,
            c.left_columns, T(1), c.a, m, c.left, m);
  } else if (routine == Routine::svd) {
    const char kept = job == 'N' ? 'N' : c.left_columns == m ? 'A' : 'S';
    const auto gesvd = [&](auto... last) {
      call<T>("gesvd", kept, kept, m, n, c.a, m, c.values, c.left, m, c.right, n, work.data(), size,
              last...);
    };
    is_real ? gesvd(c.info) : gesvd(reals.data(), c.info);
  } else if (routine == Routine::eigh && is_real) {
    call<T>("syev", job, 'L', n, c.a, n, c.values, work.data(), size, c.info);
  } else if (routine == Routine::eigh) {
    call<T>("heev", job, 'L', n, c.a, n, c.values, work.data(), size, reals.data(), c.info);
  } else if (is_real) {
    call<T>("geev", 'N', job, n, c.a, n, reals.data(), &reals[n], c.left, n, c.left, n, work.data(),
            size, c.info);
    auto* const values = reinterpret_cast<Complex<RealOf<T>>*>(c.values);
    for (int i = 0; i < n; ++i) values[i] = {reals[i], reals[n + i]};
  } else {
    call<T>("geev", 'N', job, n, c.a, n, c.values, c.left, n, c.left, n, work.data(), size,
            reals.data(), c.info);
  }
}

/// Works on copies with room after them: see Note [Spare column].
template <class T>
void solve_copies(const SolverCall& original) {
  SolverCall c = original;
  const auto with_room = [&](std::byte*& data, size_t elements) {
    std::vector<std::byte> copy(data, data + elements * sizeof(T));
    copy.resize(copy.size() + c.m * sizeof(T));
    data = copy.data();
    return copy;
  };
  const size_t m = c.m;
  const size_t a_size = m * c.n;
  const size_t left_size = c.left == c.a ? 0 : m * c.left_columns;
  const size_t right_size = c.right == c.a ? 0 : static_cast<size_t>(c.n) * c.n;
  const std::vector<std::byte> a = with_room(c.a, a_size);
  const std::vector<std::byte> left = with_room(c.left, left_size);
  const std::vector<std::byte> right = with_room(c.right, right_size);
  solve_one<T>(c);
  std::copy_n(a.data(), a_size * sizeof(T), original.a);
  std::copy_n(left.data(), left_size * sizeof(T), original.left);
  std::copy_n(right.data(), right_size * sizeof(T), original.right);
}

bool is_accepted(const SolverCall& c) {
  const Routine routine = c.kernel.routine;
  const int k = std::min(c.m, c.n);
  const bool has_factor_columns =
      c.left_columns == 0 || c.left_columns == k || c.left_columns == c.m;
  if (k < 1 || c.a == nullptr || c.info == nullptr || (c.left_columns > 0 && c.left == nullptr)) {
    return false;
  }
  if (routine == Routine::lu) return true;
  if (routine == Routine::qr) return has_factor_columns;
  // gesvd takes no wide matrix.
  if (routine == Routine::svd) return has_factor_columns && c.m >= c.n;
  return c.m == c.n && (has_factor_columns || routine == Routine::triangular_solve);
}

}  // namespace host_solver

void platform::solve(OpContext& context, const SolverCall* calls, int64_t count) {
  const std::span all(calls, static_cast<size_t>(count));
  if (!std::all_of(all.begin(), all.end(), host_solver::is_accepted)) {
    context.refuse("cuSOLVER would refuse these arguments");
  }
  const auto set_threads = host_solver::openblas().find<void(int)>("omp_set_num_threads");
  const int threads = host_solver::openblas().find<int()>("omp_get_max_threads")();
  set_threads(1);
  for (const SolverCall& call : all) {
    dispatch<BlasTypes>(context.op(), call.dtype,
                        [&]<class T>() { host_solver::solve_copies<T>(call); });
  }
  set_threads(threads);
}

}  // namespace spool::detail::gpu
