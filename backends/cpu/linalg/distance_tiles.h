#pragma once

// The SIMD loops of the Distances kernel, for T of float or double. A vector holds one feature of
// several points of b, so no sum crosses lanes.

#include <spool/backends/kernels/distance.h>

#include <cstdint>

namespace spool::detail::cpu {

/// Some features of some points of a and b, padded so that no loop has a remainder.
template <class T>
struct DistanceTile {
  static constexpr int64_t row_unit = 4;
  static constexpr int64_t column_unit = 128 / sizeof(T);

  kernel::Distances::Norm norm;
  /// The number of a's points. The arrays have room for whole `row_unit`s.
  int64_t rows;
  /// The number of b's points, a multiple of `column_unit`.
  int64_t columns;
  /// The number of features. `b` and `gradient` have room for whole `row_unit`s.
  int64_t depth;
  /// [rows, depth], with room for a `row_unit` more elements.
  T* a;
  /// [depth, columns].
  T* b;
  /// [rows, columns].
  T* distances;
  /// [rows, columns]: the factor of each pair's differences, or of their signs, in the gradient.
  T* weights;
  /// [depth, columns].
  T* gradient;
};

template <class T>
struct DistanceLoops {
  /// Takes these features into `distances`. The Euclidean norm's stay squared until the last.
  void (*add_features)(const DistanceTile<T>&, bool is_first, bool is_last);
  /// Divides the weights by the distances, and makes them 0 where those are.
  void (*divide_weights)(const DistanceTile<T>&);
  /// Sets `gradient` to the sum over the rows.
  void (*sum_gradient)(const DistanceTile<T>&);
  /// Whether the square of a difference of two of these `count` values might leave float's range.
  bool (*has_extremes)(const T* values, int64_t count);
};

void find_loops(DistanceLoops<float>& loops);
void find_loops(DistanceLoops<double>& loops);

}  // namespace spool::detail::cpu
