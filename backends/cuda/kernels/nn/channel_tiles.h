#pragma once

// Passes over the channels of a batch, for the norms. Sums take two steps: each tile writes a
// partial sum for each of its channels, and a second kernel merges those in a fixed order.

#include <spool/backends/cuda/kernels/nn/rows.h>

#include <algorithm>
#include <cstdint>

namespace spool::detail::gpu {

/// A contiguous [samples, count, pixels], or if they `are_last`, [samples, pixels, count].
struct Channels {
  int64_t samples;
  int64_t count;
  int64_t pixels;
  bool are_last;
};

/// Cuts each channel of each sample into parts. Where the channels are last, a thread takes one
/// part of a pack of them, which is a column. Otherwise a group takes one part of a plane.
template <int Width>
class ChannelTiles {
 public:
  struct Tile {
    int64_t sample;
    int64_t part;
    /// The first, for a column.
    int64_t channel;
  };

  /// A column has at most `column_length` pixels.
  ChannelTiles(const Channels& channels, int64_t column_length)
      : channels_(channels),
        across_(channels.are_last ? divide_up(channels.count, Width) : channels.count),
        parts_(divide_up(channels.pixels, channels.are_last ? column_length : plane_length)) {}

  /// Long columns leave fewer partial sums, but short ones give more threads.
  static ChannelTiles for_sums(OpContext& context, const Channels& channels) {
    const int64_t packs = channels.samples * channels.pixels * divide_up(channels.count, Width);
    return {channels, std::clamp<int64_t>(packs / context.resident_threads(), 32, 256)};
  }

  int64_t parts() const { return parts_.divisor(); }
  /// Partial sums are laid out as [samples, parts, channels].
  int64_t partial_count() const { return channels_.samples * parts() * channels_.count; }
  SPOOL_DEVICE int64_t partial_of(const Tile& tile) const {
    return (tile.sample * parts_.divisor() + tile.part) * channels_.count + tile.channel;
  }

  /// Calls `kernel(index)` for each column, or `kernel(index, group)` for each part of a plane.
  template <class Kernel>
  void launch(OpContext& context, const Kernel& kernel) const {
    const int64_t count = channels_.samples * parts() * across_.divisor();
    if (channels_.are_last) return launch_threads(context, count, kernel);
    const int64_t chunks = Line<Width>::most_chunks(std::min(channels_.pixels, plane_length));
    launch_groups(context, count, row_layout_for(chunks, chunks), kernel);
  }

  SPOOL_DEVICE Tile operator[](int64_t index) const {
    const Divider::Result across = across_(index);
    const Divider::Result part = parts_(across.quotient);
    return {part.quotient, part.remainder, across.remainder * (channels_.are_last ? Width : 1)};
  }

  SPOOL_DEVICE Line<Width> plane(const Tile& tile) const {
    const int64_t begin = tile.part * plane_length;
    const int64_t start = (tile.sample * channels_.count + tile.channel) * channels_.pixels;
    return {start + begin, pack_count<plane_length>(channels_.pixels - begin)};
  }

  /// A column's channels at one of the sample's pixels.
  SPOOL_DEVICE Chunk<Width> chunk(const Tile& tile, int64_t pixel) const {
    const int count = pack_count<Width>(channels_.count - tile.channel);
    const int64_t at = (tile.sample * channels_.pixels + pixel) * channels_.count + tile.channel;
    return Chunk<Width>::first(count, at, tile.channel);
  }

  /// Calls `use(pixel, load(pixel))` down a column, and returns its length. The parts take pixels
  /// in turn, so that neighbouring threads read neighbouring memory however few the channels are.
  template <class Load, class Use>
  SPOOL_DEVICE int64_t walk_column(const Tile& tile, const Load& load, const Use& use) const {
    const int64_t length = parts_(channels_.pixels - 1 - tile.part).quotient + 1;
    const auto pixel = [&](int64_t i) { return tile.part + i * parts_.divisor(); };
    walk(
        {0, length, 1}, [&](int64_t i) { return load(pixel(i)); },
        [&](int64_t i, const auto& loaded) { use(pixel(i), loaded); });
    return length;
  }

 private:
  static constexpr int64_t plane_length = int64_t{16} * warp_size * Width;

  Channels channels_;
  Divider across_;
  Divider parts_;
};

template <class State>
struct Partials {
  const State* states;
  Channels channels;
  int64_t parts;
};

template <class Finish>
struct ChannelReducer {
  using State = typename Finish::State;

  Partials<State> partials;
  Finish finish;

  SPOOL_DEVICE static State merge(const State& a, const State& b) { return State::merge(a, b); }
  SPOOL_DEVICE void absorb(State& state, int64_t channel, Stride stride) const {
    walk(
        stride, [&](int64_t i) { return partials.states[i * partials.channels.count + channel]; },
        [&](int64_t, const State& partial) { state = merge(state, partial); });
  }
};

/// Calls `finish(channel, state)` with each channel's state over all the samples.
template <class State, class Finish>
void merge_by_channel(OpContext& context, const Partials<State>& partials, const Finish& finish) {
  const Channels& channels = partials.channels;
  reduce_lines(context, {channels.count, channels.samples * partials.parts, channels.count},
               ChannelReducer<Finish>{partials, finish});
}

/// Where a backward pass finds the mean and rstd that belong to an element.
template <class T>
struct SavedStatistics {
  const T *mean, *rstd;
  /// They are at `sample * sample_step + channel`, or for a layer norm at the pixel.
  int64_t sample_step = 0;
  bool are_by_pixel = false;
};

/// The sums of grad_y, and of grad_y times the normalised x.
template <class S, class T = Widened<S>>
struct GradientSums {
  static constexpr int width = pack_width<S>;

  ChannelTiles<width> tiles;
  const S *grad_y, *x;
  SavedStatistics<T> saved;
  Sums<T>* partials;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const auto tile = tiles[index];
    const T mean = saved.mean[tile.sample * saved.sample_step + tile.channel];
    const T rstd = saved.rstd[tile.sample * saved.sample_step + tile.channel];
    const auto term = [&](const Chunk<width>& chunk, const GradAndValues<S, width>& at) {
      return sum_over(chunk, [&](int i) {
        return Sums<T>{at.grad[i], at.grad[i] * ((at.values[i] - mean) * rstd)};
      });
    };
    const Sums<T> sums =
        hold_elements<0>(group, tiles.plane(tile), grad_y, x).reduce(Sums<T>{}, term);
    if (group.is_leader()) partials[tiles.partial_of(tile)] = sums;
  }

  SPOOL_DEVICE void operator()(int64_t index) const {
    struct Row {
      Stored<S, width> grad, x;
      T mean, rstd;
    };
    const auto tile = tiles[index];
    const Chunk<width> own = tiles.chunk(tile, 0).in_vector(tile.sample * saved.sample_step);
    const bool by_pixel = saved.are_by_pixel;
    const auto mean = by_pixel ? Stored<T, width>{} : load_chunk(saved.mean, own);
    const auto rstd = by_pixel ? Stored<T, width>{} : load_chunk(saved.rstd, own);
    const auto load = [&](int64_t pixel) {
      const Chunk<width> chunk = tiles.chunk(tile, pixel);
      return Row{load_chunk(grad_y, chunk), load_chunk(x, chunk), by_pixel ? saved.mean[pixel] : 0,
                 by_pixel ? saved.rstd[pixel] : 0};
    };
    Sums<T> sums[width] = {};
    tiles.walk_column(tile, load, [&](int64_t, const Row& row) {
      SPOOL_UNROLL
      for (int i = 0; i < width; ++i) {
        const T centred = row.x[i] - (by_pixel ? row.mean : mean[i]);
        sums[i].add(row.grad[i], row.grad[i] * (centred * (by_pixel ? row.rstd : rstd[i])));
      }
    });
    SPOOL_UNROLL
    for (int i = 0; i < width; ++i) {
      if (own.has(i)) partials[tiles.partial_of(tile) + i] = sums[i];
    }
  }
};

/// For the operands of a norm's backward pass.
template <class S, class T = Widened<S>>
Partials<Sums<T>> sum_gradients(OpContext& context, const Channels& channels,
                                const Operands& operands, const SavedStatistics<T>& saved) {
  const auto tiles = ChannelTiles<pack_width<S>>::for_sums(context, channels);
  auto* partials = context.scratch<Sums<T>>(tiles.partial_count());
  tiles.launch(context, GradientSums<S>{tiles, operands.in(0).as<S>(), operands.in(1).as<S>(),
                                        saved, partials});
  return {partials, channels, tiles.parts()};
}

/// Writes the gradients of a norm's weight and bias.
template <class T>
struct ParameterGradients {
  using State = Sums<T>;

  explicit ParameterGradients(const Operands& operands)
      : weight(WidensTo<T>::output(operands, 1)), bias(WidensTo<T>::output(operands, 2)) {}

  bool are_wanted() const { return weight.is_present() || bias.is_present(); }
  SPOOL_DEVICE void operator()(int64_t channel, const State& sums) const {
    bias.set(channel, sums.first);
    weight.set(channel, sums.second);
  }

  WidensTo<T> weight, bias;
};

}  // namespace spool::detail::gpu
