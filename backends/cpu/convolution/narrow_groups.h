#pragma once

// What the general kernels of narrow groups share with the faster ones for common depthwise
// windows.

#include <spool/backends/cpu/convolution/correlation.h>
#include <spool/backends/cpu/simd/prefetch.h>

namespace spool::detail::cpu {

/// The algorithms that pack the weight are tuned for vectors of this many floats, or more. SSE4's
/// are as wide as NEON's, but it has half the registers and no fused multiply-add.
#ifdef __aarch64__
inline constexpr int64_t fewest_packing_lanes = 4;
#else
inline constexpr int64_t fewest_packing_lanes = 8;
#endif

/// Memory that the next row will need, which is prefetched in order while this one is computed.
template <int64_t lanes>
struct Lines {
  [[gnu::always_inline]] void prefetch(int64_t vectors) {
    for (int64_t i = 0; i < vectors; ++i, offset += lanes) {
      cpu::prefetch(start, offset * int64_t{sizeof(float)});
    }
  }

  const float* start;
  int64_t offset;
};

/// How many rows of the source a row of the target reads that the one before it does not.
inline int64_t new_rows(const AxisPhase& down) { return std::min(down.source_step, down.taps); }

/// The part of the next row's new source that is left to prefetch at this column.
template <int64_t lanes>
Lines<lanes> next_source_row(const Images& source, const Phase& phase, int64_t image, int64_t row,
                             int64_t column) {
  const AxisPhase& down = phase.down;
  const int64_t first = down.source(row + 1, down.taps - 1) + 1 - new_rows(down);
  const int64_t done = column * phase.across.source_step * new_rows(down);
  return {source.at(image, 0, 0), (first * source.width + done) * source.channels};
}

/// For groups of one channel, and one width and stride of window.
struct DepthwiseKernels {
  void (*correlate)(const ConvolutionCall& call, const Correlation& correlation, const Phase& phase,
                    const PixelRun& run);
  /// Adds to a packed gradient, and to that of the bias.
  void (*add_weight_gradient)(const ConvolutionCall& call, const Correlation& correlation,
                              const PixelRun& run, float* sums, float* bias_sums);
};

/// Each is null if this window has no such kernel.
DepthwiseKernels depthwise_kernels(const AxisPhase& across);

}  // namespace spool::detail::cpu
