// Depthwise convolution, and that of groups which are so narrow that a vector holds several.
// Vectors run across the channels of all the groups, and a shuffle gives each lane a channel of its
// own group. The last vector may overlap the one before it, so no load needs a mask. The packed
// weight has a vector for each vector of channels, tap and channel of a group.

#include <spool/backends/cpu/convolution/narrow_groups.h>
#include <spool/backends/cpu/convolution/panels.h>
#include <spool/backends/cpu/threads/parallel.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/convolution/narrow_groups.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/gemm/rectify-inl.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr int64_t vector = lanes<float>;

/// `mixes` is false where a group has one channel.
template <bool mixes>
class NarrowGroups {
 public:
  NarrowGroups(const ConvolutionCall& call, const Correlation& correlation)
      : call_(call),
        source_(correlation.source),
        target_(correlation.target),
        group_(call.weight->shape[1]),
        weights_each_(call.weight->numel / call.weight->shape[0] * vector) {
    for (int64_t i = 0; mixes && i < group_ * vector; ++i) {
      shuffles_[i] = static_cast<int32_t>(i % vector / group_ * group_ + i / vector);
    }
  }

  void correlate_row(const Phase& phase, int64_t image, int64_t row) const {
    const AxisPhase& across = phase.across;
    const Interval inside = steps_inside(across.first_source, across.source_step, across.count,
                                         source_.width - (across.taps - 1) * across.tap_step);
    const int64_t tile = inside.size() >= 8 ? 8 : 4;
    const int64_t rest = inside.size() % tile;
    // A last tile overlaps the one before it, unless it would be for one pixel.
    const Interval tiled = inside.size() < tile
                               ? Interval{}
                               : Interval{inside.begin, inside.end - (rest == 1 ? 1 : 0)};
    if (tile == 8 && rest > 1 && rest <= 4) {
      correlate_tiles<8, 1>(phase, image, row, {tiled.begin, tiled.end - rest});
      correlate_tiles<4, 1>(phase, image, row, {tiled.end - 4, tiled.end});
    } else if (tile == 8) {
      correlate_tiles<8, 1>(phase, image, row, tiled);
    } else if (tiled.size() > 0) {
      correlate_tiles<4, 1>(phase, image, row, tiled);
    }
    for (const Interval edge : {Interval{0, tiled.begin}, Interval{tiled.end, across.count}}) {
      for (int64_t column = edge.begin; column < edge.end; ++column) {
        if (source_.channels > 2 * vector) {
          correlate_tiles<1, 4>(phase, image, row, {column, column + 1});
        } else {
          correlate_tiles<1, 2>(phase, image, row, {column, column + 1});
        }
      }
    }
  }

  /// Adds to a packed gradient, and to that of the bias.
  void add_weight_gradient(const Phase& phase, int64_t image, int64_t row, Interval columns,
                           float* sums, float* bias_sums) const {
    const AxisPhase& down = phase.down;
    const AxisPhase& across = phase.across;
    const Interval taps =
        steps_inside(down.source(row, 0), down.tap_step, down.taps, source_.height);
    const int64_t channels = source_.channels;
    const int64_t source_lines = columns.size() * across.source_step * new_rows(down);
    auto next_source = next_source_row<vector>(source_, phase, image, row, columns.begin);
    Lines<vector> next_target = {target_.at(image, row, columns.begin), target_.width * channels};
    for (int64_t index = 0; index * vector < channels;
         ++index, sums += weights_each_, bias_sums += vector) {
      const int64_t c = std::min(index * vector, channels - vector);
      next_source.prefetch(source_lines);
      next_target.prefetch(columns.size());
      const float* grads = target_.at(image, row, columns.begin) + c;
      for (int64_t j = 0; j < across.taps; ++j) {
        const int64_t first = across.source(columns.begin, j);
        const Interval inside =
            steps_inside(first, across.source_step, columns.size(), source_.width);
        for (int64_t i = taps.begin; i < taps.end && inside.size() > 0;) {
          const Dots dots = {
              source_.at(image, down.source(row, i), first + inside.begin * across.source_step) + c,
              across.source_step * channels,
              down.tap_step * source_.width * channels,
              grads + inside.begin * channels,
              inside.size(),
              sums + (i * across.taps + j) * group_ * vector,
              across.taps * group_ * vector};
          const int64_t rows = std::min<int64_t>(taps.end - i, 3);
          if (rows == 3) add_dots<3>(dots);
          if (rows == 2) add_dots<2>(dots);
          if (rows == 1) add_dots<1>(dots);
          i += rows;
        }
      }
      if (call_.bias == nullptr) continue;
      V total = hn::Zero(d);
      for (int64_t k = 0; k < columns.size(); ++k) {
        total = hn::Add(total, hn::LoadU(d, grads + k * channels));
      }
      hn::Store(hn::Add(total, hn::Load(d, bias_sums)), d, bias_sums);
    }
  }

 private:
  /// The inner products of a row of the target with several rows of the source.
  struct Dots {
    const float* source;
    int64_t source_step;
    int64_t source_row;
    const float* target;
    int64_t length;
    float* sums;
    int64_t sums_row;
  };

  /// For each lane, that channel of its group.
  HWY_INLINE V channel_of(V x, [[maybe_unused]] int64_t channel) const {
    if constexpr (mixes) {
      const auto shuffle = hn::LoadU(hn::RebindToSigned<D>(), shuffles_ + channel * vector);
      return hn::TableLookupLanes(x, hn::IndicesFromVec(d, shuffle));
    } else {
      return x;
    }
  }

  /// Either one pixel, or pixels whose windows cross neither side of the image.
  template <int pixels, int vectors>
  HWY_NOINLINE void correlate_tiles(const Phase& phase, int64_t image, int64_t row,
                                    Interval span) const {
    const int64_t column = span.begin;
    const AxisPhase& down = phase.down;
    const AxisPhase& across = phase.across;
    const Interval rows =
        steps_inside(down.source(row, 0), down.tap_step, down.taps, source_.height);
    const Interval columns =
        steps_inside(across.source(column, 0), across.tap_step, across.taps, source_.width);
    const int64_t channels = source_.channels;
    const int64_t group = mixes ? group_ : 1;
    const int64_t source_step = across.source_step * channels;
    const int64_t target_step = across.target_step * channels;
    const int64_t tap_step = across.tap_step * channels;
    const int64_t row_step = down.tap_step * source_.width * channels;
    const int64_t weights_row = across.taps * group * vector;
    const float* first_source =
        source_.at(image, down.source(row, rows.begin), across.source(column, columns.begin));
    float* first_target = target_.at(image, down.target(row), across.target(column));
    const float* bias = call_.bias != nullptr ? call_.bias->as<float>() : nullptr;
    const float* weights = call_.packed + (phase.first_tap + columns.begin) * group * vector +
                           rows.begin * weights_row;
    const int64_t last = (channels - 1) / vector;
    const int64_t tile_lines = pixels * std::min<int64_t>(vectors, last + 1);
    const int64_t source_lines = tile_lines * across.source_step * new_rows(down);
    auto next_source = next_source_row<vector>(source_, phase, image, row, column);
    Lines<vector> next_target = {first_target, down.target_step * target_.width * channels};
    for (int64_t done = 0; done < span.size(); done += pixels) {
      const float* source = first_source + std::min(done, span.size() - pixels) * source_step;
      float* target = first_target + std::min(done, span.size() - pixels) * target_step;
      for (int64_t first = 0; first <= last; first += vectors) {
        next_source.prefetch(source_lines);
        if (across.first_target == 0) next_target.prefetch(tile_lines * across.target_step);
        // Vectors past the last repeat it.
        int64_t c[vectors];
        const float* own_weights[vectors];
        V sums[vectors][pixels];
        SPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
          c[v] = std::min((first + v) * vector, channels - vector);
          own_weights[v] = weights + std::min(first + v, last) * weights_each_;
          const V start = bias != nullptr ? hn::LoadU(d, bias + c[v]) : hn::Zero(d);
          SPOOL_UNROLL for (V& sum : sums[v]) sum = start;
        }
        for (int64_t i = 0; i < rows.size(); ++i) {
          int64_t weight = i * weights_row;
          const float* from = source + i * row_step;
          for (int64_t j = 0; j < columns.size(); ++j, from += tap_step) {
            V x[vectors][pixels];
            SPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
              SPOOL_UNROLL for (int k = 0; k < pixels; ++k) x[v][k] =
                  hn::LoadU(d, from + c[v] + k * source_step);
            }
            for (int64_t member = 0; member < group; ++member, weight += vector) {
              SPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
                const V factor = hn::Load(d, own_weights[v] + weight);
                SPOOL_UNROLL for (int k = 0; k < pixels; ++k) {
                  sums[v][k] = hn::MulAdd(channel_of(x[v][k], member), factor, sums[v][k]);
                }
              }
            }
          }
        }
        SPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
          if (call_.rectifies) {
            SPOOL_UNROLL for (V& sum : sums[v]) sum = rectified(sum);
          }
          SPOOL_UNROLL for (int k = 0; k < pixels; ++k)
              hn::StoreU(sums[v][k], d, target + c[v] + k * target_step);
        }
      }
    }
  }

  template <int rows>
  HWY_INLINE void add_dots(const Dots& dots) const {
    constexpr int members = mixes ? 2 : 1;
    const int64_t channels = source_.channels;
    for (int64_t member = 0; member < (mixes ? group_ : 1); member += members) {
      V sums[rows][members];
      SPOOL_UNROLL for (auto& row : sums) { SPOOL_UNROLL for (V& sum : row) sum = hn::Zero(d); }
      for (int64_t k = 0; k < dots.length; ++k) {
        const V grad = hn::LoadU(d, dots.target + k * channels);
        SPOOL_UNROLL for (int i = 0; i < rows; ++i) {
          const V x = hn::LoadU(d, dots.source + i * dots.source_row + k * dots.source_step);
          SPOOL_UNROLL for (int j = 0; j < members; ++j) {
            sums[i][j] = hn::MulAdd(channel_of(x, member + j), grad, sums[i][j]);
          }
        }
      }
      SPOOL_UNROLL for (int i = 0; i < rows; ++i) {
        SPOOL_UNROLL for (int j = 0; j < members; ++j) {
          float* total = dots.sums + i * dots.sums_row + (member + j) * vector;
          hn::Store(hn::Add(hn::Load(d, total), sums[i][j]), d, total);
        }
      }
    }
  }

  const ConvolutionCall& call_;
  Images source_;
  Images target_;
  int64_t group_;
  /// The packed elements for one vector of channels.
  int64_t weights_each_;
  int32_t shuffles_[vector * vector] = {};
};

template <bool mixes>
void correlate_rows(const ConvolutionCall& call, const Correlation& correlation, Interval items) {
  const NarrowGroups<mixes> groups(call, correlation);
  const int64_t height = correlation.phases[0].down.count;
  for (int64_t item = items.begin; item < items.end; ++item) {
    for (const Phase& phase : correlation.phases) {
      const PixelRun run = {item / height, item % height, {0, phase.across.count}};
      if (run.row >= phase.down.count) continue;
      if (const auto faster = mixes ? nullptr : depthwise_kernels(phase.across).correlate) {
        faster(call, correlation, phase, run);
      } else {
        groups.correlate_row(phase, run.image, run.row);
      }
    }
  }
}

template <bool mixes>
void sum_rows(const ConvolutionCall& call, const Correlation& correlation, Interval pixels,
              float* sums, float* bias_sums) {
  // So many pixels of a few rows stay in the L1 cache.
  constexpr int64_t longest = 64;
  const NarrowGroups<mixes> groups(call, correlation);
  const Images& target = correlation.target;
  if (const auto faster =
          mixes ? nullptr : depthwise_kernels(correlation.phases[0].across).add_weight_gradient) {
    return for_each_run(target.height, target.width, pixels, [&](const PixelRun& run) {
      faster(call, correlation, run, sums, bias_sums);
    });
  }
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const int64_t row = pixel / target.width;
    const int64_t first = pixel % target.width;
    const int64_t count = std::min({target.width - first, pixels.end - pixel, longest});
    groups.add_weight_gradient(correlation.phases[0], row / target.height, row % target.height,
                               {first, first + count}, sums, bias_sums);
    pixel += count;
  }
}

}  // namespace

/// No other target is ever given these convolutions, so none has code for them.
constexpr bool is_used = vector >= fewest_packing_lanes;

/// An item is that row of every phase of one image.
void correlate_items(const ConvolutionCall& call, const Correlation& correlation, Interval items) {
  if constexpr (is_used) {
    if (call.weight->shape[1] == 1) return correlate_rows<false>(call, correlation, items);
    correlate_rows<true>(call, correlation, items);
  }
}

void sum_pixels(const ConvolutionCall& call, const Correlation& correlation, Interval pixels,
                float* sums, float* bias_sums) {
  if constexpr (is_used) {
    if (call.weight->shape[1] == 1)
      return sum_rows<false>(call, correlation, pixels, sums, bias_sums);
    sum_rows<true>(call, correlation, pixels, sums, bias_sums);
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {
namespace {

using Pass = kernel::Convolution::Pass;

HWY_EXPORT(correlate_items);
HWY_EXPORT(sum_pixels);

/// Calls `body(element, its place when packed)` for each element of the packed weight.
template <class Body>
void for_each_weight(const kernel::Convolution& kernel, const View& weight, const Body& body) {
  const std::vector<int64_t> order = packed_tap_order(kernel);
  const int64_t lanes = float_lanes();
  const int64_t group = weight.shape[1];
  const bool is_transposed = kernel.pass == Pass::backward_data;
  const int64_t taps = std::ssize(order);
  for (int64_t first = 0; first < weight.shape[0]; first += lanes) {
    const int64_t start = std::min(first, weight.shape[0] - lanes);
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const int64_t target = start + lane;
      for (int64_t member = 0; member < group; ++member) {
        const int64_t filter = is_transposed
                                   ? (target - lane % group + member) * group + lane % group
                                   : target * group + member;
        float* element = weight.as<float>() + filter * taps;
        const int64_t place = first * taps * group + member * lanes + lane;
        for (const int64_t tap : order) body(*element++, place + tap * group * lanes);
      }
    }
  }
}

void find_weight_gradient(const ConvolutionCall& call, const Correlation& correlation) {
  const int64_t channels = correlation.target.channels;
  const int64_t weights = narrow_groups_size(call.weight->shape);
  const int64_t size = weights + round_up(channels, float_lanes());
  const int64_t pixels = correlation.pixels_of(correlation.phases[0]);
  // A part is summed row after row in float32, so more of them also bound the rounding error.
  const int64_t parts =
      std::min(round_up(ceil_div(pixels, 1 << 14), threads_for(call)), ceil_div(pixels, 64));
  const Scratch<float> sums(parts * size);
  parallel_for(parts, grain_for(pixels / parts * size / 16), [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      float* own = &sums[part * size];
      std::fill_n(own, size, 0.0F);
      HWY_DYNAMIC_DISPATCH(sum_pixels)
      (call, correlation, Interval{0, pixels}.part(part, parts), own, own + weights);
    }
  });
  float* total = sums.data();
  for (int64_t part = 1; part < parts; ++part) {
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) total[i] += total[part * size + i];
  }
  for_each_weight(call.kernel, *call.weight, [&](float& grad, int64_t i) { grad = total[i]; });
  if (call.bias == nullptr) return;
  const int64_t lanes = float_lanes();
  std::copy_n(total + weights, channels, call.bias->as<float>());
  std::copy_n(total + size - lanes, lanes, call.bias->as<float>() + channels - lanes);
}

}  // namespace

int64_t narrow_groups_size(const Shape& weight) {
  return round_up(weight[0], float_lanes()) * weight[1] * weight[2] * weight[3];
}

void pack_narrow_groups(const kernel::Convolution& kernel, const View& weight, float* packed) {
  for_each_weight(kernel, weight, [&](float value, int64_t i) { packed[i] = value; });
}

void convolve_narrow_groups(const ConvolutionCall& call) {
  const Correlation correlation(call);
  if (call.kernel.pass == Pass::backward_weight) return find_weight_gradient(call, correlation);
  const Phase& first = correlation.phases[0];
  parallel_for(correlation.target.count * first.down.count,
               grain_for(first.across.count * call.weight->numel / 8),
               [&](int64_t begin, int64_t end) {
                 HWY_DYNAMIC_DISPATCH(correlate_items)(call, correlation, {begin, end});
               });
}

}  // namespace spool::detail::cpu
#endif
