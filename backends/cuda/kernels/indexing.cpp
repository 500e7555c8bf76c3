// kernel::Gather and kernel::Scatter; see Note [Indexed operands].

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/indexing.h>

#include <bit>

namespace spool::detail::gpu {
namespace {

struct IndexedAxis {
  int64_t size;
  int64_t stride;
  bool wrap_negative;

  /// Reports an invalid index, and returns false for it.
  SPOOL_DEVICE bool locate(int64_t index, const Reporter& reporter, int64_t& offset) const {
    const int64_t lowest = wrap_negative ? -size : 0;
    if (index >= size || index < lowest) {
      report(reporter, Fault::Kind::index, index, size, lowest);
      return false;
    }
    offset = (index < 0 ? index + size : index) * stride;
    return true;
  }
};

/// Adds one index's share to the offsets into the table.
struct ResolveKernel {
  PackGrid<2, 1> grid;
  int64_t* offsets;
  const int64_t* indices;
  IndexedAxis axis;
  bool is_first;
  Reporter reporter;

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const auto place = grid(thread);
    if (place.count == 0) return;
    int64_t share = 0;
    axis.locate(indices[place.offsets[1]], reporter, share);
    int64_t& offset = offsets[place.offsets[0]];
    offset = is_first ? share : offset + share;
  }
};

/// Checks the indices, which are the inputs from 1 on, and merges them into offsets into `table`.
/// Axes along which every index is broadcast get size 1.
View resolve(OpContext& context, const Operands& operands, const View& table, int64_t ndim,
             bool wrap_negative) {
  View offsets = {nullptr, Shape::filled(ndim, 1), Shape::filled(ndim, 0), 1, table.device, int64};
  for (int64_t back = 1; back <= ndim; ++back) {
    int64_t& size = offsets.shape[ndim - back];
    for (size_t k = 1; k < operands.input_count; ++k) {
      const View& index = operands.in(k);
      const int64_t axis = index.ndim() - back;
      if (axis >= 0 && index.strides[axis] != 0) size = std::max(size, index.shape[axis]);
    }
    offsets.strides[ndim - back] = offsets.numel;
    offsets.numel *= size;
  }
  offsets.data = reinterpret_cast<std::byte*>(context.scratch<int64_t>(offsets.numel));
  for (size_t k = 1; k < operands.input_count; ++k) {
    const View* views[] = {&offsets, &operands.in(k)};
    const auto axis = static_cast<int64_t>(k) - 1;
    launch_grid(context, ResolveKernel{{context, LoopPlan<2>(offsets.shape, views)},
                                       offsets.as<int64_t>(),
                                       operands.in(k).as<int64_t>(),
                                       {table.shape[axis], table.strides[axis], wrap_negative},
                                       k == 1,
                                       context.reporter()});
  }
  return offsets;
}

/// Walks `values`, the indices and the table's axes that are not indexed.
LoopPlan<3> plan_for(const View& values, const View& indices, const View& table) {
  // A plan aligns views at their last axes, and so never reaches the indexed ones.
  const View* views[] = {&values, &indices, &table};
  return {values.shape, views};
}

template <class T>
struct GatherKernel {
  static constexpr int width = std::min(pack_width<T>, 4);

  PackGrid<3, width> grid;
  T* out;
  const int64_t* indices;
  const T* table;
  /// Whether `indices` came from `resolve`. Otherwise they are the only index, along `axis`.
  bool is_resolved;
  IndexedAxis axis;
  Reporter reporter;

  SPOOL_DEVICE bool locate(int64_t index, int64_t& offset) const {
    if (!is_resolved) return axis.locate(index, reporter, offset);
    offset = index;
    return !has_failed(reporter);
  }

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const auto place = grid(thread);
    if (place.count == 0) return;
    const int64_t* index = indices + place.offsets[1];
    Pack<T, width> pack{};
    int64_t offset = 0;
    if (grid.step(1) == 0) {
      if (locate(*index, offset)) {
        pack = load_pack<width>(table + (offset + place.offsets[2]), grid.step(2), place.count);
      }
    } else {
      const Pack<int64_t, width> each = load_pack<width>(index, grid.step(1), place.count);
      SPOOL_UNROLL
      for (int i = 0; i < width; ++i) {
        if (i < place.count && locate(each[i], offset)) {
          pack[i] = table[offset + place.offsets[2] + i * grid.step(2)];
        }
      }
    }
    store_pack(out + place.offsets[0], grid.step(0), place.count, pack);
  }
};

/// Writes in any order, and adds atomically.
template <class T>
struct UnorderedScatter {
  PackGrid<3, 1> grid;
  const T* values;
  const int64_t* offsets;
  T* table;
  bool accumulate;
  Reporter reporter;

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const auto place = grid(thread);
    if (place.count == 0 || has_failed(reporter)) return;
    const T value = values[place.offsets[0]];
    T* target = table + (offsets[place.offsets[1]] + place.offsets[2]);
    if (!accumulate) {
      *target = value;
    } else if constexpr (std::is_same_v<T, bool>) {
      if (value) *target = true;
    } else if constexpr (sizeof(T) >= sizeof(int32_t)) {
      atomic_add(target, value);
    }
  }
};

/// A Scatter's axes in two sets. Along those `within` a row only the table moves, so two rows go
/// either to the same elements or to none in common.
struct ScatterRows {
  ScatterRows(const View& values, const View& offsets, const View& table) {
    const View* views[] = {&values, &offsets, &table};
    const LoopPlan<3> plan(values.shape, views, LoopPlan<3>::Order::row_major);
    for (int axis = 0; axis < plan.ndim; ++axis) {
      const auto& [of_values, of_offsets, of_table] = plan.strides[axis];
      Axes<3>& axes = of_table != 0 && of_offsets == 0 ? within : across;
      axes.push(plan.sizes[axis], plan.strides[axis]);
      may_conflict |= of_table == 0 && of_values != 0;
    }
  }

  Axes<3> within;
  Axes<3> across;
  /// Whether different values can go to one element.
  bool may_conflict = false;
};

bool needs_order(const kernel::Scatter& scatter, DType dtype, const ScatterRows& rows) {
  if (!scatter.accumulate) return rows.may_conflict;
  // There is no atomic add for narrow integers, and one for halves would round at each step.
  if (element_size(dtype) < 4) return dtype != bool_;
  // Atomic adds of different floats would round differently from run to run.
  return is_floating_point(dtype) && rows.may_conflict;
}

/// Pairs each row's offset in the table, counted from the `lowest`, with its offset in the values.
struct KeyRows {
  Indexer<3> across;
  const int64_t* offsets;
  int64_t lowest;
  platform::Pairs pairs;

  SPOOL_DEVICE void operator()(int64_t row) const {
    const Offsets<3> at = across(row);
    pairs.keys[row] = static_cast<uint64_t>(offsets[at[1]] + at[2] - lowest);
    pairs.values[row] = at[0];
  }
};

/// Sums the sorted rows that go to one place. So that no thread walks through all of a long run,
/// each aligned block of 64 such rows is summed beforehand, then each block of 64 blocks, and so
/// on.
template <class T>
struct RunSums {
  using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, Widened<T>>;
  static constexpr int block_bits = 6;

  Indexer<3> within;
  Divider row_length;
  platform::Pairs rows;
  int64_t row_count;
  const T* values;
  /// A row of sums for each block, level after level. Those of blocks that span runs are unset.
  Sum* block_sums = nullptr;
  int levels = 0;

  SPOOL_HOST_DEVICE int64_t blocks_of(int level) const { return row_count >> (level * block_bits); }
  SPOOL_HOST_DEVICE int64_t blocks_below(int level) const {
    int64_t count = 0;
    for (int lower = 1; lower < level; ++lower) count += blocks_of(lower);
    return count;
  }
  SPOOL_DEVICE Sum& block_sum(int level, int64_t row, int64_t column) const {
    const int64_t block = blocks_below(level) + (row >> (level * block_bits));
    return block_sums[block * row_length.divisor() + column];
  }

  /// Whether a block of that level starts at `row`, and all its rows go to one place.
  SPOOL_DEVICE bool starts_whole_block(int64_t row, int level) const {
    const int64_t size = int64_t{1} << (level * block_bits);
    return (row & (size - 1)) == 0 && row + size <= row_count &&
           rows.keys[row + size - 1] == rows.keys[row];
  }

  /// Adds to `sum` a column of the rows from `row` to the end of its run, or to `end`.
  SPOOL_DEVICE Sum add(Sum sum, int64_t row, int64_t end, int64_t column) const {
    const uint64_t key = rows.keys[row];
    const int64_t offset = within(column)[0];
    while (row < end && rows.keys[row] == key) {
      int level = 0;
      while (level < levels && starts_whole_block(row, level + 1)) ++level;
      sum += level == 0 ? static_cast<Sum>(widen(values[rows.values[row] + offset]))
                        : block_sum(level, row, column);
      row += int64_t{1} << (level * block_bits);
    }
    return sum;
  }
};

/// Fills the level above those that `sums` has.
template <class T>
struct SumBlocks {
  RunSums<T> sums;

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const Divider::Result place = sums.row_length(thread);
    const int level = sums.levels + 1;
    const int64_t size = int64_t{1} << (level * sums.block_bits);
    const int64_t row = place.quotient * size;
    if (!sums.starts_whole_block(row, level)) return;
    sums.block_sum(level, row, place.remainder) = sums.add(0, row, row + size, place.remainder);
  }
};

template <class T>
void sum_blocks(OpContext& context, RunSums<T>& sums) {
  // Another level pays only if it spares a thread more than a block's worth of terms.
  int levels = 0;
  while (sums.blocks_of(levels + 1) >= 4) ++levels;
  if (levels == 0) return;
  const int64_t columns = sums.row_length.divisor();
  sums.block_sums =
      context.scratch<typename RunSums<T>::Sum>(sums.blocks_below(levels + 1) * columns);
  for (; sums.levels < levels; ++sums.levels) {
    launch_threads(context, sums.blocks_of(sums.levels + 1) * columns, SumBlocks<T>{sums});
  }
}

/// Of the sorted rows that go to one place, the first adds them all, or the last writes its own.
template <class T>
struct SortedScatter {
  RunSums<T> sums;
  /// At its lowest address.
  T* table;
  bool accumulate;
  Reporter reporter;

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const Divider::Result place = sums.row_length(thread);
    const int64_t row = place.quotient;
    const uint64_t key = sums.rows.keys[row];
    const int64_t neighbour = accumulate ? row - 1 : row + 1;
    if (neighbour >= 0 && neighbour < sums.row_count && sums.rows.keys[neighbour] == key) return;
    if (has_failed(reporter)) return;
    const Offsets<3> at = sums.within(place.remainder);
    T& target = table[static_cast<int64_t>(key) + at[2]];
    if (accumulate) {
      const auto start = static_cast<typename RunSums<T>::Sum>(widen(target));
      target = static_cast<T>(sums.add(start, row, sums.row_count, place.remainder));
    } else {
      target = sums.values[sums.rows.values[row] + at[0]];
    }
  }
};

/// The lowest offset that a view reaches, and the bits that a distance from there can have.
struct KeyRange {
  explicit KeyRange(const View& view) {
    uint64_t span = 0;
    for (int64_t axis = 0; axis < view.ndim(); ++axis) {
      const int64_t reach = (view.shape[axis] - 1) * view.strides[axis];
      lowest += std::min<int64_t>(reach, 0);
      span += static_cast<uint64_t>(std::abs(reach));
    }
    bits = static_cast<int>(std::bit_width(span | 1));
  }

  int64_t lowest = 0;
  int bits;
};

platform::Pairs sort_rows(OpContext& context, const Axes<3>& across, const View& offsets,
                          KeyRange range) {
  const int64_t count = across.count();
  const platform::Pairs pairs = {context.scratch<uint64_t>(count), context.scratch<int64_t>(count)};
  const platform::Pairs spare = {context.scratch<uint64_t>(count), context.scratch<int64_t>(count)};
  launch_threads(context, count,
                 KeyRows{{context, across}, offsets.as<int64_t>(), range.lowest, pairs});
  return platform::sort_pairs(context, pairs, spare, count, range.bits);
}

}  // namespace

void run(OpContext& context, const kernel::Gather& gather, const Operands& operands) {
  const View& out = operands.out();
  const View& table = operands.in();
  const bool is_resolved = operands.input_count > 2;
  const View indices = is_resolved
                           ? resolve(context, operands, table, out.ndim(), gather.wrap_negative)
                           : operands.in(1);
  dispatch_bits(out.dtype, [&]<class T>() {
    launch_grid(context, GatherKernel<T>{{context, plan_for(out, indices, table)},
                                         out.as<T>(),
                                         indices.as<int64_t>(),
                                         table.as<T>(),
                                         is_resolved,
                                         {table.shape[0], table.strides[0], gather.wrap_negative},
                                         context.reporter()});
  });
}

void run(OpContext& context, const kernel::Scatter& scatter, const Operands& operands) {
  const View& table = operands.out();
  const View& values = operands.in();
  if (values.numel == 0) return;
  const View offsets = resolve(context, operands, table, values.ndim(), scatter.wrap_negative);
  const ScatterRows rows(values, offsets, table);
  dispatch<RealTypes>(operands.op, table.dtype, [&]<class T>() {
    if (!needs_order(scatter, table.dtype, rows)) {
      return launch_grid(context, UnorderedScatter<T>{{context, plan_for(values, offsets, table)},
                                                      values.as<T>(),
                                                      offsets.as<int64_t>(),
                                                      table.as<T>(),
                                                      scatter.accumulate,
                                                      context.reporter()});
    }
    const KeyRange range(table);
    RunSums<T> sums = {{context, rows.within},
                       Divider(rows.within.count()),
                       sort_rows(context, rows.across, offsets, range),
                       rows.across.count(),
                       values.as<T>()};
    if (scatter.accumulate) sum_blocks(context, sums);
    launch_threads(context, values.numel,
                   SortedScatter<T>{sums, table.as<T>() + range.lowest, scatter.accumulate,
                                    context.reporter()});
  });
}

const Registration<kernel::Gather, run> gather_registration;
const Registration<kernel::Scatter, run> scatter_registration;

}  // namespace spool::detail::gpu
