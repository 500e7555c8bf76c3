#pragma once

// The steps of a Winograd convolution that work on vectors. winograd.cpp puts them together.

#include <spool/backends/cpu/convolution/panels.h>

namespace spool::detail::cpu {

/// Transformed tiles or filters. Each point has a matrix, with a row for each of them.
struct PointMatrices {
  float* data;
  int64_t point_stride;
  int64_t row_stride;
};

/// One size of tile. An energy is a sum of squares. A tile is given as a pointer to each pixel.
struct WinogradSteps {
  /// Transforms some channels of a tile into one row, and returns their energy.
  using ToPoints = float (*)(const float* const* pixels, Interval channels, PointMatrices row);

  /// Of a tile of the target.
  int64_t height;
  int64_t width;
  /// Of the tile of the source that it reads.
  int64_t source_height;
  int64_t source_width;

  ToPoints input;
  /// The same for a tile of the target's gradient, which it also adds to `bias`.
  float (*output_gradient)(const float* const* pixels, Interval channels, PointMatrices row,
                           float* bias);
  /// Transforms some channels of a panel into as many rows, and returns their energy.
  float (*filter)(const Panels& panels, const float* panel, Interval channels, int64_t columns,
                  PointMatrices rows);
  /// The transpose of `filter`. It adds to the panel, or overwrites it.
  void (*filter_gradient)(const Panels& panels, float* panel, Interval channels, int64_t columns,
                          PointMatrices rows, bool accumulates);
  /// Writes some channels of a tile from one row, plus `bias` unless that is null. For each pixel
  /// `energies` has a vector, to which the squares are added, or with which they start.
  void (*output)(PointMatrices row, float* const* pixels, Interval channels, const float* bias,
                 float* energies, bool accumulates);

  int64_t points() const { return source_height * source_width; }
};

const WinogradSteps& winograd_steps(Algorithm algorithm);

/// The energies of `count` pixels, from their vectors.
void sum_lanes(const float* vectors, int64_t count, float* sums);

}  // namespace spool::detail::cpu
