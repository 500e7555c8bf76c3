// Winograd convolution: a block of tiles is transformed, multiplied with the transformed filters in
// one matrix product for each point, and transformed back.
//
// Note [Winograd's rounding]
// The transforms mix all the pixels of a tile, so an output's error is in proportion to the largest
// of them, even one outside its window. Results are therefore compared with the energy that
// unrelated inputs and weights of the same sizes would give. Those that are far smaller, or not
// finite, are computed again directly. That covers a NaN, an overflow, a huge value beside small
// ones, and a large mean that cancels. So are those whose energies are too small for a float to
// measure. A window of zeros, of which a sparse input has many, needs no products: it gets the
// bias.

#include <spool/backends/cpu/convolution/implicit_gemm.h>
#include <spool/backends/cpu/convolution/winograd_tiles.h>
#include <spool/backends/cpu/threads/parallel.h>

#include <atomic>
#include <bit>
#include <cmath>
#include <span>

namespace spool::detail::cpu {
namespace {

// The least fractions of their expected energy that results are trusted with.
constexpr double least_on_average = 1.0 / 64;
constexpr double least_in_one_pixel = 1.0 / 4096;
/// Below this the squares that an energy is summed from may have underflowed.
constexpr double least_measurable = 1e-30;

constexpr int64_t most_points = 36;
/// The channels of the filters that are in the cache in their transformed form at one time.
constexpr int64_t filter_chunk = 32;

/// For each tile, a bit for each of its pixels that must be computed again, in row-major order.
using Rejections = std::vector<std::atomic<uint32_t>>;

bool is_all_zeros(const float* values, int64_t count) {
  if (values[0] != 0) return false;
  uint32_t bits = 0;
#pragma omp simd reduction(| : bits)
  for (int64_t i = 0; i < count; ++i) bits |= std::bit_cast<uint32_t>(values[i]);
  // All but the sign.
  return bits << 1 == 0;
}

Scratch<float> zeros(int64_t count) {
  Scratch<float> scratch(count);
  std::fill_n(scratch.data(), count, 0.0F);
  return scratch;
}

class Winograd {
 public:
  Winograd(const ConvolutionCall& call, const WinogradSteps& steps)
      : call_(call),
        steps_(steps),
        correlation_(call),
        tiling_(correlation_, steps),
        panels_(call.kernel, call.weight->shape),
        points_(steps.points()),
        lanes_(float_lanes()),
        zeros_(zeros(std::max(correlation_.source.channels, correlation_.target.channels))) {}

  void correlate() const;
  /// Returns false if the result is not to be trusted.
  bool find_weight_gradient() const;

 private:
  using Tile = WinogradTiling::Tile;
  class Sources;
  class Block;

  int64_t padded_columns(int64_t panel) const {
    return round_up(panels_.columns_of(panel), lanes_);
  }
  Interval columns_of(int64_t panel) const {
    const int64_t first = panels_.first_column(panel);
    return {first, first + panels_.columns_of(panel)};
  }
  float transform_filters(int64_t panel, Interval channels, PointMatrices rows) const {
    return steps_.filter(panels_, call_.packed + panel * panels_.stride(), channels,
                         padded_columns(panel), rows);
  }
  /// Returns the energy that each tap's gradient is expected to get from them.
  double weight_gradient_terms(Interval tiles, Interval slice, float* sums) const;
  void recompute(const Rejections& rejections) const;

  const ConvolutionCall& call_;
  const WinogradSteps& steps_;
  Correlation correlation_;
  WinogradTiling tiling_;
  Panels panels_;
  int64_t points_;
  int64_t lanes_;
  Scratch<float> zeros_;
};

/// The transformed source of a block of tiles, with a matrix for each point and chunk of channels.
class Winograd::Sources {
 public:
  Sources(const Winograd& pass, int64_t capacity, int64_t longest_chunk)
      : pass_(pass),
        width_(std::min(longest_chunk, round_up(pass.panels_.channels, pass.lanes_))),
        chunks_(ceil_div(pass.panels_.channels, width_)),
        buffer_(pass.points_, capacity, width_, chunks_),
        energies_(capacity) {}

  void load(Interval tiles) const {
    pass_.tiling_.for_each(tiles, [&](int64_t i, Tile tile) {
      float* pixels[most_points];
      pass_.tiling_.find_sources(tile, pass_.zeros_.data(), pixels);
      float energy = 0;
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        energy += pass_.steps_.input(pixels, channels_of(chunk), buffer_.from_row(chunk, i));
      }
      energies_[i] = energy;
    });
  }

  int64_t chunks() const { return chunks_; }
  Interval channels_of(int64_t chunk) const {
    return {chunk * width_, std::min((chunk + 1) * width_, pass_.panels_.channels)};
  }
  const PointBuffer& buffer() const { return buffer_; }
  double energy_of(int64_t tile) const { return energies_[tile]; }

 private:
  const Winograd& pass_;
  int64_t width_;
  int64_t chunks_;
  PointBuffer buffer_;
  Scratch<float> energies_;
};

/// One thread's memory and steps, for the forward pass and backward_data.
class Winograd::Block {
 public:
  Block(const Winograd& pass, int64_t capacity, int64_t longest_chunk)
      : sources(pass, capacity, longest_chunk),
        pass_(pass),
        area_(pass.steps_.height * pass.steps_.width),
        products_(pass.points_, capacity, pass.panels_.width),
        source_rows_(row_pointers(sources.buffer().at(0, 0), sources.buffer().width(), capacity)),
        product_rows_(row_pointers(products_.at(0, 0), products_.width(), capacity)),
        targets_(capacity * area_),
        discarded_(pass.correlation_.target.channels),
        energy_vectors_(capacity * area_ * pass.lanes_),
        energies_(capacity * area_) {}

  void start(Interval tiles) {
    if (tiles.begin == tiles_.begin && tiles.end == tiles_.end) return;
    tiles_ = tiles;
    sources.load(tiles);
    pass_.tiling_.for_each(tiles, [&](int64_t i, Tile tile) {
      pass_.tiling_.find_targets(tile, discarded_.data(), &targets_[i * area_]);
    });
    pass_.tiling_.queue(queue_, tiles,
                        {tiles.end, std::min(tiles.end + tiles.size(), pass_.tiling_.count())});
    queue_.pace(tiles.size(), pass_.points_ * pass_.panels_.channels);
  }

  void multiply(int64_t panel, int64_t chunk, PointMatrices filters) {
    PanelProduct product = {.rows = tiles_.size(),
                            .columns = pass_.padded_columns(panel),
                            .depth = sources.channels_of(chunk).size(),
                            .a = source_rows_.data(),
                            .b = filters.data,
                            .b_stride = filters.row_stride,
                            .b_ahead = filters.point_stride,
                            .out = product_rows_.data(),
                            .accumulates = chunk > 0,
                            .prefetches = &queue_};
    for (int64_t point = 0; point < pass_.points_; ++point) {
      product.a_offset = sources.buffer().offset_of(chunk, point);
      product.b = filters.data + point * filters.point_stride;
      product.out_offset = products_.offset_of(0, point);
      product.run();
    }
  }

  void store(int64_t panel, bool is_first) const {
    const float* bias = pass_.call_.bias != nullptr ? pass_.call_.bias->as<float>() : nullptr;
    const Interval columns = pass_.columns_of(panel);
    for (int64_t i = 0; i < tiles_.size(); ++i) {
      pass_.steps_.output(products_.from_row(0, i), &targets_[i * area_], columns, bias,
                          &energy_vectors_[i * area_ * pass_.lanes_], !is_first);
    }
  }

  /// Judges what was stored, for these channels, whose filters have this energy. See Note
  /// [Winograd's rounding].
  void check(Interval channels, double filter_energy, Rejections& rejections) const {
    sum_lanes(energy_vectors_.data(), tiles_.size() * area_, energies_.data());
    const double gain = filter_energy / static_cast<double>(pass_.points_ * pass_.panels_.channels);
    pass_.tiling_.for_each(tiles_, [&](int64_t i, Tile tile) {
      float* energies = &energies_[i * area_];
      float* const* targets = &targets_[i * area_];
      // A pixel outside the image counts as the first, which is inside.
      if (targets[area_ - 1] == discarded_.data()) {
        for (int64_t j = 1; j < area_; ++j) {
          if (targets[j] == discarded_.data()) energies[j] = energies[0];
        }
      }
      // Four sums, which the compiler makes one vector.
      float totals[4] = {};
      float leasts[4] = {INFINITY, INFINITY, INFINITY, INFINITY};
      for (int64_t j = 0; j < area_; j += 4) {
#pragma omp simd
        for (int k = 0; k < 4; ++k) {
          totals[k] += energies[j + k];
          leasts[k] = leasts[k] < energies[j + k] ? leasts[k] : energies[j + k];
        }
      }
      const float mean =
          (totals[0] + totals[1] + totals[2] + totals[3]) / static_cast<float>(area_);
      const float least = std::min({leasts[0], leasts[1], leasts[2], leasts[3]});
      const double expected = sources.energy_of(i) * gain;
      const bool is_sound =
          std::min({sources.energy_of(i), filter_energy, expected}) >= least_measurable &&
          std::isfinite(mean) && mean >= expected * least_on_average;
      const auto is_trusted = [&](float energy) {
        return is_sound && energy >= expected * least_in_one_pixel;
      };
      if (is_trusted(least)) return;
      uint32_t rejected = 0;
      for (int64_t j = 0; j < area_; ++j) {
        if (targets[j] != discarded_.data() && !is_trusted(energies[j])) rejected |= 1U << j;
      }
      if (std::isfinite(filter_energy)) rejected &= ~fill_empty_windows(tile, targets, channels);
      rejections[tiles_.begin + i].fetch_or(rejected, std::memory_order_relaxed);
    });
  }

  const Sources sources;

 private:
  /// Writes the pixels whose windows hold only zeros, and returns a bit for each.
  uint32_t fill_empty_windows(Tile tile, float* const* targets, Interval channels) const {
    const WinogradSteps& steps = pass_.steps_;
    float* pixels[most_points];
    pass_.tiling_.find_sources(tile, pass_.zeros_.data(), pixels);
    uint64_t occupied = 0;
    for (int64_t point = 0; point < pass_.points_; ++point) {
      if (!is_all_zeros(pixels[point], pass_.panels_.channels)) occupied |= uint64_t{1} << point;
    }
    uint64_t window = 0;
    for (int64_t row = 0; row <= steps.source_height - steps.height; ++row) {
      window |= uint64_t{0b111} << row * steps.source_width;
    }
    const View* bias = pass_.call_.bias;
    const float* values = bias != nullptr ? bias->as<float>() : pass_.zeros_.data();
    uint32_t filled = 0;
    for (int64_t row = 0, j = 0; row < steps.height; ++row) {
      for (int64_t column = 0; column < steps.width; ++column, ++j) {
        if ((occupied >> (row * steps.source_width + column) & window) != 0) continue;
        std::copy_n(values + channels.begin, channels.size(), targets[j] + channels.begin);
        filled |= 1U << j;
      }
    }
    return filled;
  }

  const Winograd& pass_;
  int64_t area_;
  PointBuffer products_;
  Scratch<float*> source_rows_;
  Scratch<float*> product_rows_;
  Scratch<float*> targets_;
  Scratch<float> discarded_;
  Scratch<float> energy_vectors_;
  Scratch<float> energies_;
  Interval tiles_ = {0, 0};
  PrefetchQueue queue_;
};

void Winograd::correlate() const {
  // Transformed filters are up to four times the weight. They are stored if many blocks use them
  // and they fit the L3 cache. Otherwise each block, which is then larger, transforms them as it
  // goes.
  const int64_t tiles = tiling_.count();
  const int64_t usual_block = 24 * (most_points / points_);
  const int64_t filter_bytes =
      points_ * panels_.channels * panels_.columns * int64_t{sizeof(float)};
  const bool stores_filters = tiles > 3 * usual_block && filter_bytes <= (8 << 20);
  const int64_t longest = stores_filters ? usual_block : 5 * usual_block / 2;
  const int64_t threads = threads_for(call_);
  const int64_t slices = stores_filters ? 1 : std::min(threads, panels_.count());
  const int64_t block =
      round_up(ceil_div(tiles, round_up(ceil_div(tiles, longest), ceil_div(threads, slices))), 2);
  const int64_t blocks = ceil_div(tiles, block);

  const PointBuffer stored(points_, panels_.channels, panels_.width,
                           stores_filters ? panels_.count() : 0);
  const int64_t pieces = ceil_div(panels_.channels, filter_chunk);
  std::vector<float> stored_energies(stores_filters ? panels_.count() * pieces : 0);
  const int64_t grain = grain_for(filter_chunk * points_ * panels_.width / 4);
  parallel_for(std::ssize(stored_energies), grain, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t panel = item / pieces;
      const Interval channels = Interval{0, panels_.channels}.part(item % pieces, pieces);
      stored_energies[item] =
          transform_filters(panel, channels, stored.from_row(panel, channels.begin));
    }
  });
  double stored_energy = 0;
  for (const float energy : stored_energies) stored_energy += energy;

  Rejections rejections(tiles);
  parallel_for(slices * blocks, 1, [&](int64_t begin, int64_t end) {
    Block work(*this, block, stores_filters ? 4 * filter_chunk : filter_chunk);
    const PointBuffer fresh(points_, filter_chunk, panels_.width, stores_filters ? 0 : 1);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t first = item % blocks * block;
      work.start({first, std::min(first + block, tiles)});
      const Interval slice = Interval{0, panels_.count()}.part(item / blocks, slices);
      double energy = stored_energy;
      for (int64_t panel = slice.begin; panel < slice.end; ++panel) {
        for (int64_t chunk = 0; chunk < work.sources.chunks(); ++chunk) {
          const Interval channels = work.sources.channels_of(chunk);
          const PointMatrices filters =
              stores_filters ? stored.from_row(panel, channels.begin) : fresh.from_row(0, 0);
          if (!stores_filters) energy += transform_filters(panel, channels, filters);
          work.multiply(panel, chunk, filters);
        }
        work.store(panel, panel == slice.begin);
      }
      work.check({columns_of(slice.begin).begin, columns_of(slice.end - 1).end}, energy,
                 rejections);
    }
  });
  recompute(rejections);
}

void Winograd::recompute(const Rejections& rejections) const {
  std::vector<PixelRun> runs;
  tiling_.for_each({0, tiling_.count()}, [&](int64_t i, Tile tile) {
    uint32_t rejected = rejections[i].load(std::memory_order_relaxed);
    for (int64_t row = tile.row; rejected != 0; ++row, rejected >>= steps_.width) {
      // From the row's first rejected pixel to its last.
      const uint32_t bits = rejected & ((1U << steps_.width) - 1);
      if (bits == 0) continue;
      const auto end = static_cast<int64_t>(std::bit_width(bits));
      runs.push_back({tile.image, row, {tile.column + std::countr_zero(bits), tile.column + end}});
    }
  });
  if (!runs.empty()) convolve_pixels(call_, runs, steps_.width);
}

double Winograd::weight_gradient_terms(Interval tiles, Interval slice, float* sums) const {
  const int64_t blocks = ceil_div(tiles.size(), points_ == most_points ? 40 : 96);
  const int64_t capacity = ceil_div(tiles.size(), blocks);
  const int64_t area = steps_.height * steps_.width;
  const Sources sources(*this, capacity, filter_chunk);
  const PointBuffer grads(points_, capacity, panels_.width);
  const PointBuffer products(points_, filter_chunk, panels_.width);
  const Scratch<float*> columns = row_pointers(sources.buffer().at(0, 0), 1, filter_chunk);
  const Scratch<float*> rows = row_pointers(products.at(0, 0), panels_.width, filter_chunk);
  const Scratch<float*> targets(capacity * area);
  const Scratch<float> bias(panels_.width);
  PrefetchQueue queue;
  double expected = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    const Interval own = tiles.part(block, blocks);
    sources.load(own);
    const Interval next = block + 1 < blocks ? tiles.part(block + 1, blocks) : Interval{};
    tiling_.queue(queue, next, next);
    queue.pace(slice.size() * panels_.channels, points_ * own.size());
    tiling_.for_each(own, [&](int64_t i, Tile tile) {
      tiling_.find_targets(tile, zeros_.data(), &targets[i * area]);
    });
    for (int64_t panel = slice.begin; panel < slice.end; ++panel) {
      float* panel_sums = sums + panel * panels_.stride();
      std::fill_n(bias.data(), panels_.width, 0.0F);
      for (int64_t i = 0; i < own.size(); ++i) {
        expected +=
            sources.energy_of(i) * steps_.output_gradient(&targets[i * area], columns_of(panel),
                                                          grads.from_row(0, i), bias.data());
      }
      float* bias_sums = panel_sums + panels_.depth() * panels_.width;
      for (int64_t j = 0; j < panels_.width; ++j) {
        bias_sums[j] = block > 0 ? bias_sums[j] + bias[j] : bias[j];
      }
      for (int64_t chunk = 0; chunk < sources.chunks(); ++chunk) {
        PanelProduct product = {.rows = sources.channels_of(chunk).size(),
                                .columns = padded_columns(panel),
                                .depth = own.size(),
                                .a = columns.data(),
                                .a_step = sources.buffer().width(),
                                .b = grads.at(0, 0),
                                .b_stride = panels_.width,
                                .b_ahead = grads.offset_of(0, 1),
                                .out = rows.data(),
                                .prefetches = &queue};
        for (int64_t point = 0; point < points_; ++point) {
          product.a_offset = sources.buffer().offset_of(chunk, point);
          product.b = grads.at(0, point);
          product.out_offset = products.offset_of(0, point);
          product.run();
        }
        steps_.filter_gradient(panels_, panel_sums, sources.channels_of(chunk),
                               padded_columns(panel), products.from_row(0, 0), block > 0);
      }
    }
  }
  return expected / static_cast<double>(points_);
}

bool Winograd::find_weight_gradient() const {
  std::atomic<double> expected = 0;
  sum_weight_gradient(call_, panels_, tiling_.count(), 16,
                      [&](Interval tiles, Interval slice, float* sums) {
                        expected += weight_gradient_terms(tiles, slice, sums);
                      });
  if (expected == 0) {
    // Either every term is 0, or an operand is so small that its energy underflowed.
    return std::ranges::all_of(std::span(call_.weight->as<float>(), call_.weight->numel),
                               [](float grad) { return grad == 0; });
  }
  const int64_t taps = panels_.taps;
  const int64_t row = panels_.depth();
  std::vector<std::atomic<double>> energies(taps);
  parallel_for(panels_.columns, grain_for(row), [&](int64_t begin, int64_t end) {
    const Scratch<float> squares = zeros(row);
    float* sums = squares.data();
    for (int64_t output = begin; output < end; ++output) {
      const float* grads = call_.weight->as<float>() + output * row;
#pragma omp simd
      for (int64_t i = 0; i < row; ++i) sums[i] += grads[i] * grads[i];
    }
    for (int64_t tap = 0; tap < taps; ++tap) {
      double energy = 0;
      for (int64_t i = tap; i < row; i += taps) energy += sums[i];
      energies[tap] += energy;
    }
  });
  return std::ranges::all_of(energies, [&](double energy) {
    return std::isfinite(energy) && energy >= expected * least_on_average;
  });
}

}  // namespace

void convolve_by_winograd(const ConvolutionCall& call, Algorithm algorithm) {
  const Winograd winograd(call, winograd_steps(algorithm));
  if (call.kernel.pass != kernel::Convolution::Pass::backward_weight) return winograd.correlate();
  if (!winograd.find_weight_gradient()) convolve_by_implicit_gemm(call);
}

}  // namespace spool::detail::cpu
