// The Distances kernel. It copies a tile of each operand at a time, so any layout and dtype will do
// and no table of differences exists.

#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/cpu/linalg/distance_tiles.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/distance.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <optional>

namespace spool::detail::cpu {
namespace {

using Norm = kernel::Distances::Norm;

/// The most points of each operand, and the most features, in a tile.
constexpr int64_t tile_side = 128;

/// A sum of more features would round too much in float.
constexpr int64_t most_float_features = 16384;

int64_t rows_of(const View& x) { return x.shape[x.ndim() - 2]; }

/// Matrix `index` of the batch, from this row and column.
Block block_of(const View& x, int64_t index, int64_t row, int64_t column) {
  const int64_t down = x.strides[x.ndim() - 2];
  const int64_t along = x.strides.back();
  int64_t offset = row * down + column * along;
  for (int64_t axis = x.ndim() - 3; axis >= 0; index /= x.shape[axis--]) {
    offset += index % x.shape[axis] * x.strides[axis];
  }
  return {x.data + offset * element_size(x.dtype), x.dtype, down, along};
}

/// The pairs of some points of a with some points of b.
struct Pairs {
  int64_t index, row, column, rows, columns;
};

/// One thread's buffers, for arithmetic in T.
template <class T>
class TileWorker {
 public:
  TileWorker(const kernel::Distances& kernel, const Operands& operands)
      : operands_(operands),
        is_forward_(kernel.pass == kernel::Pass::forward),
        features_(operands.in(0).shape.back()),
        memory_(2 * (points_size() + pairs_size()) + a_size()) {
    find_loops(loops_);
    T* const b = memory_.data();
    T* const distances = b + 2 * points_size();
    T* const a = distances + 2 * pairs_size();
    tile_ = {kernel.norm, 0, 0, 0, a, b, distances, distances + pairs_size(), b + points_size()};
    // The padding is computed too, so it must hold numbers.
    std::fill_n(a, a_size(), T{0});
    std::fill_n(b, points_size(), T{0});
    if (!is_forward_) std::fill_n(tile_.weights, pairs_size(), T{0});
  }

  /// False, with nothing written, if these points need the range of double.
  bool run(const Pairs& pairs) {
    tile_.rows = pairs.rows;
    tile_.columns = round_up(pairs.columns, Tile::column_unit);
    const bool needs_distances = is_forward_ || tile_.norm == Norm::euclidean;
    for (int64_t p = 0; needs_distances && p < features_; p += tile_side) {
      load_features(pairs, p);
      if (std::is_same_v<T, float> && tile_.norm == Norm::euclidean && has_extremes(pairs))
        return false;
      loops_.add_features(tile_, p == 0, p + tile_side >= features_);
    }
    const auto of_pairs = [&](const View& x) {
      return block_of(x, pairs.index, pairs.row, pairs.column);
    };
    if (is_forward_) {
      convert_block(of_pairs(operands_.out()), block(tile_.distances, tile_.columns, 1), pairs.rows,
                    pairs.columns);
      return true;
    }
    convert_block(block(tile_.weights, tile_.columns, 1), of_pairs(operands_.in(2)), pairs.rows,
                  pairs.columns);
    if (needs_distances) loops_.divide_weights(tile_);
    for (int64_t p = 0; p < features_; p += tile_side) {
      if (!needs_distances || features_ > tile_side) load_features(pairs, p);
      loops_.sum_gradient(tile_);
      operands_.out().dtype == float32 ? add_gradient<float>(pairs, p)
                                       : add_gradient<double>(pairs, p);
    }
    return true;
  }

 private:
  using Tile = DistanceTile<T>;

  int64_t most_rows() const {
    return round_up(std::min(rows_of(operands_.in(0)), tile_side), Tile::row_unit);
  }
  int64_t most_columns() const {
    return round_up(std::min(rows_of(operands_.in(1)), tile_side), Tile::column_unit);
  }
  int64_t most_depth() const { return round_up(std::min(features_, tile_side), Tile::row_unit); }
  int64_t a_size() const { return most_rows() * most_depth() + Tile::row_unit; }
  int64_t points_size() const { return most_depth() * most_columns(); }
  int64_t pairs_size() const { return most_rows() * most_columns(); }

  static Block block(T* data, int64_t row_stride, int64_t column_stride) {
    return {reinterpret_cast<std::byte*>(data), dtype_of<T>, row_stride, column_stride};
  }

  void load_features(const Pairs& pairs, int64_t first) {
    tile_.depth = std::min(tile_side, features_ - first);
    convert_block(block(tile_.a, tile_.depth, 1),
                  block_of(operands_.in(0), pairs.index, pairs.row, first), pairs.rows,
                  tile_.depth);
    Block b = block_of(operands_.in(1), pairs.index, pairs.column, first);
    std::swap(b.row_stride, b.column_stride);
    convert_block(block(tile_.b, tile_.columns, 1), b, tile_.depth, pairs.columns);
  }

  bool has_extremes(const Pairs& pairs) const {
    // What an earlier tile left in the padding must have no say.
    for (int64_t p = 0; p < tile_.depth; ++p) {
      std::fill_n(tile_.b + p * tile_.columns + pairs.columns, tile_.columns - pairs.columns, T{0});
    }
    return loops_.has_extremes(tile_.a, tile_.rows * tile_.depth) ||
           loops_.has_extremes(tile_.b, tile_.depth * tile_.columns);
  }

  template <class Out>
  void add_gradient(const Pairs& pairs, int64_t first) const {
    auto* out =
        reinterpret_cast<Out*>(block_of(operands_.out(), pairs.index, pairs.column, first).data);
    for (int64_t j = 0; j < pairs.columns; ++j, out += features_) {
      if (pairs.row == 0) std::fill_n(out, tile_.depth, Out{0});
      for (int64_t p = 0; p < tile_.depth; ++p) {
        out[p] += static_cast<Out>(tile_.gradient[p * tile_.columns + j]);
      }
    }
  }

  const Operands& operands_;
  bool is_forward_;
  int64_t features_;
  Scratch<T> memory_;
  DistanceLoops<T> loops_ = {};
  Tile tile_ = {};
};

}  // namespace

void run(const kernel::Distances& kernel, const Operands& operands) {
  const View& a = operands.in(0);
  require_dtype<FloatingTypes>(operands.op, a.dtype);
  const int64_t features = a.shape.back();
  const int64_t rows = rows_of(a);
  const int64_t columns = rows_of(operands.in(1));
  // A point's gradient is summed by one thread, in order.
  const int64_t height = kernel.pass == kernel::Pass::forward ? std::min(rows, tile_side) : rows;
  const int64_t down = ceil_div(rows, height);
  const int64_t across = ceil_div(columns, tile_side);
  const int64_t batch = a.numel / rows / features;
  const int64_t grain = grain_for(height * std::min(columns, tile_side) * (features + 8) / 8);
  const bool tries_float = a.dtype != float64 && features <= most_float_features;

  parallel_for(batch * down * across, grain, [&](int64_t begin, int64_t end) {
    std::optional<TileWorker<float>> in_float;
    std::optional<TileWorker<double>> in_double;
    if (tries_float) in_float.emplace(kernel, operands);
    for (int64_t number = begin; number < end; ++number) {
      const int64_t first = number / across % down * height;
      const int64_t column = number % across * tile_side;
      for (int64_t row = first; row < std::min(first + height, rows); row += tile_side) {
        const Pairs pairs = {number / across / down, row, column, std::min(tile_side, rows - row),
                             std::min(tile_side, columns - column)};
        if (in_float && in_float->run(pairs)) continue;
        if (!in_double) in_double.emplace(kernel, operands);
        in_double->run(pairs);
      }
    }
  });
}

}  // namespace spool::detail::cpu
