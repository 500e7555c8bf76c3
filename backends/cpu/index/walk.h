#pragma once

// The loops that visit each position of a Gather or a Scatter with the table's element for it.

#include <spool/backends/cpu/copy/move.h>
#include <spool/backends/cpu/index/indexing.h>
#include <spool/backends/cpu/index/lookup.h>
#include <spool/backends/cpu/simd/prefetch.h>

#include <algorithm>
#include <utility>

namespace spool::detail::cpu {

/// Where the operands of a plan start. A place counts `scale` elements of the table.
struct Origins {
  Origins(const View& elements, const Lookup& lookup)
      : dtype(elements.dtype),
        plain(elements.data),
        table(lookup.rest().data),
        places(lookup.places().as<int64_t>()),
        scale(lookup.scale()) {}

  /// Those of the plan that starts `count` positions along an axis with these `strides`.
  Origins moved(const int64_t* strides, int64_t count) const {
    Origins result = *this;
    result.plain += count * strides[Role::plain] * element_size(dtype);
    result.table += count * strides[Role::table] * element_size(dtype);
    result.places += count * strides[Role::places];
    return result;
  }

  DType dtype;
  std::byte* plain;
  std::byte* table;
  const int64_t* places;
  int64_t scale;
};

/// Some positions on the innermost axis, and where each operand has the first of them.
template <class T>
struct Run {
  T* elements = nullptr;
  T* entries = nullptr;
  const int64_t* places = nullptr;
  int64_t count = 0;
};

/// Moves packed elements to or from their places in one row of the table. The hardware cannot
/// predict these addresses, so the same places are prefetched in the row that is `row_stride`
/// further on.
template <class T, class Move>
[[gnu::always_inline]] inline void move_in_row(Run<T> run, int64_t row_stride, Move move) {
  int64_t i = 0;
  for (; i + 4 <= run.count; i += 4) {
    prefetch(run.entries, (row_stride + run.places[i]) * int64_t{sizeof(T)});
#pragma GCC unroll 4
    for (int64_t j = 0; j < 4; ++j) move(run.elements[i + j], run.entries[run.places[i + j]]);
  }
  for (; i < run.count; ++i) move(run.elements[i], run.entries[run.places[i]]);
}

/// The same for two rows with the same places, which are then read once. The two rows after them
/// are prefetched from end to end.
template <class T, class Move>
void move_in_two_rows(Run<T> first, Run<T> second, Move move) {
  constexpr int64_t size = sizeof(T);
  const int64_t plain_gap = 2 * (second.elements - first.elements) * size;
  const int64_t table_gap = 2 * (second.entries - first.entries) * size;
  const int64_t table_advance = (4 * table_gap + first.count - 1) / first.count;
  const auto move_both = [&](int64_t i) {
    const int64_t place = first.places[i];
    move(first.elements[i], first.entries[place]);
    move(second.elements[i], second.entries[place]);
  };
  int64_t i = 0;
  for (int64_t swept = table_gap; i + 4 <= first.count; i += 4, swept += table_advance) {
    prefetch(first.elements, plain_gap + 2 * i * size);
    prefetch(first.entries, swept);
#pragma GCC unroll 4
    for (int64_t j = 0; j < 4; ++j) move_both(i + j);
  }
  for (; i < first.count; ++i) move_both(i);
}

/// Whether each run is a packed row on both sides.
inline bool has_packed_rows(const LoopPlan<3>& plan) {
  const int64_t* step = plan.strides[0];
  return step[plain] == 1 && step[table] == 1 && step[places] == 0;
}

/// The places from `first` up to and including `last`.
struct PlaceRange {
  int64_t first = INT64_MIN;
  int64_t last = INT64_MAX;
};

/// Moves the packed rows at the positions from `begin` to `end` in batches, so that `mover` can
/// prefetch. `Target` is the side that is written: the table only at the `wanted` places.
template <Role Target>
void walk_rows(const LoopPlan<3>& plan, int64_t begin, int64_t end, const Origins& origins,
               RowMover mover, PlaceRange wanted = {}) {
  constexpr int64_t capacity = 256;
  RowPair batch[capacity];
  const int64_t bytes = element_size(origins.dtype);
  const int64_t width = plan.sizes[0];
  const int64_t height = plan.ndim > 1 ? plan.sizes[1] : 1;
  const int64_t* down = plan.strides[plan.ndim > 1 ? 1 : 0];
  const int64_t plain_step = down[plain] * bytes;
  const int64_t table_step = down[table] * bytes;
  const int64_t place_step = down[places];
  const int64_t place_bytes = origins.scale * bytes;
  while (begin < end) {
    const int64_t line = begin < width ? 0 : begin / width;
    const int64_t column = begin - line * width;
    const int64_t length = std::min(width - column, end - begin);
    const int64_t rows =
        length < width ? 1 : std::min({capacity, height - line % height, (end - begin) / width});
    int64_t offsets[3];
    plan.locate(1, line, offsets);
    std::byte* const elements = origins.plain + (offsets[plain] + column) * bytes;
    std::byte* const entries = origins.table + (offsets[table] + column) * bytes;
    const int64_t* const chosen = origins.places + offsets[places];
    int64_t size = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t place = chosen[row * place_step];
      std::byte* const element = elements + row * plain_step;
      std::byte* const entry = entries + row * table_step + place * place_bytes;
      if constexpr (Target == plain) {
        batch[size++] = {element, entry};
      } else {
        batch[size] = {entry, element};
        size += int{place >= wanted.first} & int{place <= wanted.last};
      }
    }
    mover(origins.dtype, batch, size, length);
    begin += rows * length;
  }
}

/// Calls `move(plain_element, table_element)` for the positions from `begin` to `end`.
template <class T, class Move>
void walk(const LoopPlan<3>& plan, int64_t begin, int64_t end, const Origins& origins, Move move) {
  auto* plain_data = reinterpret_cast<T*>(origins.plain);
  auto* table_data = reinterpret_cast<T*>(origins.table);
  const int64_t* place_data = origins.places;
  const int64_t scale = origins.scale;
  const int64_t plain_stride = plan.strides[0][plain];
  const int64_t table_stride = plan.strides[0][table];
  const int64_t place_stride = plan.strides[0][places];
  const auto each_run = [&](auto body) {
    for_each_run(plan, begin, end, [=](const int64_t* offsets, int64_t count) {
      body(Run<T>{plain_data + offsets[plain], table_data + offsets[table],
                  place_data + offsets[places], count});
    });
  };

  if (plain_stride == 1 && table_stride == 0 && place_stride == 1 && scale == 1) {
    // A long run is deferred until the next is known, which may have the same places.
    constexpr int64_t long_run = 32;
    Run<T> deferred;
    const int64_t row_stride = plan.ndim > 1 ? plan.strides[1][table] : 0;
    // Fetching whole rows helps only if most of their cache lines will be used.
    const bool in_pairs =
        plan.sizes[0] >= long_run && row_stride > 0 && row_stride <= 2 * plan.sizes[0];
    each_run([&](Run<T> run) {
      if (!in_pairs) return move_in_row(run, row_stride, move);
      if (run.places == deferred.places && run.count == deferred.count &&
          run.entries != deferred.entries) {
        move_in_two_rows(std::exchange(deferred, {}), run, move);
      } else {
        move_in_row(std::exchange(deferred, run), row_stride, move);
      }
    });
    move_in_row(deferred, row_stride, move);
  } else {
    // The runs of a strip are too short for the hardware to prefetch, so a later one is fetched
    // here.
    constexpr int64_t lead = 4;
    const bool has_next = plan.ndim > 1;
    const int64_t plain_ahead = has_next ? lead * plan.strides[1][plain] * int64_t{sizeof(T)} : 0;
    const int64_t places_ahead = has_next ? lead * plan.strides[1][places] * 8 : 0;
    each_run([=](Run<T> run) {
      T* element = run.elements;
      T* entries = run.entries;
      const int64_t* place = run.places;
      const auto move_next = [&] {
        move(*element, entries[*place * scale]);
        element += plain_stride;
        entries += table_stride;
        place += place_stride;
      };
      int64_t left = run.count;
      for (; left >= 4; left -= 4) {
        prefetch(element, plain_ahead);
        prefetch(place, places_ahead);
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j) move_next();
      }
      for (; left > 0; --left) move_next();
    });
  }
}

/// Where each position on the innermost axis has entries of its own, a run touches a cache line for
/// every element. This many positions have few enough entries to stay in the cache from run to run.
inline int64_t strip_width(const LoopPlan<3>& plan, int64_t choices, DType dtype) {
  if (plan.ndim == 1 || plan.strides[0][table] == 0 || has_packed_rows(plan)) return plan.sizes[0];
  const int64_t line = cache_line / element_size(dtype);
  const int64_t lines = std::max<int64_t>(cached_table_bytes / cache_line / choices, 2);
  return std::min(plan.sizes[0], lines * line);
}

}  // namespace spool::detail::cpu
