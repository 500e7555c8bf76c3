#pragma once

// What the loops of Gather and Scatter have in common.

#include <spool/backends/math/loop_plan.h>

#include <algorithm>
#include <cstdint>

namespace spool::detail::cpu {

/// The operands of the plan that Gather and Scatter walk; `plain` is the output or the values.
enum Role { plain, table, places };

/// How much of a table is expected to stay in a core's own cache, beside what streams through it.
inline constexpr int64_t cached_table_bytes = 1 << 18;

/// Calls `body(offsets, count)` for each run on the innermost axis among positions `begin` to
/// `end`.
template <int N, class Body>
void for_each_run(const LoopPlan<N>& plan, int64_t begin, int64_t end, const Body& body) {
  const int64_t length = plan.sizes[0];
  const int64_t height = plan.ndim > 1 ? plan.sizes[1] : 1;
  int64_t row = begin < length ? 0 : begin / length;
  int64_t skipped = begin - row * length;
  // Locating a run divides, so that is done only where the second axis starts again.
  while (begin < end) {
    int64_t first[N];
    plan.locate(1, row, first);
    const int64_t rows = height - (row < height ? row : row % height);
    for (int64_t down = 0; down < rows && begin < end; ++down, skipped = 0) {
      int64_t offsets[N];
#pragma GCC unroll 3
      for (int k = 0; k < N; ++k) {
        offsets[k] = first[k] + skipped * plan.strides[0][k];
        if (down > 0) offsets[k] += down * plan.strides[1][k];
      }
      const int64_t count = std::min(length - skipped, end - begin);
      body(offsets, count);
      begin += count;
    }
    row += rows;
  }
}

/// Whether a Scatter that accumulates would lose too much in its own dtype: always for halves, and
/// for long float32 sums. There are at most `choices` different places.
bool needs_wide_sums(const LoopPlan<3>& plan, DType dtype, int64_t choices);

/// Such a Scatter. `views` has a view for each Role, and a place counts `scale` elements of the
/// table. If `is_numbered`, the places run from 0 up to `choices`.
void add_in_wide_sums(const LoopPlan<3>& plan, const View* const* views, int64_t scale,
                      int64_t choices, bool is_numbered);

/// Whether a Scatter that accumulates at numbered places adds packed rows of floats to enough of a
/// transposed table that packing it a strip at a time pays.
bool suits_packed_strips(const LoopPlan<3>& plan, DType dtype, int64_t scale, int64_t choices);
void add_in_packed_strips(const LoopPlan<3>& plan, const View* const* views, int64_t choices);

}  // namespace spool::detail::cpu
