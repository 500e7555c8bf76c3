// Depthwise convolution with windows of a known width. A multiply-add would otherwise need a load
// of its own, and here each vector of the source is loaded once for all the taps that meet it in a
// row.

#include <spool/backends/cpu/convolution/narrow_groups.h>
#include <spool/backends/cpu/simd/target.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/convolution/depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/gemm/rectify-inl.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

#if SPOOL_IS_TUNED_TARGET
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr int64_t vector = lanes<float>;
/// The pixels of a tile: as many sums as keep the multipliers busy.
constexpr int pixels = 8;

/// Some pixels of one row of the target, on one vector of channels.
struct Tile {
  int64_t count;
  int64_t channel;
  float* target;
  int64_t target_step;
  const float* source;
  /// The offset in `source` of the first window's first tap, which may lie outside the image.
  int64_t corner;
  int64_t source_step;
  int64_t source_row;
  /// A bit for each column from the corner's that is in the image and in a window.
  uint32_t inside;
  /// The rows of taps that lie in the image, and where the first is in the packed weight.
  int64_t rows;
  int64_t weights;
};

template <int taps, int step, class Body>
HWY_INLINE void for_each_tile(const ConvolutionCall& call, const Correlation& correlation,
                              const Phase& phase, const PixelRun run, const Body body) {
  const Images source = correlation.source;
  const AxisPhase& down = phase.down;
  const AxisPhase& across = phase.across;
  const int64_t channels = source.channels;
  const Interval rows =
      steps_inside(down.source(run.row, 0), down.tap_step, down.taps, source.height);
  const int64_t first_weight = (phase.first_tap + rows.begin * taps) * vector;
  const int64_t weights_each = call.weight->shape[2] * call.weight->shape[3] * vector;
  Tile tile = {};
  tile.target =
      correlation.target.at(run.image, down.target(run.row), across.target(run.columns.begin));
  tile.target_step = across.target_step * channels;
  tile.source = source.at(run.image, 0, 0);
  tile.source_step = channels;
  tile.source_row = down.tap_step * source.width * channels;
  tile.rows = rows.size();

  auto next_source = next_source_row<vector>(source, phase, run.image, run.row, run.columns.begin);
  Lines<vector> next_target = {tile.target, down.target_step * correlation.target.width * channels};
  const int64_t source_tiles = step * new_rows(down);
  // The phases of one row share its cache lines, so the first takes them all.
  const int64_t target_tiles = across.first_target == 0 ? across.target_step : 0;
  float* const first_target = tile.target;
  for (int64_t done = 0; done < run.columns.size(); done += pixels) {
    tile.count = std::min<int64_t>(pixels, run.columns.size() - done);
    const int64_t first = across.source(run.columns.begin + done, 0);
    const Interval inside = steps_inside(first, 1, (tile.count - 1) * step + taps, source.width);
    tile.inside = (uint32_t{1} << inside.end) - (uint32_t{1} << inside.begin);
    const int64_t corner = (down.source(run.row, rows.begin) * source.width + first) * channels;
    tile.weights = first_weight;
    for (int64_t next = 0; next < channels; next += vector, tile.weights += weights_each) {
      for (int64_t i = 0; i < source_tiles; ++i) {
        SPOOL_UNROLL for (int k = 0; k < pixels; ++k) next_source.prefetch(1);
      }
      for (int64_t i = 0; i < target_tiles; ++i) {
        SPOOL_UNROLL for (int k = 0; k < pixels; ++k) next_target.prefetch(1);
      }
      tile.channel = std::min(next, channels - vector);
      tile.corner = corner + tile.channel;
      tile.target = first_target + done * tile.target_step + tile.channel;
      body(tile);
    }
  }
}

/// Steps through the columns of one row of the source.
class Columns {
 public:
  HWY_INLINE Columns(const Tile& tile, int64_t row)
      : source_(tile.source),
        at_(tile.corner + row * tile.source_row),
        step_(tile.source_step),
        inside_(tile.inside) {
    // Or else the compiler keeps each column's test and offset on the stack.
    asm volatile("" : "+r"(inside_));
  }

  HWY_INLINE bool has(int column) const {
    return HWY_LIKELY((inside_ & uint32_t{1} << column) != 0);
  }
  HWY_INLINE V load() const { return hn::LoadU(d, source_ + at_); }
  HWY_INLINE void advance() {
    at_ += step_;
    asm("" : "+r"(at_));
  }

 private:
  const float* source_;
  int64_t at_;
  int64_t step_;
  uint32_t inside_;
};

template <int taps, int step>
struct Kernels {
  static constexpr int span = (pixels - 1) * step + taps;

  HWY_FLATTEN static void correlate(const ConvolutionCall& call, const Correlation& correlation,
                                    const Phase& phase, const PixelRun& run) {
    const float* bias = call.bias != nullptr ? call.bias->as<float>() : nullptr;
    const float* packed = call.packed;
    const bool rectifies = call.rectifies;
    for_each_tile<taps, step>(call, correlation, phase, run, [=](const Tile& tile) HWY_ATTR {
      const V start = bias != nullptr ? hn::LoadU(d, bias + tile.channel) : hn::Zero(d);
      V sums[pixels];
      SPOOL_UNROLL for (int k = 0; k < pixels; ++k) sums[k] = start;
      for (int64_t row = 0; row < tile.rows; ++row) {
        V weights[taps];
        SPOOL_UNROLL for (int j = 0; j < taps; ++j) {
          weights[j] = hn::Load(d, packed + tile.weights + (row * taps + j) * vector);
        }
        Columns columns(tile, row);
#pragma GCC unroll 32
        for (int column = 0; column < span; ++column, columns.advance()) {
          if (!columns.has(column)) continue;
          const V x = columns.load();
          SPOOL_UNROLL for (int k = 0; k < pixels; ++k) {
            const int j = column - k * step;
            if (j >= 0 && j < taps) sums[k] = hn::MulAdd(x, weights[j], sums[k]);
          }
        }
      }
      if (rectifies) {
        SPOOL_UNROLL for (int k = 0; k < pixels; ++k) sums[k] = rectified(sums[k]);
      }
      float* target = tile.target;
      SPOOL_UNROLL for (int k = 0; k < pixels; ++k) {
        if (k == tile.count) break;
        if (k > 0) target += tile.target_step;
        hn::StoreU(sums[k], d, target);
      }
    });
  }

  HWY_FLATTEN static void add_weight_gradient(const ConvolutionCall& call,
                                              const Correlation& correlation, const PixelRun& run,
                                              float* packed, float* bias_sums) {
    const bool has_bias = call.bias != nullptr;
    const auto add_to = [](float* total, V term)
                            HWY_ATTR { hn::Store(hn::Add(hn::Load(d, total), term), d, total); };
    for_each_tile<taps, step>(
        call, correlation, correlation.phases[0], run, [=](const Tile& tile) HWY_ATTR {
          V grads[pixels];
          SPOOL_UNROLL for (int k = 0; k < pixels; ++k) {
            grads[k] =
                k < tile.count ? hn::LoadU(d, tile.target + k * tile.target_step) : hn::Zero(d);
          }
          if (has_bias) {
            V sum = grads[0];
            SPOOL_UNROLL for (int k = 1; k < pixels; ++k) sum = hn::Add(sum, grads[k]);
            add_to(bias_sums + round_up(tile.channel, vector), sum);
          }
          for (int64_t row = 0; row < tile.rows; ++row) {
            V sums[taps];
            V window[taps];
            SPOOL_UNROLL for (int j = 0; j < taps; ++j) sums[j] = window[j] = hn::Zero(d);
            Columns columns(tile, row);
            SPOOL_UNROLL for (int k = 0; k < pixels; ++k) {
              // A gradient of 0 for the pixels past the last would make a NaN of an infinity.
              if (k == tile.count) break;
              SPOOL_UNROLL for (int j = 0; j < taps; ++j) {
                if (k > 0 && j + step < taps) {
                  window[j] = window[j + step];
                } else {
                  window[j] = columns.has(k * step + j) ? columns.load() : hn::Zero(d);
                  columns.advance();
                }
                sums[j] = hn::MulAdd(window[j], grads[k], sums[j]);
              }
            }
            SPOOL_UNROLL for (int j = 0; j < taps; ++j) {
              add_to(packed + tile.weights + (row * taps + j) * vector, sums[j]);
            }
          }
        });
  }

  /// Even widths are mostly the phases of a strided backward_data.
  static constexpr DepthwiseKernels all() {
    if constexpr (taps % 2 == 1 && taps > 1) return {correlate, add_weight_gradient};
    return {correlate, nullptr};
  }
};

}  // namespace

DepthwiseKernels kernels_for(int64_t taps, int64_t step) {
  static constexpr DepthwiseKernels table[2][8] = {
      {{},
       Kernels<1, 1>::all(),
       Kernels<2, 1>::all(),
       Kernels<3, 1>::all(),
       Kernels<4, 1>::all(),
       Kernels<5, 1>::all(),
       {},
       Kernels<7, 1>::all()},
      {{}, {}, {}, Kernels<3, 2>::all(), {}, Kernels<5, 2>::all()}};
  return step <= 2 && taps < 8 ? table[step - 1][taps] : DepthwiseKernels{};
}
#else
DepthwiseKernels kernels_for(int64_t /*taps*/, int64_t /*step*/) { return {}; }
#endif

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(kernels_for);

DepthwiseKernels depthwise_kernels(const AxisPhase& across) {
  if (across.tap_step != 1) return {};
  return HWY_DYNAMIC_DISPATCH(kernels_for)(across.taps, across.source_step);
}

}  // namespace spool::detail::cpu
#endif
