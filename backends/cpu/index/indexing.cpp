// Gather and Scatter: see Note [Indexed operands].

#include <spool/backends/cpu/copy/move.h>
#include <spool/backends/cpu/index/indexing.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/indexing.h>
#include <spool/backends/math/fault.h>
#include <spool/backends/math/loop_plan.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/layout.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>
#include <vector>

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

/// Whether packed indices are all from 0 up to `size`. It uses only signs, as every vector unit
/// can.
bool are_plain(const int64_t* indices, int64_t count, int64_t size) {
  constexpr int64_t line = 8;
  const uint64_t highest = math::wrapping(size - 1);
  uint64_t signs[line] = {};
  int64_t i = 0;
  for (; i + line <= count; i += line) {
    prefetch_ahead(indices + i);
#pragma GCC unroll 8
    for (int64_t j = 0; j < line; ++j) {
      signs[j] |= math::wrapping(indices[i + j]) | (highest - math::wrapping(indices[i + j]));
    }
  }
  uint64_t all = 0;
  for (; i < count; ++i) all |= math::wrapping(indices[i]) | (highest - math::wrapping(indices[i]));
#pragma GCC unroll 8
  for (const uint64_t each : signs) all |= each;
  return all >> 63 == 0;
}

/// Throws if an index is invalid on an axis of `size`, and returns whether any is negative.
bool check_indices(const char* op, const View& indices, int64_t size, bool wrap_negative) {
  const View* const views[] = {&indices};
  const LoopPlan<1> plan(distinct_shape(indices), views);
  std::atomic<bool> any_negative = false;
  parallel_for(plan.count_from(0), 2 * parallel_grain, [&](int64_t begin, int64_t end) {
    for_each_run(plan, begin, end, [&](const int64_t* offsets, int64_t count) {
      const int64_t* run = indices.as<int64_t>() + offsets[0];
      const int64_t stride = plan.strides[0][0];
      if (stride == 1 && are_plain(run, count, size)) return;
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
      is_numbered_ &= k == 0 || table.strides[k - 1] == table.strides[k] * table.shape[k];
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
  /// Whether they run from 0 up to `choices`, as they do when the indexed axes merge into one.
  bool is_numbered() const { return is_numbered_; }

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
    is_numbered_ &= table.strides[count - 1] != 0;
    scale_ = is_numbered_ ? table.strides[count - 1] : 1;
    for (int64_t k = 0; k < count; ++k) {
      const View* const index = &operands.in(k + 1);
      const LoopPlan<1> plan(offsets_.shape, &index, LoopPlan<1>::Order::row_major);
      parallel_for(offsets_.numel, parallel_grain, [&](int64_t begin, int64_t end) {
        const int64_t size = table.shape[k];
        const int64_t stride = table.strides[k] / scale_;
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
  }

  View rest_;
  const View* places_;
  int64_t scale_;
  int64_t choices_ = 1;
  bool is_numbered_ = true;
  View offsets_;
  std::optional<Scratch<int64_t>> memory_;
};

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
bool has_packed_rows(const LoopPlan<3>& plan) {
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

/// Scatters packed rows that may all collide. Each thread owns a range of places, so it writes
/// whole rows, in their order. A sample of the places gives the threads equal shares.
void scatter_rows_by_place(const LoopPlan<3>& plan, const Origins& origins, RowMover mover) {
  const int64_t numel = plan.count_from(0);
  const int64_t rows = plan.count_from(1);
  const int64_t owners =
      std::min({int64_t{available_threads()}, numel / (4 * parallel_grain), plan.sizes[0] / 4});
  if (owners <= 1) return walk_rows<table>(plan, 0, numel, origins, mover);
  const int64_t samples = std::min(rows, 64 * owners);
  std::vector<int64_t> sample(samples);
  for (int64_t i = 0; i < samples; ++i) {
    int64_t offsets[3];
    plan.locate(1, i * rows / samples, offsets);
    sample[i] = origins.places[offsets[places]];
  }
  std::sort(sample.begin(), sample.end());
  parallel_for(owners, 1, [&](int64_t begin, int64_t end) {
    PlaceRange wanted;
    if (begin > 0) wanted.first = sample[begin * samples / owners];
    if (end < owners) wanted.last = sample[end * samples / owners] - 1;
    walk_rows<table>(plan, 0, numel, origins, mover, wanted);
  });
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
int64_t strip_width(const LoopPlan<3>& plan, int64_t choices, DType dtype) {
  if (plan.ndim == 1 || plan.strides[0][table] == 0 || has_packed_rows(plan)) return plan.sizes[0];
  const int64_t line = cache_line / element_size(dtype);
  const int64_t lines = std::max<int64_t>(cached_table_bytes / cache_line / choices, 2);
  return std::min(plan.sizes[0], lines * line);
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

}  // namespace

void run(const kernel::Gather& kernel, const Operands& operands) {
  const View& out = operands.out();
  const Lookup lookup(operands, operands.in(), kernel.wrap_negative);
  const View* const views[] = {&out, &lookup.rest(), &lookup.places()};
  const LoopPlan<3> plan(out.shape, views);
  const Origins origins(out, lookup);
  const auto gather = [](const LoopPlan<3>& part, int64_t begin, int64_t end, const Origins& from) {
    if (has_packed_rows(part)) return walk_rows<plain>(part, begin, end, from, copy_rows);
    dispatch_size(from.dtype, [&]<class T>() {
      walk<T>(part, begin, end, from, [](T& element, T entry) { element = entry; });
    });
  };
  const int64_t width =
      out.numel < parallel_grain ? plan.sizes[0] : strip_width(plan, lookup.choices(), out.dtype);
  if (width == plan.sizes[0]) {
    return parallel_for(out.numel, parallel_grain,
                        [&](int64_t begin, int64_t end) { gather(plan, begin, end, origins); });
  }
  // The threads share the runs of all the strips.
  const int64_t runs = plan.count_from(1);
  parallel_for(
      ceil_div(plan.sizes[0], width) * runs, grain_for(width), [&](int64_t begin, int64_t end) {
        LoopPlan<3> strip = plan;
        for (int64_t number = begin / runs; number * runs < end; ++number) {
          const int64_t columns = strip.sizes[0] = std::min(width, plan.sizes[0] - number * width);
          gather(strip, std::max<int64_t>(begin - number * runs, 0) * columns,
                 std::min(end - number * runs, runs) * columns,
                 origins.moved(plan.strides[0], number * width));
        }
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
    return add_in_wide_sums(whole, views, lookup.scale(), lookup.choices(), lookup.is_numbered());
  }
  const Origins origins(values, lookup);
  const RowMover mover = kernel.accumulate ? add_rows : copy_rows;
  const auto scatter = [&](const LoopPlan<3>& plan, const Origins& to) {
    const int64_t count = plan.count_from(0);
    if (has_packed_rows(plan)) return walk_rows<table>(plan, 0, count, to, mover);
    if (kernel.accumulate) {
      dispatch<ArithmeticTypes>(operands.op, to.dtype, [&]<class T>() {
        walk<T>(plan, 0, count, to, [](T value, T& entry) { entry = add(entry, value); });
      });
    } else {
      dispatch_size(to.dtype, [&]<class T>() {
        walk<T>(plan, 0, count, to, [](T value, T& entry) { entry = value; });
      });
    }
  };
  if (values.numel < parallel_grain) return scatter(whole, origins);

  // Indices may repeat, so threads split an axis of the table that is not indexed. Each element
  // is then written by one thread, in row-major order.
  int axis = whole.ndim - 1;
  while (axis > 0 && whole.strides[axis][table] == 0) --axis;
  const int64_t size = whole.sizes[axis];
  // Rows that go to only a few places could not be shared out by place.
  if (axis == 0 && has_packed_rows(whole) &&
      std::min(whole.count_from(1), lookup.choices()) >= int64_t{8} * available_threads()) {
    return scatter_rows_by_place(whole, origins, mover);
  }
  const int64_t stride = std::abs(whole.strides[axis][table]);
  int64_t grain = stride == 0 ? size : std::max(grain_for(values.numel / size), 32 / stride);
  // Each piece of the innermost axis walks all the indices, so there a thread takes only one.
  if (axis == 0) grain = std::max(grain, size / available_threads());
  const bool by_fours = kernel.accumulate && suits_fours(whole, operands);
  const int64_t width = strip_width(whole, lookup.choices(), values.dtype);

  parallel_for(
      size, by_fours ? std::max<int64_t>(grain, 8) : grain, [&](int64_t begin, int64_t end) {
        LoopPlan<3> plan = whole;
        plan.sizes[axis] = end - begin;
        Origins part = origins.moved(plan.strides[axis], begin);
        if (by_fours) {
          const int64_t done = add_by_fours(plan, reinterpret_cast<const float*>(part.plain),
                                            reinterpret_cast<float*>(part.table), part.places,
                                            operands.out().shape[0]);
          plan.sizes[axis] -= done;
          part = part.moved(plan.strides[axis], done);
        }
        for (int64_t left = plan.sizes[0]; left > 0; left -= width) {
          plan.sizes[0] = std::min(left, width);
          scatter(plan, part);
          if (left > width) part = part.moved(plan.strides[0], width);
        }
      });
}

}  // namespace spool::detail::cpu
