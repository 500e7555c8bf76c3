// Winograd convolution: a block of tiles is transformed, multiplied with the transformed filters in
// one matrix product for each point, and transformed back.
//
// Note [Winograd's rounding]
// The transforms mix all the pixels of a tile, so an output's error is in proportion to the largest
// of them, even one outside its window. Results are therefore compared with the energy that
// unrelated inputs and weights of the same sizes would give. Those that are far smaller, or not
// finite, are computed again directly. That covers a NaN, an overflow, a huge value beside small
// ones, a window of zeros beside other values, and a large mean that cancels.

#include <spool/backends/cpu/convolution/implicit_gemm.h>
#include <spool/backends/cpu/convolution/winograd.h>
#include <spool/backends/cpu/threads/parallel.h>

#include <atomic>
#include <cmath>
#include <span>

namespace spool::detail::cpu {
namespace {

// The least fractions of their expected energy that results are trusted with.
constexpr double least_on_average = 1.0 / 64;
constexpr double least_in_one_pixel = 1.0 / 4096;

constexpr int64_t most_points = 36;
/// The channels of the filters that are in the cache in their transformed form at one time.
constexpr int64_t filter_chunk = 32;

/// The tiles of the target, counted through all the images.
class Tiling {
 public:
  struct Tile {
    int64_t image;
    int64_t row;
    int64_t column;
  };

  Tiling(const Correlation& correlation, const WinogradSteps& steps)
      : correlation_(correlation),
        steps_(steps),
        down_(ceil_div(correlation.target.height, steps.height)),
        across_(ceil_div(correlation.target.width, steps.width)) {}

  int64_t count() const { return correlation_.target.count * down_ * across_; }

  /// Calls `body(i, tile)`, where i counts from 0.
  template <class Body>
  void for_each(Interval tiles, const Body& body) const {
    Tile tile = {tiles.begin / across_ / down_, tiles.begin / across_ % down_ * steps_.height,
                 tiles.begin % across_ * steps_.width};
    for (int64_t i = 0; i < tiles.size(); ++i) {
      body(i, tile);
      if ((tile.column += steps_.width) < correlation_.target.width) continue;
      tile.column = 0;
      if ((tile.row += steps_.height) >= correlation_.target.height) tile = {tile.image + 1, 0, 0};
    }
  }

  int64_t rows_of(Tile tile) const {
    return std::min(steps_.height, correlation_.target.height - tile.row);
  }
  int64_t columns_of(Tile tile) const {
    return std::min(steps_.width, correlation_.target.width - tile.column);
  }

  // Pixels that are not in the image point to `outside`.
  void find_sources(Tile tile, float* outside, float** pixels) const {
    const Phase& phase = correlation_.phases[0];
    find(correlation_.source,
         {tile.image, phase.down.source(tile.row, 0), phase.across.source(tile.column, 0)},
         steps_.source_height, steps_.source_width, outside, pixels);
  }
  void find_targets(Tile tile, float* outside, float** pixels) const {
    find(correlation_.target, tile, steps_.height, steps_.width, outside, pixels);
  }

  /// Queues the targets of some tiles, and the sources of others that no earlier tile reads.
  void queue(PrefetchQueue& queue, Interval for_targets, Interval for_sources) const {
    const Phase& phase = correlation_.phases[0];
    const int64_t height = steps_.height;
    const int64_t width = steps_.width;
    queue.clear();
    for_each_run(down_, across_, for_targets, [&](const PixelRun& run) {
      queue.add(correlation_.target, run.image, {run.row * height, (run.row + 1) * height},
                {run.columns.begin * width, run.columns.end * width});
    });
    for_each_run(down_, across_, for_sources, [&](const PixelRun& run) {
      const int64_t end = phase.down.source(run.row * height, steps_.source_height);
      queue.add(correlation_.source, run.image, {run.row > 0 ? end - height : 0, end},
                {phase.across.source(run.columns.begin * width, 0),
                 phase.across.source(run.columns.end * width, 2)});
    });
  }

 private:
  static void find(Images images, Tile corner, int64_t height, int64_t width, float* outside,
                   float** pixels) {
    const Interval rows = steps_inside(corner.row, 1, height, images.height);
    const Interval columns = steps_inside(corner.column, 1, width, images.width);
    if (rows.size() < height || columns.size() < width) {
      std::fill_n(pixels, height * width, outside);
    }
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      float* row = images.at(corner.image, corner.row + i, 0);
      for (int64_t j = columns.begin, at = (corner.column + j) * images.channels; j < columns.end;
           ++j, at += images.channels) {
        pixels[i * width + j] = row + at;
      }
    }
  }

  const Correlation& correlation_;
  const WinogradSteps& steps_;
  int64_t down_;
  int64_t across_;
};

/// Memory for `count` PointMatrices.
class PointBuffer {
 public:
  // An odd number of cache lines between points spreads a row over the cache's sets.
  PointBuffer(int64_t points, int64_t rows, int64_t width, int64_t count = 1)
      : width_(width),
        point_stride_(round_up(rows * width, 32) + 16),
        size_(points * point_stride_),
        memory_(count * size_) {}

  int64_t offset_of(int64_t index, int64_t point) const {
    return index * size_ + point * point_stride_;
  }
  float* at(int64_t index, int64_t point) const { return &memory_[offset_of(index, point)]; }
  PointMatrices from_row(int64_t index, int64_t row) const {
    return {at(index, 0) + row * width_, point_stride_, width_};
  }
  int64_t width() const { return width_; }

 private:
  int64_t width_;
  int64_t point_stride_;
  int64_t size_;
  Scratch<float> memory_;
};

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
  using Tile = Tiling::Tile;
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
  void recompute(const std::vector<std::atomic<bool>>& is_rejected) const;

  const ConvolutionCall& call_;
  const WinogradSteps& steps_;
  Correlation correlation_;
  Tiling tiling_;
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

  /// Judges what was stored, whose filters have this energy. See Note [Winograd's rounding].
  void check(double filter_energy, std::vector<std::atomic<bool>>& is_rejected) const {
    sum_lanes(energy_vectors_.data(), tiles_.size() * area_, energies_.data());
    const double gain = filter_energy / static_cast<double>(pass_.points_ * pass_.panels_.channels);
    for (int64_t i = 0; i < tiles_.size(); ++i) {
      float* energies = &energies_[i * area_];
      // A pixel outside the image counts as the first, which is inside.
      if (float* const* targets = &targets_[i * area_]; targets[area_ - 1] == discarded_.data()) {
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
      if (!(std::isfinite(mean) && mean >= expected * least_on_average &&
            least >= expected * least_in_one_pixel)) {
        is_rejected[tiles_.begin + i].store(true, std::memory_order_relaxed);
      }
    }
  }

  const Sources sources;

 private:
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

  std::vector<std::atomic<bool>> is_rejected(tiles);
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
      work.check(energy, is_rejected);
    }
  });
  recompute(is_rejected);
}

void Winograd::recompute(const std::vector<std::atomic<bool>>& is_rejected) const {
  std::vector<PixelRun> runs;
  tiling_.for_each({0, tiling_.count()}, [&](int64_t i, Tile tile) {
    if (!is_rejected[i].load(std::memory_order_relaxed)) return;
    const Interval columns = {tile.column, tile.column + tiling_.columns_of(tile)};
    for (int64_t row = 0; row < tiling_.rows_of(tile); ++row) {
      runs.push_back({tile.image, tile.row + row, columns});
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
