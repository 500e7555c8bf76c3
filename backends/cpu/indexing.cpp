// Gather, Scatter and Compact: see Note [Indexed operands].

#include <spool/backends/cpu/kernels.h>
#include <spool/backends/cpu/parallel.h>
#include <spool/backends/cpu/reduce_loops.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/kernels/indexing.h>
#include <spool/backends/loop_plan.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/layout.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

namespace spool::detail::cpu {
namespace {

/// Calls `visitor.template operator()<T>()` with an integer type as large as `dtype`.
template <class Visitor>
auto dispatch_size(DType dtype, const Visitor& visitor) {
  if (element_size(dtype) == 1) return visitor.template operator()<uint8_t>();
  if (element_size(dtype) == 2) return visitor.template operator()<uint16_t>();
  if (element_size(dtype) == 4) return visitor.template operator()<uint32_t>();
  return visitor.template operator()<uint64_t>();
}

/// Calls `body(offsets, count)` for each run on the innermost axis among positions `begin` to
/// `end`.
template <int N, class Body>
void for_each_run(const LoopPlan<N>& plan, int64_t begin, int64_t end, const Body& body) {
  const int64_t length = plan.sizes[0];
  int64_t row = begin < length ? 0 : begin / length;
  for (int64_t skipped = begin - row * length; begin < end; ++row, skipped = 0) {
    int64_t offsets[N];
    plan.locate(1, row, offsets);
    for (int k = 0; k < N; ++k) offsets[k] += skipped * plan.strides[0][k];
    const int64_t count = std::min(length - skipped, end - begin);
    body(offsets, count);
    begin += count;
  }
}

/// The shape of `view` with size 1 wherever it only repeats itself.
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
        fail("{}: index {} is out of range for an axis of size {}; it must be from {} to {}", op,
             highest >= size ? highest : lowest, size, first_valid, size - 1);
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
  View offsets_;
  std::optional<Scratch<int64_t>> memory_;
};

/// The operands of the plan that Gather and Scatter walk; `plain` is the output or the values.
enum Role { plain, table, places };

/// Calls `move(plain_element, table_element)` for the positions from `begin` to `end`, or
/// `move_row(plain_elements, table_elements, count)` where both lie side by side.
template <class T, class Move, class MoveRow>
void walk(const LoopPlan<3>& plan, int64_t begin, int64_t end, T* plain_data, T* table_data,
          const int64_t* place_data, int64_t scale, Move move, MoveRow move_row) {
  const int64_t plain_stride = plan.strides[0][plain];
  const int64_t table_stride = plan.strides[0][table];
  const int64_t place_stride = plan.strides[0][places];
  const int64_t row_stride = plan.ndim > 1 ? plan.strides[1][table] : 0;
  for_each_run(plan, begin, end, [=](const int64_t* offsets, int64_t count) {
    T* elements = plain_data + offsets[plain];
    T* entries = table_data + offsets[table];
    const int64_t* place = place_data + offsets[places];
    if (plain_stride == 1 && table_stride == 1 && place_stride == 0) {
      move_row(elements, entries + *place * scale, count);
    } else if (plain_stride == 1 && table_stride == 0 && place_stride == 1 && scale == 1) {
      // The processor cannot foresee jumps within a row, so the same ones are fetched for the next.
      const auto next_row = reinterpret_cast<uintptr_t>(entries) + row_stride * sizeof(T);
      int64_t i = 0;
      for (; i + 4 <= count; i += 4) {
        __builtin_prefetch(reinterpret_cast<const void*>(next_row + place[i] * sizeof(T)));
#pragma GCC unroll 4
        for (int64_t j = 0; j < 4; ++j) move(elements[i + j], entries[place[i + j]]);
      }
      for (; i < count; ++i) move(elements[i], entries[place[i]]);
    } else {
      for (int64_t i = 0; i < count; ++i) {
        move(elements[i * plain_stride],
             entries[place[i * place_stride] * scale + i * table_stride]);
      }
    }
  });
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
    for (int64_t j = 0; j < group; ++j) entries[i + j] = add(entries[i + j], values[i + j]);
  }
  for (; i < count; ++i) entries[i] = add(entries[i], values[i]);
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
            std::copy_n(entries, count, elements);
          });
    });
  });
}

void run(const kernel::Scatter& kernel, const Operands& operands) {
  const View& values = operands.in();
  if (values.numel == 0) return;
  const Lookup lookup(operands, operands.out(), kernel.wrap_negative);
  const View* const views[] = {&values, &lookup.rest(), &lookup.places()};
  const LoopPlan<3> whole(values.shape, views, LoopPlan<3>::Order::row_major);

  // Indices may repeat, so threads share out an axis of the table that is not indexed. Each element
  // is then written by one thread, in row-major order.
  int axis = whole.ndim - 1;
  while (axis > 0 && whole.strides[axis][table] == 0) --axis;
  const int64_t size = whole.sizes[axis];
  const int64_t stride = std::abs(whole.strides[axis][table]);
  const int64_t grain = stride == 0 ? size : std::max(grain_for(values.numel / size), 32 / stride);

  parallel_for(size, grain, [&](int64_t begin, int64_t end) {
    LoopPlan<3> plan = whole;
    plan.sizes[axis] = end - begin;
    const auto scatter = [&]<class T>(auto move, auto move_row) {
      walk(plan, 0, plan.count_from(0), values.as<T>() + begin * plan.strides[axis][plain],
           lookup.rest().as<T>() + begin * plan.strides[axis][table],
           lookup.places().as<int64_t>() + begin * plan.strides[axis][places], lookup.scale(), move,
           move_row);
    };
    if (kernel.accumulate) {
      dispatch(values.dtype, [&]<class T>() {
        scatter.template operator()<T>(
            [](T value, T& entry) { entry = add(entry, value); },
            [](const T* row, T* entries, int64_t count) { add_row(row, entries, count); });
      });
    } else {
      dispatch_size(values.dtype, [&]<class T>() {
        scatter.template operator()<T>(
            [](T value, T& entry) { entry = value; },
            [](const T* row, T* entries, int64_t count) { std::copy_n(row, count, entries); });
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
