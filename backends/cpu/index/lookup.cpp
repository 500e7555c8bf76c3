#include <spool/backends/cpu/index/indexing.h>
#include <spool/backends/cpu/index/lookup.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/math/fault.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/layout.h>

#include <algorithm>
#include <atomic>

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

}  // namespace

Lookup::Lookup(const Operands& operands, size_t first, const View& table, bool wrap_negative)
    : rest_(table), places_(&operands.in(first)), scale_(table.strides[0]) {
  const View* const* indices = operands.inputs + first;
  const auto count = static_cast<int64_t>(operands.input_count - first);
  bool any_negative = false;
  for (int64_t k = 0; k < count; ++k) {
    any_negative |= check_indices(operands.op, *indices[k], table.shape[k], wrap_negative);
    choices_ *= table.shape[k];
    is_numbered_ &= k == 0 || table.strides[k - 1] == table.strides[k] * table.shape[k];
    rest_.shape.erase(0);
    rest_.strides.erase(0);
  }
  if (count > 1 || any_negative) combine(operands.op, indices, table, count);
}

void Lookup::combine(const char* op, const View* const* indices, const View& table, int64_t count) {
  for (int64_t k = 0; k < count; ++k) {
    offsets_.shape = broadcast_shapes(op, offsets_.shape, distinct_shape(*indices[k]));
  }
  offsets_.strides = contiguous_strides(offsets_.shape);
  offsets_.numel = checked_numel(op, offsets_.shape);
  int64_t* sums = memory_.emplace(offsets_.numel).data();
  offsets_.data = reinterpret_cast<std::byte*>(sums);
  is_numbered_ &= table.strides[count - 1] != 0;
  scale_ = is_numbered_ ? table.strides[count - 1] : 1;
  for (int64_t k = 0; k < count; ++k) {
    const View* const index = indices[k];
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

}  // namespace spool::detail::cpu
