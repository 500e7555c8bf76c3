// Running sums and products, kept in double or int64. Float32 sums have SIMD loops.

#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/reduce.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/reduce/scan.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd/widened-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

// Adds to each lane the one that is `distance` below it, if there is one.
template <int distance>
HWY_INLINE Wide add_lower_lanes(Wide x) {
  if (distance >= wide_lanes()) return x;
  const hn::RebindToSigned<WideTag> integers;
  const auto sources = hn::Max(hn::Iota(integers, -distance), hn::Zero(integers));
  const Wide lower = hn::TableLookupLanes(x, hn::IndicesFromVec(wide, sources));
  return hn::Add(x, hn::IfThenZeroElse(hn::FirstN(wide, distance), lower));
}

void sum_along_row(float* out, const float* in, int64_t length) {
  const int64_t lanes = wide_lanes();
  const auto last_lane =
      hn::IndicesFromVec(wide, hn::Set(hn::RebindToSigned<WideTag>(), lanes - 1));
  Wide before = hn::Zero(wide);
  int64_t i = 0;
  for (; lanes <= 8 && i + lanes <= length; i += lanes) {
    prefetch_ahead(in + i);
    prefetch_ahead(out + i);
    const Wide sums = add_lower_lanes<4>(add_lower_lanes<2>(add_lower_lanes<1>(load_wide(in + i))));
    store_wide(hn::Add(before, sums), out + i);
    before = hn::Add(before, hn::TableLookupLanes(sums, last_lane));
  }
  for (double sum = hn::GetLane(before); i < length; ++i) out[i] = static_cast<float>(sum += in[i]);
}

void sum_down_columns(float* out, const float* in, int64_t length, int64_t stride, int64_t width,
                      double* sums) {
  // The hardware does not prefetch from one short run to the next.
  const int64_t ahead = std::max<int64_t>(2, 512 / width) * stride * int64_t{sizeof(float)};
  for (int64_t row = 0; row < length * stride; row += stride) {
    int64_t i = 0;
    for (; i + wide_lanes() <= width; i += wide_lanes()) {
      prefetch(in + row + i, ahead);
      prefetch(out + row + i, ahead);
      const Wide sum = hn::Add(load_wide(sums + i), load_wide(in + row + i));
      store_wide(sum, sums + i);
      store_wide(sum, out + row + i);
    }
    for (; i < width; ++i) out[row + i] = static_cast<float>(sums[i] += in[row + i]);
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {
namespace {

HWY_EXPORT(sum_along_row);
HWY_EXPORT(sum_down_columns);

/// The most columns whose running values are kept at once.
constexpr int64_t max_width = 1024;

/// Scans `width` neighbouring columns of `length` elements that lie `stride` apart.
template <class T, bool product>
void scan_columns(void* to, const void* from, int64_t length, int64_t stride, int64_t width) {
  using Running = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  T* out = static_cast<T*>(to);
  const T* in = static_cast<const T*>(from);
  const auto advance = [](Running& running, T x) {
    const auto wide = math::convert<Running>(x);
    running = product ? running * wide : running + wide;
    return math::convert<T>(running);
  };
  constexpr Running start = product ? 1 : 0;
  constexpr bool has_simd = std::is_same_v<T, float> && !product;

  if (stride == 1) {
    if constexpr (has_simd) return HWY_DYNAMIC_DISPATCH(sum_along_row)(out, in, length);
    Running running = start;
    for (int64_t i = 0; i < length; ++i) out[i] = advance(running, in[i]);
    return;
  }
  alignas(64) Running running[max_width];
  std::fill_n(running, width, start);
  if constexpr (has_simd) {
    return HWY_DYNAMIC_DISPATCH(sum_down_columns)(out, in, length, stride, width, running);
  }
  for (int64_t row = 0; row < length * stride; row += stride) {
    for (int64_t i = 0; i < width; ++i) out[row + i] = advance(running[i], in[row + i]);
  }
}

}  // namespace

void run(const kernel::Scan& kernel, const Operands& operands) {
  const View& in = operands.in();
  const View& out = operands.out();
  using Types = UnionOf<FloatingTypes, TypeSet<int64_t>>;
  const auto scan = dispatch<Types>(operands.op, in.dtype, [&]<class T>() {
    return kernel.kind == kernel::Scan::Kind::prod ? scan_columns<T, true> : scan_columns<T, false>;
  });
  const int64_t length = in.shape[kernel.axis];
  int64_t stride = 1;
  for (int64_t axis = kernel.axis + 1; axis < in.ndim(); ++axis) stride *= in.shape[axis];

  // Threads that took only a few columns each would write to the same cache lines.
  const int64_t grain = std::max(grain_for(length), std::min<int64_t>(stride, 64));
  parallel_for(in.numel / length, grain, [&](int64_t begin, int64_t end) {
    int64_t matrix = begin / stride;
    int64_t column = begin % stride;
    for (int64_t left = end - begin; left > 0;) {
      const int64_t width = std::min({max_width, stride - column, left});
      const int64_t offset = (matrix * length * stride + column) * element_size(in.dtype);
      scan(out.data + offset, in.data + offset, length, stride, width);
      left -= width;
      column += width;
      if (column == stride) column = 0, ++matrix;
    }
  });
}

}  // namespace spool::detail::cpu
#endif
