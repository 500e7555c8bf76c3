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

template <class T>
T& element(const GemmCall::Matrix& matrix, int64_t batch, int64_t row, int64_t column) {
  if (matrix.transposed) std::swap(row, column);
  return reinterpret_cast<T*>(
      matrix.data)[batch * matrix.batch_stride + row + column * matrix.leading];
}

template <class T>
void column_major_gemm(const GemmCall& call) {
  for (int64_t batch = 0; batch < call.batch; ++batch) {
    for (int64_t j = 0; j < call.n; ++j) {
      for (int64_t i = 0; i < call.m; ++i) {
        T& c = element<T>(call.c, batch, i, j);
        double sum = call.accumulate ? math::convert<double>(c) : 0;
        for (int64_t k = 0; k < call.k; ++k) {
          sum += math::convert<double>(element<T>(call.a, batch, i, k)) *
                 math::convert<double>(element<T>(call.b, batch, k, j));
        }
        c = math::convert<T>(sum);
      }
    }
  }
}

}  // namespace

void platform::gemm(OpContext& context, const GemmCall& call) {
  const auto fits = [](const GemmCall::Matrix& matrix, int64_t rows, int64_t columns) {
    return matrix.leading >= std::max<int64_t>(1, matrix.transposed ? columns : rows);
  };
  if (!fits(call.a, call.m, call.k) || !fits(call.b, call.k, call.n) ||
      !fits(call.c, call.m, call.n) || !is_floating_point(call.dtype)) {
    context.refuse("cuBLAS would refuse these arguments");
  }
  dispatch<FloatingTypes>(context.op(), call.dtype, [&]<class T>() { column_major_gemm<T>(call); });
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
