// Scatter's sums that are kept apart from the table, in a wider type or a better layout.

#include <spool/backends/cpu/copy/move.h>
#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/cpu/index/indexing.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <bit>

namespace spool::detail::cpu {
namespace {

constexpr int64_t max_width = 1024;

/// A hash table that numbers up to `most` different places in the order of their first use.
class PlaceNumbers {
 public:
  explicit PlaceNumbers(int64_t most)
      : bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(2 * most - 1)))),
        memory_(capacity() + most),
        buckets_(memory_.data()),
        places_(buckets_ + capacity()) {}

  void clear() {
    count_ = 0;
    std::fill_n(buckets_, capacity(), empty);
  }

  int64_t number_of(int64_t place) {
    constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    auto bucket = static_cast<int64_t>(static_cast<uint64_t>(place) * golden_ratio >> (64 - bits_));
    for (; buckets_[bucket] != empty; bucket = (bucket + 1) & (capacity() - 1)) {
      if (places_[buckets_[bucket]] == place) return buckets_[bucket];
    }
    places_[count_] = place;
    buckets_[bucket] = count_;
    return count_++;
  }

  int64_t count() const { return count_; }
  int64_t place(int64_t number) const { return places_[number]; }

 private:
  static constexpr int64_t empty = -1;
  int64_t capacity() const { return int64_t{1} << bits_; }

  int bits_;
  int64_t count_ = 0;
  Scratch<int64_t> memory_;
  int64_t* buckets_;
  int64_t* places_;
};

/// The axes of `plan`, from `first` outwards, on which the table's stride is or is not 0.
LoopPlan<3> axes_where(bool table_moves, const LoopPlan<3>& plan, int first) {
  LoopPlan<3> chosen = plan;
  chosen.ndim = 0;
  for (int axis = first; axis < plan.ndim; ++axis) {
    if ((plan.strides[axis][table] != 0) == table_moves) chosen.swap_axes(chosen.ndim++, axis);
  }
  if (chosen.ndim == 0) chosen.sizes[chosen.ndim++] = 1;
  return chosen;
}

/// For a few elements, calling the vectorised converter costs more than it saves.
template <class To, class From>
[[gnu::always_inline]] inline void convert_row(To* to, int64_t to_stride, const From* from,
                                               int64_t from_stride, int64_t count) {
  if (count == 1) {
    *to = To(*from);
  } else if (count >= 16) {
    convert(dtype_of<To>, to, to_stride, dtype_of<From>, from, from_stride, count);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = To(from[i * from_stride]);
  }
}

/// Starts on a packed row, which the hardware then follows.
template <class T>
void prefetch_row(const T* row, int64_t length) {
  const int64_t bytes = std::min<int64_t>(length * sizeof(T), 1536);
  for (int64_t i = 0; i < bytes; i += cache_line) prefetch(row, i);
}

/// Lists the terms of each place, and then sums one place at a time. Only the entries that the
/// indices reach are touched, so a few values cost little however large the table is.
template <class T, class Sum>
void add_by_place(const LoopPlan<3>& plan, const View* const* views, int64_t scale,
                  int64_t choices) {
  // Values collide only along the axes where the table's stride is 0, so each position on the
  // others is a task of its own. Neighbours that share their places make one task.
  const int64_t* step = plan.strides[0];
  const bool has_rows = step[table] != 0 && step[places] == 0;
  const int64_t length = has_rows ? plan.sizes[0] : 1;
  const LoopPlan<3> tasks = axes_where(true, plan, has_rows ? 1 : 0);
  const LoopPlan<3> terms = axes_where(false, plan, 0);
  const int64_t term_count = terms.count_from(0);
  const int64_t most = std::min(term_count, choices);
  const int64_t pieces = ceil_div(length, max_width);
  struct Term {
    const T* values;
    Term* next;
  };
  struct List {
    Term* first;
    Term* last;
  };

  const auto add_list = [&](T* entries, const Term* term, int64_t column) {
    const int64_t count = std::min(max_width, length - column);
    alignas(64) Sum sums[max_width];
    alignas(64) Sum widened[max_width];
    const RowPair pair = {reinterpret_cast<std::byte*>(sums),
                          reinterpret_cast<std::byte*>(widened)};
    convert_row(sums, 1, entries + column * step[table], step[table], count);
    for (; term != nullptr; term = term->next) {
      if (count == 1) {
        sums[0] += term->values[column * step[plain]];
        continue;
      }
      convert_row(widened, 1, term->values + column * step[plain], step[plain], count);
      add_rows(dtype_of<Sum>, &pair, 1, count);
    }
    convert_row(entries + column * step[table], step[table], sums, 1, count);
  };

  parallel_for(
      tasks.count_from(0), grain_for(term_count * length), [&](int64_t begin, int64_t end) {
        PlaceNumbers numbers(most);
        const Scratch<Term> all_terms(term_count);
        const Scratch<List> lists(most);
        for (int64_t task = begin; task < end; ++task) {
          int64_t start[3];
          tasks.locate(0, task, start);
          const T* values = views[plain]->as<T>() + start[plain];
          T* entries = views[table]->as<T>() + start[table];
          const int64_t* chosen = views[places]->as<int64_t>() + start[places];

          numbers.clear();
          Term* term = all_terms.data();
          for_each_run(terms, 0, term_count, [&](const int64_t* offsets, int64_t run) {
            for (int64_t i = 0; i < run; ++i, ++term) {
              const int64_t known = numbers.count();
              const int64_t number =
                  numbers.number_of(chosen[offsets[places] + i * terms.strides[0][places]]);
              *term = {values + offsets[plain] + i * terms.strides[0][plain], nullptr};
              List& list = lists[number];
              (number == known ? list.first : list.last->next) = term;
              list.last = term;
            }
          });
          const int64_t sum_count = numbers.count() * pieces;
          parallel_for(sum_count, grain_for(term_count * length / sum_count),
                       [&](int64_t first, int64_t last) {
                         for (int64_t i = first; i < last; ++i) {
                           const int64_t number = pieces == 1 ? i : i / pieces;
                           if (number + 1 < numbers.count()) {
                             prefetch_row(entries + numbers.place(number + 1) * scale, length);
                             prefetch_row(lists[number + 1].first->values, length);
                           }
                           add_list(entries + numbers.place(number) * scale, lists[number].first,
                                    (i - number * pieces) * max_width);
                         }
                       });
        }
      });
}

/// Adds `count` packed `terms` to the `sums` of a strip of `width` columns.
template <class Sum>
void add_terms(Sum* sums, int64_t width, const Sum* terms, int64_t count, const int64_t* place,
               int64_t place_step, int64_t column_step) {
  if (place_step == 0 && column_step == 1) {
    Sum* row = sums + *place * width;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) row[i] += terms[i];
    return;
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i, place += place_step, sums += column_step) {
    sums[*place * width] += terms[i];
  }
}

/// For values that are many enough to reach much of the table, which is then widened a strip of
/// the innermost axis at a time, with a sum for every place.
template <class Sum>
void add_to_strips(const LoopPlan<3>& plan, const View* const* views, int64_t scale,
                   int64_t choices) {
  const DType dtype = views[plain]->dtype;
  const int64_t bytes = element_size(dtype);
  const int64_t* step = plan.strides[0];
  const bool has_rows = step[table] != 0;
  const int64_t length = has_rows ? plan.sizes[0] : 1;
  const LoopPlan<3> tasks = axes_where(true, plan, has_rows ? 1 : 0);
  const LoopPlan<3> terms = axes_where(false, plan, 0);
  const int64_t* term_step = terms.strides[0];
  const int64_t term_count = terms.count_from(0);
  const int64_t cached_width = cached_table_bytes / int64_t{sizeof(Sum)} / choices / 64 * 64;
  const int64_t width = std::min(length, std::clamp<int64_t>(cached_width, 64, max_width));
  const int64_t pieces = ceil_div(length, width);

  const int64_t grain = grain_for(term_count * width);
  parallel_for(tasks.count_from(0) * pieces, grain, [&](int64_t begin, int64_t end) {
    const Scratch<Sum> memory(choices * width);
    alignas(64) Sum widened[max_width];
    const auto block_of = [](Sum* data, int64_t columns) {
      return Block{reinterpret_cast<std::byte*>(data), dtype_of<Sum>, columns, 1};
    };
    for (int64_t task = begin; task < end; ++task) {
      int64_t start[3];
      tasks.locate(0, task / pieces, start);
      const int64_t column = task % pieces * width;
      const int64_t count = std::min(width, length - column);
      for (int k = 0; k < 3; ++k) start[k] += column * step[k];
      const Block entries{views[table]->data + start[table] * bytes, dtype, scale, step[table]};
      Sum* const sums = memory.data();
      convert_block(block_of(sums, count), entries, choices, count);
      const int64_t height = max_width / count;
      for_each_run(terms, 0, term_count, [&](const int64_t* offsets, int64_t run) {
        for (int64_t first = 0; first < run; first += height) {
          const int64_t rows = std::min(height, run - first);
          const auto offset_of = [&](Role k) {
            return start[k] + offsets[k] + first * term_step[k];
          };
          const Block values{views[plain]->data + offset_of(plain) * bytes, dtype, term_step[plain],
                             step[plain]};
          const int64_t* place = views[places]->as<int64_t>() + offset_of(places);
          convert_block(block_of(widened, count), values, rows, count);
          if (count == 1) {
            add_terms(sums, 1, widened, rows, place, term_step[places], 0);
            continue;
          }
          for (int64_t row = 0; row < rows; ++row, place += term_step[places]) {
            // The rows of a strip are too short for the hardware to prefetch.
            const int64_t next = (row + height) * term_step[plain];
            for (int64_t i = 0; i < count; i += 16) prefetch(values.data, (next + i) * bytes);
            for (int64_t i = 0; step[places] == 1 && i < count; i += 8) {
              prefetch(place + i, 4 * term_step[places] * int64_t{sizeof *place});
            }
            add_terms(sums, count, widened + row * count, count, place, step[places], 1);
          }
        }
      });
      convert_block(entries, block_of(sums, count), choices, count);
    }
  });
}

}  // namespace

bool needs_wide_sums(const LoopPlan<3>& plan, DType dtype, int64_t choices) {
  if (dtype != float32) return is_half(dtype);
  // A float32 sum drifts over many thousands of terms, and stops growing after 2^24.
  const int64_t terms = axes_where(false, plan, 0).count_from(0);
  return terms / 4096 >= choices || terms > (1 << 22);
}

void add_in_wide_sums(const LoopPlan<3>& plan, const View* const* views, int64_t scale,
                      int64_t choices, bool is_numbered) {
  const DType dtype = views[plain]->dtype;
  // Looking a place up costs as much as widening some dozens of entries.
  const bool has_rows = plan.strides[0][table] != 0 && plan.strides[0][places] == 0;
  const int64_t terms = axes_where(false, plan, 0).count_from(0);
  const bool has_long_rows = has_rows && plan.sizes[0] >= 256 && plan.strides[0][plain] == 1 &&
                             plan.strides[0][table] == 1;
  if (is_numbered && !has_long_rows && choices <= (has_rows ? 1 : 8) * terms) {
    return (dtype == float32 ? add_to_strips<double> : add_to_strips<float>)(plan, views, scale,
                                                                             choices);
  }
  if (dtype == float32) return add_by_place<float, double>(plan, views, scale, choices);
  dispatch<HalfTypes>("scatter", dtype,
                      [&]<class T>() { add_by_place<T, float>(plan, views, scale, choices); });
}

bool suits_packed_strips(const LoopPlan<3>& plan, DType dtype, int64_t scale, int64_t choices) {
  const int64_t* step = plan.strides[0];
  const bool is_transposed = scale == 1 && step[plain] == 1 && step[table] > 1 && step[places] == 0;
  // Fewer columns would make too few strips for the threads.
  return is_transposed && FloatAndDouble::contains(dtype) && plan.sizes[0] >= 128 &&
         choices >= 16 && choices <= 2 * axes_where(false, plan, 0).count_from(0);
}

void add_in_packed_strips(const LoopPlan<3>& plan, const View* const* views, int64_t choices) {
  const bool is_float = views[plain]->dtype == float32;
  (is_float ? add_to_strips<float> : add_to_strips<double>)(plan, views, 1, choices);
}

}  // namespace spool::detail::cpu
