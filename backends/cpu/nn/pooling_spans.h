#pragma once

#include <spool/backends/math/pooling_windows.h>

#include <cstdint>
#include <vector>

namespace spool::detail::cpu {

using math::Span;

/// The PoolingWindows of one spatial axis, as tables.
struct PoolingAxis {
  PoolingAxis(const kernel::Pooling& kernel, const kernel::Slide& slide, int64_t x_size,
              int64_t y_size);

  /// For each position of y, its taps inside x, `step` apart.
  std::vector<Span> taps;
  int64_t step;
  /// In a backward pass, for each position of x the windows that have a tap there.
  std::vector<Span> windows;
};

}  // namespace spool::detail::cpu
