// kernel::SampleBilinear. A vector holds neighbouring points, so it suits few channels.

#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/resample.h>
#include <spool/tensor/rounding.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/resample/bilinear.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// After Highway, which sets the target.
#include <spool/backends/cpu/simd/tail-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr int64_t lanes = hn::MaxLanes(d);

/// The pixels before and after each point along one axis.
struct Neighbours {
  V positions[2];
  V weights[2];
  hn::Mask<D> inside[2];
};

HWY_INLINE Neighbours neighbours(const kernel::SampleBilinear& kernel, V given, float size) {
  const V one = hn::Set(d, 1);
  const V last = hn::Set(d, size - 1);
  V at = hn::IfThenElseZero(hn::Eq(given, given), hn::Add(given, one));
  at = kernel.align_corners ? hn::Mul(at, hn::Set(d, (size - 1) / 2))
                            : hn::Sub(hn::Mul(at, hn::Set(d, size / 2)), hn::Set(d, 0.5F));
  const V margin = hn::Set(d, kernel.repeats_border ? 0 : 2);
  at = hn::Min(hn::Max(at, hn::Neg(margin)), hn::Add(last, margin));
  const V before = hn::Floor(at);
  const V fraction = hn::Sub(at, before);
  Neighbours result = {{before, hn::Add(before, one)}, {hn::Sub(one, fraction), fraction}, {}};
  for (int i = 0; i < 2; ++i) {
    const V nearest = hn::Min(hn::Max(result.positions[i], hn::Zero(d)), last);
    result.inside[i] = hn::Eq(nearest, result.positions[i]);
    result.positions[i] = nearest;
  }
  return result;
}

/// Samples each channel of image `n` at up to a vector of points, from `first` on.
HWY_INLINE void sample_points(const kernel::SampleBilinear& kernel, const Operands& operands,
                              int64_t n, int64_t first) {
  const Shape& shape = operands.in().shape;
  const int64_t points = operands.in(1).shape[1];
  const int64_t count = std::min(lanes, points - first);
  const float* pairs = operands.in(1).as<float>() + 2 * (n * points + first);
  float last_pairs[2 * lanes];
  if (count < lanes) {
    std::fill(std::copy_n(pairs, 2 * count, last_pairs), std::end(last_pairs), 0.0F);
    pairs = last_pairs;
  }
  V across;
  V down;
  hn::LoadInterleaved2(d, pairs, across, down);
  const auto width = static_cast<float>(shape[3]);
  const Neighbours columns = neighbours(kernel, across, width);
  const Neighbours rows = neighbours(kernel, down, static_cast<float>(shape[2]));

  const Tail<float> part(count);
  for (int64_t plane = n * shape[1]; plane < (n + 1) * shape[1]; ++plane) {
    const float* pixels = operands.in().as<float>() + plane * shape[2] * shape[3];
    V sum = hn::Zero(d);
#pragma GCC unroll 4
    for (int tap = 0; tap < 4; ++tap) {
      const int h = tap / 2;
      const int w = tap % 2;
      const V position = hn::MulAdd(rows.positions[h], hn::Set(d, width), columns.positions[w]);
      const V pixel = hn::GatherIndex(d, pixels, hn::ConvertTo(hn::RebindToSigned<D>(), position));
      const V term = hn::Mul(hn::Mul(rows.weights[h], columns.weights[w]), pixel);
      sum = hn::Add(sum, hn::IfThenElseZero(hn::And(rows.inside[h], columns.inside[w]), term));
    }
    part.store(sum, operands.out().as<float>() + plane * points + first);
  }
}

}  // namespace

void sample_bilinear(const kernel::SampleBilinear& kernel, const Operands& operands) {
  const Shape& shape = operands.in().shape;
  const int64_t vectors = ceil_div(operands.in(1).shape[1], lanes);
  const auto sample_range = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t i = begin; i < end; ++i) {
      sample_points(kernel, operands, i / vectors, i % vectors * lanes);
    }
  };
  parallel_for(shape[0] * vectors, grain_for(4 * lanes * shape[1]), sample_range);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(sample_bilinear);

void run(const kernel::SampleBilinear& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(sample_bilinear)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif
