#pragma once

// Where Winograd's tiles lie in the images, and the memory for their transforms.

#include <spool/backends/cpu/convolution/winograd.h>

namespace spool::detail::cpu {

/// The tiles of the target, counted through all the images.
class WinogradTiling {
 public:
  struct Tile {
    int64_t image;
    int64_t row;
    int64_t column;
  };

  WinogradTiling(const Correlation& correlation, const WinogradSteps& steps)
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

}  // namespace spool::detail::cpu
