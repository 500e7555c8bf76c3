// Gather, Scatter and Compact: see Note [Indexed operands].

#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/cpu/index/indexing.h>
#include <spool/backends/cpu/reduce/reduce_loops.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/num_threads.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/indexing.h>
#include <spool/backends/math/fault.h>
#include <spool/backends/math/loop_plan.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/layout.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <utility>

namespace spool::detail::cpu {
namespace {

/// The shape of `view` with size 1 on each broadcast axis.
Shape distinct_shape(const View& view) {
  Shape shape = view.shape;
  for (int64_t axis = 0; axis < view.ndim(); ++axis) {
    if (view.strides[axis] == 0) shape[axis] = 1;
  }
  return shape;
}

/// Throws if an index is invalid on an axis of `size`, and returns whether any is negative.
bool check_indices(const char* op, const View& indices, int64_t size, bool wrap_negative) {
  const View* const views[] = {&indices};
  const LoopPlan<1> plan(distinct_shape(indices), views);
  std::atomic<bool> any_negative = false;
  parallel_for(plan.count_from(0), parallel_grain, [&](int64_t begin, int64_t end) {
    for_each_run(plan, begin, end, [&](const int64_t* offsets, int64_t count) {
      const int64_t* run = indices.as<int64_t>() + offsets[0];
      const int64_t stride = plan.strides[0][0];
      int64_t lowest = run[0];
      int64_t highest = run[0];
      for (int64_t i = 1; i < count; ++i) {
        lowest = std::min(lowest, run[i * stride]);
        highest = std::max(highest, run[i * stride]);
      }
      const int64_t first_valid = wrap_negative ? -size : 0;
      if (lowest < first_valid || highest >= size) {
        throw_fault(
            {Fault::Kind::index, op, highest >= size ? highest : lowest, size, first_valid});
      }
      if (lowest < 0) any_negative.store(true, std::memory_order_relaxed);
    });
  });
  return any_negative.load(std::memory_order_relaxed);
}

/// The checked indices of a kernel, as one view that counts `scale` elements of the table.
class Lookup {
 public:
  Lookup(const Operands& operands, const View& table, bool wrap_negative)
      : rest_(table), places_(&operands.in(1)), scale_(table.strides[0]) {
    const auto count = static_cast<int64_t>(operands.input_count) - 1;
    bool any_negative = false;
    for (int64_t k = 0; k < count; ++k) {
      any_negative |= check_indices(operands.op, operands.in(k + 1), table.shape[k], wrap_negative);
      choices_ *= table.shape[k];
      rest_.shape.erase(0);
      rest_.strides.erase(0);
    }
    if (count > 1 || any_negative) combine(operands, table, count);
  }
  Lookup(const Lookup&) = delete;

  /// The table without its indexed axes.
  const View& rest() const { return rest_; }
  const View& places() const { return *places_; }
  int64_t scale() const { return scale_; }
  /// How many different places there can be.
  int64_t choices() const { return choices_; }

 private:
  void combine(const Operands& operands, const View& table, int64_t count) {
    for (int64_t k = 0; k < count; ++k) {
      offsets_.shape =
          broadcast_shapes(operands.op, offsets_.shape, distinct_shape(operands.in(k + 1)));
    }
    offsets_.strides = contiguous_strides(offsets_.shape);
    offsets_.numel = checked_numel(operands.op, offsets_.shape);
    int64_t* sums = memory_.emplace(offsets_.numel).data();
    offsets_.data = reinterpret_cast<std::byte*>(sums);
    for (int64_t k = 0; k < count; ++k) {
      const View* const index = &operands.in(k + 1);
      const LoopPlan<1> plan(offsets_.shape, &index, LoopPlan<1>::Order::row_major);
      parallel_for(offsets_.numel, parallel_grain, [&](int64_t begin, int64_t end) {
        const int64_t size = table.shape[k];
        const int64_t stride = table.strides[k];
        int64_t* sum = sums + begin;
        for_each_run(plan, begin, end, [&](const int64_t* offsets, int64_t length) {
          for (int64_t i = 0; i < length; ++i, ++sum) {
            const int64_t place = index->as<int64_t>()[offsets[0] + i * plan.strides[0][0]];
            *sum = (k == 0 ? 0 : *sum) + (place < 0 ? place + size : place) * stride;
          }
        });
      });
    }
    places_ = &offsets_;
    scale_ = 1;
  }

  View rest_;
  const View* places_;
  int64_t scale_;
  int64_t choices_ = 1;
  View offsets_;
  std::optional<Scratch<int64_t>> memory_;
};

/// Some positions on the innermost axis, and where each operand has the first of them.
template <class T>
struct Run {
  T* elements = nullptr;
  T* entries = nullptr;
  const int64_t* places = nullptr;
  int64_t count = 0;
};

/// Moves a packed `row` a cache line at a time, prefetching what lies ahead in it and then in
/// `next`.
template <class T, class MoveRow>
void stream_row(Run<T> row, Run<T> next, MoveRow move_row) {
  constexpr int64_t size = sizeof(T);
  constexpr int64_t line = 64 / size;
  const int64_t lead = std::min(row.count, prefetch_distance);
  int64_t i = 0;
  const auto move_until = [&](int64_t end, Run<T> ahead, int64_t distance) {
    for (; i + line <= end; i += line) {
      prefetch(ahead.elements, (i + distance) * size);
      prefetch(ahead.entries, (i + distance) * size);
      move_row(row.elements + i, row.entries + i, line);
    }
  };
  move_until(row.count - lead, row, lead);
  move_until(row.count, next, lead - row.count);
  if (i < row.count) move_row(row.elements + i, row.entries + i, row.count - i);
}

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

/// Calls `move(plain_element, table_element)` for the positions from `begin` to `end`, or
/// `move_row(plain_elements, table_elements, count)` where both lie side by side.
template <class T, class Move, class MoveRow>
void walk(const LoopPlan<3>& plan, int64_t begin, int64_t end, T* plain_data, T* table_data,
          const int64_t* place_data, int64_t scale, Move move, MoveRow move_row) {
  const int64_t plain_stride = plan.strides[0][plain];
  const int64_t table_stride = plan.strides[0][table];
  const int64_t place_stride = plan.strides[0][places];
  const auto each_run = [&](auto body) {
    for_each_run(plan, begin, end, [=](const int64_t* offsets, int64_t count) {
      body(Run<T>{plain_data + offsets[plain], table_data + offsets[table],
                  place_data + offsets[places], count});
    });
  };

  // A long run is deferred until the next is known, so that the next can be prefetched.
  constexpr int64_t long_run = 32;
  Run<T> deferred;
  if (plain_stride == 1 && table_stride == 1 && place_stride == 0) {
    const bool streams = plan.count_from(0) >= streamed_elements && plan.sizes[0] >= long_run;
    each_run([&](Run<T> row) {
      row.entries += *row.places * scale;
      if (!streams) return move_row(row.elements, row.entries, row.count);
      stream_row(std::exchange(deferred, row), row, move_row);
    });
    stream_row(deferred, deferred, move_row);
  } else if (plain_stride == 1 && table_stride == 0 && place_stride == 1 && scale == 1) {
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
    each_run([=](Run<T> run) {
      for (int64_t i = 0; i < run.count; ++i) {
        move(run.elements[i * plain_stride],
             run.entries[run.places[i * place_stride] * scale + i * table_stride]);
      }
    });
  }
}

/// Puts the axes of a row-major plan for Scatter in the order of memory, as far as the values and
/// the table agree on it. Only the axes along which indices can repeat must keep their order.
void follow_memory(LoopPlan<3>& plan, int64_t scale) {
  const auto belongs_inside = [&](const int64_t* outer, const int64_t* inner) {
    const auto table_step = [&](const int64_t* strides) {
      return std::abs(strides[table] != 0 ? strides[table] : scale);
    };
    return (outer[table] != 0 || inner[table] != 0) && table_step(outer) < table_step(inner) &&
           std::abs(outer[plain]) <= std::abs(inner[plain]);
  };
  for (int placed = 1; placed < plan.ndim; ++placed) {
    for (int axis = placed; axis > 0 && belongs_inside(plan.strides[axis], plan.strides[axis - 1]);
         --axis) {
      plan.swap_axes(axis, axis - 1);
    }
  }
}

template <class T>
T add(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a || b;
  } else {
    return static_cast<T>(math::wrapping(a) + math::wrapping(b));
  }
}

template <class T>
void add_row(const T* __restrict values, T* __restrict entries, int64_t count) {
  constexpr int64_t group = 16;  // a fixed length is what lets the compiler use SIMD
  int64_t i = 0;
  for (; std::is_floating_point_v<T> && i + group <= count; i += group) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < group; ++j) entries[i + j] = add(entries[i + j], values[i + j]);
  }
  for (; i < count; ++i) entries[i] = add(entries[i], values[i]);
}

using FourFloats [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;

/// Calls `use(i, column)` with element i of each of four rows, for each i below `count`.
template <class Use>
[[gnu::always_inline]] inline void for_each_column(const float* rows, int64_t stride, int64_t count,
                                                   Use use) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    prefetch(rows, 4 * (stride + i) * int64_t{sizeof(float)});
    const auto row = [&](int k) {
      return *reinterpret_cast<const FourFloats*>(rows + k * stride + i);
    };
    const FourFloats low01 = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5);
    const FourFloats low23 = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5);
    const FourFloats high01 = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
    const FourFloats high23 = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
    use(i, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
    use(i + 1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
    use(i + 2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
    use(i + 3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
  }
  for (; i < count; ++i) {
    use(i, FourFloats{rows[i], rows[stride + i], rows[2 * stride + i], rows[3 * stride + i]});
  }
}

/// Adds packed rows of values to packed rows of `length` entries, all at the same places. Four rows
/// are interleaved, so that one vector add serves them all. Returns how many rows that did.
int64_t add_by_fours(const LoopPlan<3>& plan, const float* values, float* entries,
                     const int64_t* place, int64_t length) {
  const int64_t value_stride = plan.strides[1][plain];
  const int64_t entry_stride = plan.strides[1][table];
  const Scratch<float> memory(4 * length);
  auto* sums = reinterpret_cast<FourFloats*>(memory.data());
  int64_t done = 0;
  for (; done + 4 <= plan.sizes[1]; done += 4) {
    float* rows = entries + done * entry_stride;
    for_each_column(rows, entry_stride, length,
                    [=](int64_t i, FourFloats column) { sums[i] = column; });
    for_each_column(values + done * value_stride, value_stride, plan.sizes[0],
                    [=](int64_t i, FourFloats column) { sums[place[i]] += column; });
    // Transposing the squares again undoes the interleaving.
    int64_t i = 0;
    for (; i + 4 <= length; i += 4) {
      for_each_column(memory.data() + 4 * i, 4, 4, [=](int64_t k, FourFloats part) {
        *reinterpret_cast<FourFloats*>(rows + k * entry_stride + i) = part;
      });
    }
    for (; i < length; ++i) {
      for (int k = 0; k < 4; ++k) rows[k * entry_stride + i] = sums[i][k];
    }
  }
  return done;
}

/// Whether `add_by_fours` can do a Scatter's sums, and has enough of them to justify interleaving.
bool suits_fours(const LoopPlan<3>& plan, const Operands& operands) {
  constexpr int64_t longest_cached_row = 16384;
  const View& target = operands.out();
  const int64_t* along = plan.strides[0];
  const int64_t* across = plan.strides[1];
  return target.dtype == float32 && operands.input_count == 2 && target.strides[0] == 1 &&
         plan.ndim == 2 && along[plain] == 1 && along[table] == 0 && along[places] == 1 &&
         across[table] != 0 && across[places] == 0 &&
         target.shape[0] <= std::min(plan.sizes[0], longest_cached_row);
}

/// Packs the `count` elements that `mask` selects from `begin` on; `element(i)` is the ith.
template <class T, class Element>
void pack(T* out, int64_t count, const uint8_t* mask, int64_t begin, int64_t end, Element element) {
  int64_t i = begin;
  int64_t packed = 0;
  // Writing every element, and moving on only past the chosen, leaves no branch to mispredict.
  for (; packed + 8 <= count && i + 8 <= end; i += 8) {
    uint64_t eight;
    std::memcpy(&eight, mask + i, sizeof eight);
    if (eight == 0) continue;
#pragma GCC unroll 8
    for (int64_t j = 0; j < 8; ++j) {
      out[packed] = element(i + j);
      packed += mask[i + j] & 1;
    }
  }
  for (; packed < count && i < end; ++i) {
    if (mask[i] != 0) out[packed++] = element(i);
  }
}

}  // namespace

void run(const kernel::Gather& kernel, const Operands& operands) {
  const View& out = operands.out();
  const Lookup lookup(operands, operands.in(), kernel.wrap_negative);
  const View* const views[] = {&out, &lookup.rest(), &lookup.places()};
  const LoopPlan<3> plan(out.shape, views);
  parallel_for(out.numel, parallel_grain, [&](int64_t begin, int64_t end) {
    dispatch_size(out.dtype, [&]<class T>() {
      walk(
          plan, begin, end, out.as<T>(), lookup.rest().as<T>(), lookup.places().as<int64_t>(),
          lookup.scale(), [](T& element, T entry) { element = entry; },
          [](T* elements, const T* entries, int64_t count) {
            std::memcpy(elements, entries, count * sizeof(T));
          });
    });
  });
}

void run(const kernel::Scatter& kernel, const Operands& operands) {
  const View& values = operands.in();
  if (values.numel == 0) return;
  const Lookup lookup(operands, operands.out(), kernel.wrap_negative);
  const View* const views[] = {&values, &lookup.rest(), &lookup.places()};
  LoopPlan<3> whole(values.shape, views, LoopPlan<3>::Order::row_major);
  follow_memory(whole, lookup.scale());
  if (kernel.accumulate && needs_wide_sums(whole, values.dtype, lookup.choices())) {
    return add_in_wide_sums(whole, views, lookup.scale(), lookup.choices());
  }

  // Indices may repeat, so threads split an axis of the table that is not indexed. Each element
  // is then written by one thread, in row-major order.
  int axis = whole.ndim - 1;
  while (axis > 0 && whole.strides[axis][table] == 0) --axis;
  const int64_t size = whole.sizes[axis];
  const int64_t stride = std::abs(whole.strides[axis][table]);
  int64_t grain = stride == 0 ? size : std::max(grain_for(values.numel / size), 32 / stride);
  // Each piece of the innermost axis walks all the indices, so there a thread takes only one.
  if (axis == 0) grain = std::max(grain, size / get_num_threads());
  const bool by_fours = kernel.accumulate && suits_fours(whole, operands);

  parallel_for(
      size, by_fours ? std::max<int64_t>(grain, 8) : grain, [&](int64_t begin, int64_t end) {
        LoopPlan<3> plan = whole;
        plan.sizes[axis] = end - begin;
        if (by_fours) {
          begin += add_by_fours(plan, values.as<float>() + begin * plan.strides[axis][plain],
                                lookup.rest().as<float>() + begin * plan.strides[axis][table],
                                lookup.places().as<int64_t>(), operands.out().shape[0]);
          plan.sizes[axis] = end - begin;
        }
        const auto scatter = [&]<class T>(auto move, auto move_row) {
          walk(plan, 0, plan.count_from(0), values.as<T>() + begin * plan.strides[axis][plain],
               lookup.rest().as<T>() + begin * plan.strides[axis][table],
               lookup.places().as<int64_t>() + begin * plan.strides[axis][places], lookup.scale(),
               move, move_row);
        };
        if (kernel.accumulate) {
          dispatch<ArithmeticTypes>(operands.op, values.dtype, [&]<class T>() {
            scatter.template operator()<T>(
                [](T value, T& entry) { entry = add(entry, value); },
                [](const T* row, T* entries, int64_t count) { add_row(row, entries, count); });
          });
        } else {
          dispatch_size(values.dtype, [&]<class T>() {
            scatter.template operator()<T>([](T value, T& entry) { entry = value; },
                                           [](const T* row, T* entries, int64_t count) {
                                             std::memcpy(entries, row, count * sizeof(T));
                                           });
          });
        }
      });
}

void run(const kernel::Compact&, const Operands& operands) {
  const View& out = operands.out();
  const auto* mask = operands.in().as<uint8_t>();
  const int64_t numel = operands.in().numel;
  constexpr int64_t max_pieces = 64;
  const int64_t pieces = std::clamp<int64_t>(numel / (2 * parallel_grain), 1, max_pieces);
  const auto start_of = [&](int64_t piece) {
    return piece == pieces ? numel : numel / pieces * piece;
  };

  // Where each piece's elements go. The last piece takes what is left, so it needs no count.
  int64_t firsts[max_pieces + 1];
  firsts[0] = 0;
  parallel_for(pieces - 1, 4, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      firsts[piece + 1] = sum_bytes(mask + start_of(piece), start_of(piece + 1) - start_of(piece));
    }
  });
  for (int64_t piece = 1; piece < pieces; ++piece) firsts[piece] += firsts[piece - 1];
  firsts[pieces] = out.numel;

  parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
    const int64_t count = firsts[end] - firsts[begin];
    if (!operands.has_in(1)) {
      return pack(out.as<int64_t>() + firsts[begin], count, mask, start_of(begin), start_of(end),
                  [](int64_t i) { return i; });
    }
    dispatch_size(out.dtype, [&]<class T>() {
      pack(out.as<T>() + firsts[begin], count, mask, start_of(begin), start_of(end),
           [values = operands.in(1).as<T>()](int64_t i) { return values[i]; });
    });
  });
}

}  // namespace spool::detail::cpu
