#pragma once

// What the files of the Pooling kernel share.

#include <spool/backends/math/pooling_windows.h>

#include <cstdint>
#include <functional>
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

/// Calls `pool(operands)`, or for halves calls it on a few images at a time, widened to float32.
void pool_widened(const Operands& operands, const std::function<void(const Operands&)>& pool);

/// For images of one channel, and any pass but that of a max's gradient.
void pool_planes(const kernel::Pooling& kernel, const Operands& operands, const PoolingAxis& rows,
                 const PoolingAxis& columns);

/// The least width of a long window.
inline constexpr int64_t long_window = 8;
bool has_long_windows(const PoolingAxis& rows, const PoolingAxis& columns);
/// For the forward pass over floating images of one channel that have such windows.
void max_of_long_windows(const Operands& operands, const PoolingAxis& rows,
                         const PoolingAxis& columns);

/// For an average whose one window is the whole image.
void pool_globally(kernel::Pass pass, const Operands& operands);

}  // namespace spool::detail::cpu
