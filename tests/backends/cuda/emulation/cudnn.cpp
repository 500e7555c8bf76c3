// A plain stand-in for cuDNN, which follows its conventions and refuses the arguments that it
// would.

#include <spool/backends/cuda/runtime/op_context.h>
#include <spool/backends/cuda/vendor/convolution_call.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/dispatch.h>

#include <vector>

namespace spool::detail::gpu {
namespace {

using Sizes = std::array<int, 4>;

int64_t count_of(const Sizes& sizes) { return int64_t{sizes[0]} * sizes[1] * sizes[2] * sizes[3]; }

/// Calls `visit(x, weight, y)` with the offsets of each term of y += x * weight.
template <class Visit>
void for_each_term(const ConvolutionProblem& p, const Visit& visit) {
  const auto offset = [&](const Sizes& sizes, int64_t n, int64_t c, int64_t h, int64_t w) {
    return p.channels_last ? ((n * sizes[2] + h) * sizes[3] + w) * sizes[1] + c
                           : ((n * sizes[1] + c) * sizes[2] + h) * sizes[3] + w;
  };
  const int64_t x_step = offset(p.x, 0, 1, 0, 0);
  const int64_t weight_step = offset(p.weight, 0, 1, 0, 0);
  for (int64_t i = 0; i < count_of(p.y); ++i) {
    const int64_t o = i % p.y[1];
    const int64_t ow = i / p.y[1] % p.y[3];
    const int64_t oh = i / p.y[1] / p.y[3] % p.y[2];
    const int64_t n = i / p.y[1] / p.y[3] / p.y[2];
    const int64_t y = offset(p.y, n, o, oh, ow);
    const int64_t first_channel = o / (p.y[1] / p.groups) * p.weight[1];
    for (int64_t tap = 0; tap < int64_t{p.weight[2]} * p.weight[3]; ++tap) {
      const int64_t r = tap / p.weight[3];
      const int64_t s = tap % p.weight[3];
      const int64_t h = oh * p.stride[0] - p.padding[0] + r * p.dilation[0];
      const int64_t w = ow * p.stride[1] - p.padding[1] + s * p.dilation[1];
      if (h < 0 || h >= p.x[2] || w < 0 || w >= p.x[3]) continue;
      const int64_t x = offset(p.x, n, first_channel, h, w);
      const int64_t weight = offset(p.weight, o, 0, r, s);
      for (int c = 0; c < p.weight[1]; ++c) visit(x + c * x_step, weight + c * weight_step, y);
    }
  }
}

template <class T>
void cross_correlate(const ConvolutionCall& call) {
  using Pass = kernel::Convolution::Pass;
  const ConvolutionProblem& p = call.problem;
  T* x = reinterpret_cast<T*>(call.x);
  T* weight = reinterpret_cast<T*>(call.weight);
  T* y = reinterpret_cast<T*>(call.y);
  const bool writes_y = p.pass == Pass::forward;
  const bool writes_x = p.pass == Pass::backward_data;
  std::vector<double> sums(count_of(writes_y ? p.y : writes_x ? p.x : p.weight));
  for_each_term(p, [&](int64_t i, int64_t j, int64_t k) {
    const auto at = [](const T* values, int64_t i) { return math::convert<double>(values[i]); };
    if (writes_y) {
      sums[k] += at(x, i) * at(weight, j);
    } else if (writes_x) {
      sums[i] += at(weight, j) * at(y, k);
    } else {
      sums[j] += at(x, i) * at(y, k);
    }
  });
  T* out = writes_y ? y : writes_x ? x : weight;
  for (size_t i = 0; i < sums.size(); ++i) {
    out[i] = math::convert<T>(sums[i] + (call.accumulate ? math::convert<double>(out[i]) : 0));
  }
}

}  // namespace

bool platform::convolve(OpContext& context, const ConvolutionCall& call) {
  const ConvolutionProblem& p = call.problem;
  bool agree = p.x[0] == p.y[0] && p.x[1] == p.weight[1] * p.groups && p.y[1] == p.weight[0];
  for (int i = 0; i < 2; ++i) {
    const int span = p.dilation[i] * (p.weight[i + 2] - 1) + 1;
    agree &=
        p.padding[i] >= 0 && p.y[i + 2] == (p.x[i + 2] + 2 * p.padding[i] - span) / p.stride[i] + 1;
  }
  if (!agree || !is_aligned(call)) context.refuse("cuDNN would refuse these arguments");
  if (p.dtype == float64 && p.channels_last) return false;
  // Which halves cuDNN declines depends on its version and the GPU. These stand for them.
  if (is_half(p.dtype) && p.dilation != std::array{1, 1}) return false;
  dispatch<FloatingTypes>(context.op(), p.dtype, [&]<class T>() { cross_correlate<T>(call); });
  return true;
}

}  // namespace spool::detail::gpu
