#pragma once

#include <spool/backends/kernels/convolution.h>

#include <cstdint>
#include <vector>

namespace spool::detail::cpu {

/// The positions along one axis that a pooling pass reads to make one position of its result.
struct Span {
  int64_t begin = 0;
  /// Past the last of them.
  int64_t end = 0;
  /// This axis's factor of an average's divisor.
  int64_t count = 1;
};

/// One spatial axis of a pooling op.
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
