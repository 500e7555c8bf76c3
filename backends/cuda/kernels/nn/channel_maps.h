#pragma once

// The passes of batch norm and group norm that read whole tensors, beside GradientSums. Tensors are
// stored as S and computed as T.

#include <spool/backends/cuda/kernels/nn/channel_tiles.h>
#include <spool/backends/cuda/kernels/nn/moments.h>

namespace spool::detail::gpu {

template <class S, class T = Widened<S>>
struct ChannelMoments {
  static constexpr int width = pack_width<S>;
  using Values = Stored<S, width>;

  ChannelTiles<width> tiles;
  const S* x;
  Moments<T>* partials;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const auto tile = tiles[index];
    const auto term = [](const Chunk<width>& chunk, const Values& values) {
      return Moments<T>::of(chunk, values);
    };
    const Moments<T> all = hold_elements<0>(group, tiles.plane(tile), x).reduce(Moments<T>{}, term);
    if (group.is_leader()) partials[tiles.partial_of(tile)] = all;
  }

  SPOOL_DEVICE void operator()(int64_t index) const {
    const auto tile = tiles[index];
    const auto load = [&](int64_t pixel) { return load_chunk(x, tiles.chunk(tile, pixel)); };
    const Values first = load(tile.part);
    const auto origin = make_pack<width>([&](int i) { return Moments<T>::origin_near(first[i]); });
    Sums<T> sums[width] = {};
    const int64_t length = tiles.walk_column(tile, load, [&](int64_t, const Values& values) {
      SPOOL_UNROLL
      for (int i = 0; i < width; ++i) {
        const T distance = values[i] - origin[i];
        sums[i].add(distance, distance * distance);
      }
    });
    Moments<T>* own = partials + tiles.partial_of(tile);
    const int count = tiles.chunk(tile, 0).count;
    SPOOL_UNROLL
    for (int i = 0; i < width; ++i) {
      if (i < count) own[i] = Moments<T>::about(origin[i], static_cast<T>(length), sums[i]);
    }
  }
};

template <class S, class T = Widened<S>>
Partials<Moments<T>> channel_moments(OpContext& context, const Channels& channels, const View& x) {
  const auto tiles = ChannelTiles<pack_width<S>>::for_sums(context, channels);
  auto* partials = context.scratch<Moments<T>>(tiles.partial_count());
  tiles.launch(context, ChannelMoments<S>{tiles, x.as<S>(), partials});
  return {partials, channels, tiles.parts()};
}

/// Both passes end in (x - mean) * slope + shift + grad * gain. The coefficients of a channel are
/// at `sample * sample_step + channel`, and lie in scratch memory.
template <class T>
struct Coefficients {
  Coefficients(OpContext& context, const View& means, int64_t sample_step)
      : mean(means.as<T>()),
        slope(context.scratch<T>(means.numel)),
        shift(context.scratch<T>(means.numel)),
        gain(context.scratch<T>(means.numel)),
        sample_step(sample_step) {}

  SPOOL_DEVICE void set(int64_t at, T its_slope, T its_shift, T its_gain = 0) const {
    slope[at] = its_slope;
    shift[at] = its_shift;
    gain[at] = its_gain;
  }

  const T* mean;
  T *slope, *shift, *gain;
  int64_t sample_step;
};

template <class S, class T = Widened<S>>
struct ChannelMap {
  static constexpr int width = pack_width<S>;
  using Loaded = GradAndValues<S, width>;

  ChannelTiles<width> tiles;
  Coefficients<T> by;
  S* out;
  /// A null one counts as zeros.
  const S *grad, *x;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const auto tile = tiles[index];
    const int64_t own = tile.sample * by.sample_step + tile.channel;
    const Terms terms = {by.mean[own], by.slope[own], by.shift[own], by.gain[own]};
    hold<0>(group, tiles.plane(tile), [&](const Chunk<width>& chunk) {
      return load(chunk);
    }).each([&](const Chunk<width>& chunk, const Loaded& at) {
      store_chunk(out, chunk, make_pack<width>([&](int i) { return apply(terms, at, i); }));
    });
  }

  SPOOL_DEVICE void operator()(int64_t index) const {
    const auto tile = tiles[index];
    const Chunk<width> own = tiles.chunk(tile, 0).in_vector(tile.sample * by.sample_step);
    const auto mean = load_chunk(by.mean, own);
    const auto slope = load_chunk(by.slope, own);
    const auto shift = load_chunk(by.shift, own);
    const auto gain = load_chunk(by.gain, own);
    tiles.walk_column(
        tile, [&](int64_t pixel) { return load(tiles.chunk(tile, pixel)); },
        [&](int64_t pixel, const Loaded& at) {
          store_chunk(out, tiles.chunk(tile, pixel), make_pack<width>([&](int i) {
                        return apply({mean[i], slope[i], shift[i], gain[i]}, at, i);
                      }));
        });
  }

  struct Terms {
    T mean, slope, shift, gain;
  };

  SPOOL_DEVICE Loaded load(const Chunk<width>& chunk) const {
    Loaded loaded{};
    if (grad != nullptr) loaded.grad = load_chunk(grad, chunk);
    if (x != nullptr) loaded.values = load_chunk(x, chunk);
    return loaded;
  }

  SPOOL_DEVICE T apply(const Terms& terms, const Loaded& at, int i) const {
    const T trend = x != nullptr ? (at.values[i] - terms.mean) * terms.slope : 0;
    return at.grad[i] * terms.gain + terms.shift + trend;
  }
};

template <class S, class T = Widened<S>>
void map_channels(OpContext& context, const Channels& channels, const Coefficients<T>& coefficients,
                  const View& out, const S* grad, const S* x) {
  // Enough pixels to repay reading the coefficients.
  const ChannelTiles<pack_width<S>> tiles(channels, 16);
  tiles.launch(context, ChannelMap<S>{tiles, coefficients, out.as<S>(), grad, x});
}

}  // namespace spool::detail::gpu
