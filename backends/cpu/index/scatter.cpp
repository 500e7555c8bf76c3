// Scatter and its gradient: see Note [Indexed operands].

#include <spool/backends/cpu/index/walk.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/indexing.h>
#include <spool/backends/kernels/scatter_gradient.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace spool::detail::cpu {
namespace {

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

/// The outermost axis on which the table moves, or else the innermost.
int shared_axis(const LoopPlan<3>& plan) {
  int axis = plan.ndim - 1;
  while (axis > 0 && plan.strides[axis][table] == 0) --axis;
  return axis;
}

/// Calls `body(plan, origins)` on parts of at least `least` positions of the `shared_axis`. Indices
/// may repeat, but each element of the table is then written by one thread, in the plan's order.
template <class Body>
void share_table(const LoopPlan<3>& whole, const Origins& origins, int64_t least,
                 const Body& body) {
  const int axis = shared_axis(whole);
  const int64_t size = whole.sizes[axis];
  const int64_t stride = std::abs(whole.strides[axis][table]);
  int64_t grain = stride == 0 ? size : std::max(grain_for(whole.count_from(0) / size), 32 / stride);
  // Each piece of the innermost axis walks all the indices, so there a thread takes only one.
  if (axis == 0) grain = std::max(grain, size / available_threads());
  parallel_for(size, std::max(grain, least), [&](int64_t begin, int64_t end) {
    LoopPlan<3> plan = whole;
    plan.sizes[axis] = end - begin;
    body(plan, origins.moved(plan.strides[axis], begin));
  });
}

/// Calls `body(plan, origins)` for each `width` positions of the innermost axis.
template <class Body>
void for_each_strip(LoopPlan<3> plan, Origins origins, int64_t width, const Body& body) {
  for (int64_t left = plan.sizes[0]; left > 0; left -= width) {
    plan.sizes[0] = std::min(left, width);
    body(plan, origins);
    if (left > width) origins = origins.moved(plan.strides[0], width);
  }
}

}  // namespace

void run(const kernel::Scatter& kernel, const Operands& operands) {
  const View& values = operands.in();
  if (values.numel == 0) return;
  const Lookup lookup(operands, 1, operands.out(), kernel.wrap_negative);
  const View* const views[] = {&values, &lookup.rest(), &lookup.places()};
  LoopPlan<3> whole(values.shape, views, LoopPlan<3>::Order::row_major);
  follow_memory(whole, lookup.scale());
  if (kernel.accumulate && needs_wide_sums(whole, values.dtype, lookup.choices())) {
    return add_in_wide_sums(whole, views, lookup.scale(), lookup.choices(), lookup.is_numbered());
  }
  if (kernel.accumulate && lookup.is_numbered() &&
      suits_packed_strips(whole, values.dtype, lookup.scale(), lookup.choices())) {
    return add_in_packed_strips(whole, views, lookup.choices());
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

  // Rows that go to only a few places could not be shared out by place.
  if (shared_axis(whole) == 0 && has_packed_rows(whole) &&
      std::min(whole.count_from(1), lookup.choices()) >= int64_t{8} * available_threads()) {
    return scatter_rows_by_place(whole, origins, mover);
  }
  const bool by_fours = kernel.accumulate && suits_fours(whole, operands);
  const int64_t width = strip_width(whole, lookup.choices(), values.dtype);
  share_table(whole, origins, by_fours ? 8 : 1, [&](LoopPlan<3>& plan, Origins part) {
    if (by_fours) {
      const int64_t done =
          add_by_fours(plan, reinterpret_cast<const float*>(part.plain),
                       reinterpret_cast<float*>(part.table), part.places, operands.out().shape[0]);
      plan.sizes[1] -= done;
      part = part.moved(plan.strides[1], done);
    }
    for_each_strip(plan, part, width, scatter);
  });
}

// Going from the last position to the first, the value that stayed takes an element's gradient and
// leaves 0 for those that it replaced.
void run(const kernel::ScatterGradient& /*kernel*/, const Operands& operands) {
  const View& values = operands.out(0);
  if (values.numel == 0) return;
  const Lookup lookup(operands, 0, operands.out(1), true);
  const View* const views[] = {&values, &lookup.rest(), &lookup.places()};
  LoopPlan<3> whole(values.shape, views, LoopPlan<3>::Order::row_major);
  follow_memory(whole, lookup.scale());
  Origins origins(values, lookup);
  for (int axis = 0; axis < whole.ndim; ++axis) {
    if (whole.strides[axis][table] != 0) continue;
    origins = origins.moved(whole.strides[axis], whole.sizes[axis] - 1);
    for (int64_t& stride : whole.strides[axis]) stride = -stride;
  }
  const auto take = [](const LoopPlan<3>& plan, const Origins& from) {
    dispatch_size(from.dtype, [&]<class T>() {
      walk<T>(plan, 0, plan.count_from(0), from,
              [](T& value, T& entry) { value = std::exchange(entry, 0); });
    });
  };
  const int64_t width = strip_width(whole, lookup.choices(), values.dtype);
  share_table(whole, origins, 1, [&](const LoopPlan<3>& plan, const Origins& part) {
    for_each_strip(plan, part, width, take);
  });
}

}  // namespace spool::detail::cpu
