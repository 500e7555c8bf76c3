// Plain stand-ins for cuBLAS and CUB, which follow those libraries' conventions and refuse the
// arguments that they would.

#include <spool/backends/cuda/runtime/op_context.h>
#include <spool/backends/cuda/vendor/library_calls.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace spool::detail::gpu {
namespace {

/// `count` lines of one matrix, each with its k terms side by side: the columns of op(x), or
/// `by_rows` its rows.
std::vector<double> lines_of(const GemmCall& call, const GemmCall::Matrix& x, int64_t batch,
                             int64_t count, bool by_rows) {
  const bool is_packed = x.transposed == by_rows;
  std::vector<double> lines(count * call.k);
  dispatch<FloatingTypes>("gemm", call.dtype, [&]<class T>() {
    const T* first = reinterpret_cast<const T*>(x.data) + batch * x.batch_stride;
    double* next = lines.data();
    for (int64_t line = 0; line < count; ++line) {
      for (int64_t k = 0; k < call.k; ++k) {
        *next++ =
            math::convert<double>(first[is_packed ? line * x.leading + k : line + k * x.leading]);
      }
    }
  });
  return lines;
}

template <class C>
void column_major_gemm(const GemmCall& call, const C* bias) {
  for (int64_t batch = 0; batch < call.batch; ++batch) {
    const std::vector<double> rows = lines_of(call, call.a, batch, call.m, true);
    const std::vector<double> columns = lines_of(call, call.b, batch, call.n, false);
    for (int64_t j = 0; j < call.n; ++j) {
      C* c = reinterpret_cast<C*>(call.c.data) + batch * call.c.batch_stride + j * call.c.leading;
      const double* column = &columns[j * call.k];
      const double* row = rows.data();
      for (int64_t i = 0; i < call.m; ++i, row += call.k) {
        double sum = 0;
        for (int64_t k = 0; k < call.k; ++k) sum += row[k] * column[k];
        sum *= call.alpha;
        if (call.accumulate) sum += math::convert<double>(c[i]);
        if (bias != nullptr) sum += math::convert<double>(bias[i]);
        c[i] = math::convert<C>(sum);
      }
    }
  }
}

void checked_gemm(OpContext& context, const GemmCall& call, const std::byte* bias) {
  const auto fits = [](const GemmCall::Matrix& matrix, int64_t rows, int64_t columns) {
    return matrix.leading >= std::max<int64_t>(1, matrix.transposed ? columns : rows) &&
           matrix.batch_stride >= 0;
  };
  if (!fits(call.a, call.m, call.k) || !fits(call.b, call.k, call.n) ||
      !fits(call.c, call.m, call.n) || call.c.transposed || !is_floating_point(call.dtype) ||
      (call.c_dtype != call.dtype && call.c_dtype != compute_type(call.dtype))) {
    context.refuse("cuBLAS would refuse these arguments");
  }
  dispatch<FloatingTypes>(context.op(), call.c_dtype, [&]<class C>() {
    column_major_gemm(call, reinterpret_cast<const C*>(bias));
  });
}

}  // namespace

void platform::gemm(OpContext& context, const GemmCall& call) {
  checked_gemm(context, call, nullptr);
}

bool platform::gemm_with_bias(OpContext& context, const GemmCall& call, const std::byte* bias) {
  // What cuBLASLt declines depends on its version and the GPU. A bias of odd alignment stands for
  // it.
  if (reinterpret_cast<uintptr_t>(bias) % 4 != 0) return false;
  checked_gemm(context, call, bias);
  return true;
}

platform::Pairs platform::sort_pairs(OpContext& /*context*/, Pairs pairs, Pairs alternate,
                                     int64_t count, int bits) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return pairs.keys[a] << (64 - bits) < pairs.keys[b] << (64 - bits);
  });
  for (int64_t i = 0; i < count; ++i) {
    alternate.keys[i] = pairs.keys[order[i]];
    alternate.values[i] = pairs.values[order[i]];
  }
  return alternate;
}

}  // namespace spool::detail::gpu
