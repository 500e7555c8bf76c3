// Max pooling of images that have one channel, where vectors run along the rows of each window.

#include <spool/backends/cpu/nn/pooling.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/pooling_long_windows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The position in `image` of the window's first largest tap, or of its last NaN.
template <class T>
HWY_INLINE int64_t position_of_max(const T* image, int64_t width, Span rows, Span columns) {
  const hn::CappedTag<T, long_window> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t length = columns.end - columns.begin;
  const int64_t top = rows.begin * width + columns.begin;
  const int64_t bottom = (rows.end - 1) * width + columns.begin;

  // A row's last vector overlaps the one before it, and has its own maximum so as not to wait.
  auto best = hn::LoadU(d, image + top);
  auto best_of_ends = best;
  auto are_numbers = hn::Eq(best, best);
  const auto take = [&](auto& greatest, int64_t at) HWY_ATTR {
    const auto values = hn::LoadU(d, image + at);
    greatest = hn::Max(greatest, values);
    are_numbers = hn::And(are_numbers, hn::Eq(values, values));
  };
  for (int64_t row = top; row <= bottom; row += width) {
    for (int64_t i = 0; i < length - lanes; i += lanes) take(best, row + i);
    take(best_of_ends, row + length - lanes);
  }

  if (!hn::AllTrue(d, are_numbers)) {
    for (int64_t row = bottom;; row -= width) {
      for (int64_t at = row + length - 1; at >= row; --at) {
        if (std::isnan(image[at])) return at;
      }
    }
  }
  best = hn::MaxOfLanes(d, hn::Max(best, best_of_ends));
  for (int64_t row = top;; row += width) {
    for (int64_t i = 0; i < length; i += lanes) {
      const int64_t at = row + std::min(i, length - lanes);
      const auto lane = hn::FindFirstTrue(d, hn::Eq(hn::LoadU(d, image + at), best));
      if (lane >= 0) return at + lane;
    }
  }
}

template <class T>
void max_of_windows(const Operands& operands, const PoolingAxis& rows, const PoolingAxis& columns) {
  const Shape& x = operands.in().shape;
  const Shape& y = operands.out().shape;
  const int64_t lines = y[0] * y[1];
  const int64_t grain = grain_for(operands.in().numel / lines);
  parallel_for(lines, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    T* values = operands.out().as<T>();
    int32_t* positions = operands.has_out(1) ? operands.out(1).as<int32_t>() : nullptr;
    for (int64_t line = begin, at = begin * y[2]; line < end; ++line) {
      const T* image = operands.in().as<T>() + line / y[1] * x[1] * x[2];
      const Span row_taps = rows.taps[line % y[1]];
      for (const Span& column_taps : columns.taps) {
        const int64_t position = position_of_max(image, x[2], row_taps, column_taps);
        if (positions != nullptr) positions[at] = static_cast<int32_t>(position);
        values[at++] = image[position];
      }
    }
  });
}

}  // namespace

void long_windows(const Operands& operands, const PoolingAxis& rows, const PoolingAxis& columns) {
  dispatch<FloatAndDouble>(operands.op, operands.in().dtype,
                           [&]<class T>() HWY_ATTR { max_of_windows<T>(operands, rows, columns); });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(long_windows);

bool has_long_windows(const PoolingAxis& rows, const PoolingAxis& columns) {
  if (rows.step != 1 || columns.step != 1) return false;
  int64_t taps = 0;
  for (const Span& window : columns.taps) {
    if (window.end - window.begin < long_window) return false;
    taps += window.end - window.begin;
  }
  // Windows that overlap much are near enough for pool_planes to fill its vectors.
  return taps <= 2 * columns.taps.back().end;
}

void max_of_long_windows(const Operands& operands, const PoolingAxis& rows,
                         const PoolingAxis& columns) {
  pool_widened(operands, [&](const Operands& floats) {
    HWY_DYNAMIC_DISPATCH(long_windows)(floats, rows, columns);
  });
}

}  // namespace spool::detail::cpu
#endif
