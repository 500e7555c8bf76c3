#pragma once

// The one loop of the elementwise kernels: it cuts the operands into tiles over their two innermost
// axes, shaped for the cache, and shares the tiles between threads.

#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/math/loop_plan.h>
#include <spool/tensor/dtype.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace spool::detail::cpu {

/// Where one operand's part of a tile lies. Strides are in elements.
struct Block {
  std::byte* data;
  DType dtype;
  int64_t row_stride;
  int64_t column_stride;
};

/// Copies and converts between blocks that do not overlap. Defined in convert.cpp.
void convert_block(const Block& target, const Block& source, int64_t rows, int64_t columns);

struct TileShape {
  int64_t rows;
  int64_t columns;
};

template <int N>
class Tiles {
 public:
  /// `views[0]` is the output. `longest_row` bounds a tile that is part of one row, and
  /// `transposed` one that has an operand which is packed along its second axis.
  Tiles(const View* const* views, int64_t longest_row, TileShape transposed = {64, 128})
      : views_(views), plan_(views[0]->shape, views) {
    if (plan_.ndim == 1) {
      plan_.sizes[plan_.ndim++] = 1;
      std::fill_n(plan_.strides[1], N, 0);
    }
    const bool transposes = pair_transposed_axes();
    const int64_t row = plan_.sizes[0];
    packs_rows_ = row < shortest_lone_row || (row <= packed_elements / 2 && rows_pack_freely());
    columns_ = std::min(row, transposes && !packs_rows_ ? transposed.columns : longest_row);
    rows_ = packs_rows_ ? packed_elements / row : transposes ? transposed.rows : 1;
    rows_ = std::min(rows_, plan_.sizes[1]);
    across_ = pieces(row, columns_);
    down_ = pieces(plan_.sizes[1], rows_);
  }

  /// Rows are too short to justify a kernel call each, so a tile should be run as one row.
  bool packs_rows() const { return packs_rows_; }
  int64_t largest_tile() const { return rows_ * columns_; }

  /// Calls `work(first, last)` on each thread, with the tiles to pass to `visit`.
  template <class Work>
  void share(const Work& work) const {
    const int64_t count = across_ * down_ * plan_.count_from(2);
    parallel_for(count, count == 1 ? 1 : grain_for(views_[0]->numel / count), work);
  }

  /// Calls `body(blocks, rows, columns)` for each tile. A null view's block is null.
  template <class Body>
  void visit(int64_t first, int64_t last, const Body& body) const {
    int64_t column = first == 0 ? 0 : first % across_ * columns_;
    int64_t row = first == 0 ? 0 : first / across_ % down_ * rows_;
    int64_t sheet = first == 0 ? 0 : first / across_ / down_;
    int64_t offsets[N];
    plan_.locate(2, sheet, offsets);
    Block blocks[N] = {};
    for (int64_t tile = first; tile < last; ++tile) {
      for (int k = 0; k < N; ++k) {
        if (views_[k] == nullptr) continue;
        const int64_t row_stride = plan_.strides[1][k];
        const int64_t column_stride = plan_.strides[0][k];
        const int64_t offset = offsets[k] + row * row_stride + column * column_stride;
        const DType dtype = views_[k]->dtype;
        blocks[k] = {views_[k]->data + offset * element_size(dtype), dtype, row_stride,
                     column_stride};
      }
      body(blocks, std::min(rows_, plan_.sizes[1] - row),
           std::min(columns_, plan_.sizes[0] - column));
      if ((column += columns_) < plan_.sizes[0]) continue;
      column = 0;
      if ((row += rows_) < plan_.sizes[1]) continue;
      row = 0;
      plan_.locate(2, ++sheet, offsets);
    }
  }

 private:
  static constexpr int64_t shortest_lone_row = 64;
  static constexpr int64_t packed_elements = 1024;

  // Division is slow enough to show on a small op.
  static int64_t pieces(int64_t size, int64_t piece) {
    return size == piece ? 1 : piece == 1 ? size : (size + piece - 1) / piece;
  }

  /// Whether each operand's rows already lie end to end, or are one row, which is staged only once.
  bool rows_pack_freely() const {
    for (int k = 0; k < N; ++k) {
      const int64_t down = plan_.strides[1][k];
      if (down != 0 && (plan_.strides[0][k] != 1 || down != plan_.sizes[0])) return false;
    }
    return true;
  }

  /// If an operand is packed along another axis than the output, makes that the tile's second.
  bool pair_transposed_axes() {
    for (int k = 1; k < N; ++k) {
      if (std::abs(plan_.strides[0][k]) <= 1) continue;
      for (int axis = 1; axis < plan_.ndim; ++axis) {
        if (std::abs(plan_.strides[axis][k]) != 1) continue;
        if (axis != 1) plan_.swap_axes(1, axis);
        return true;
      }
    }
    return false;
  }

  const View* const* views_;
  LoopPlan<N> plan_;
  bool packs_rows_;
  int64_t rows_;
  int64_t columns_;
  int64_t across_;
  int64_t down_;
};

}  // namespace spool::detail::cpu
