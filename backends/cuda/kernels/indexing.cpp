// kernel::Gather and kernel::Scatter; see Note [Indexed operands].

#include <spool/backends/cuda/indexer.h>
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
    if (index >= size || index < (wrap_negative ? -size : 0)) {
      report(reporter, Fault::Kind::index, index, size);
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
View resolve(Job& job, const Operands& operands, const View& table, int64_t ndim,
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
  offsets.data = reinterpret_cast<std::byte*>(job.scratch<int64_t>(offsets.numel));
  for (size_t k = 1; k < operands.input_count; ++k) {
    const View* views[] = {&offsets, &operands.in(k)};
    const auto axis = static_cast<int64_t>(k) - 1;
    launch_grid(job, ResolveKernel{{job, LoopPlan<2>(offsets.shape, views)},
                                   offsets.as<int64_t>(),
                                   operands.in(k).as<int64_t>(),
                                   {table.shape[axis], table.strides[axis], wrap_negative},
                                   k == 1,
                                   job.reporter()});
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

/// A GPU has no atomic add for narrow elements, so this swaps the aligned word that holds one.
template <class T>
SPOOL_DEVICE void add_within_word(T* target, T value) {
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
  const auto byte = static_cast<unsigned>(reinterpret_cast<uintptr_t>(target) % sizeof(unsigned));
  auto* word = reinterpret_cast<unsigned*>(reinterpret_cast<std::byte*>(target) - byte);
  const unsigned shift = 8 * byte;
  const unsigned others = ~(((1U << 8 * sizeof(T)) - 1) << shift);
  unsigned seen = *word;
  unsigned expected = 0;
  do {
    expected = seen;
    const T old = std::bit_cast<T>(static_cast<Bits>(expected >> shift));
    const T sum = convert<T>(convert<Compute<T>>(old) + convert<Compute<T>>(value));
    const unsigned bits = std::bit_cast<Bits>(sum);
    seen = compare_and_swap(word, expected, (expected & others) | (bits << shift));
  } while (seen != expected);
}

template <class T>
struct ScatterKernel {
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
    } else if constexpr (sizeof(T) < sizeof(unsigned)) {
      add_within_word(target, value);
    } else {
      atomic_add(target, value);
    }
  }
};

}  // namespace

void run(Job& job, const kernel::Gather& gather, const Operands& operands) {
  const View& out = operands.out();
  const View& table = operands.in();
  const bool is_resolved = operands.input_count > 2;
  const View indices = is_resolved ? resolve(job, operands, table, out.ndim(), gather.wrap_negative)
                                   : operands.in(1);
  dispatch_size(out.dtype, [&]<class T>() {
    launch_grid(job, GatherKernel<T>{{job, plan_for(out, indices, table)},
                                     out.as<T>(),
                                     indices.as<int64_t>(),
                                     table.as<T>(),
                                     is_resolved,
                                     {table.shape[0], table.strides[0], gather.wrap_negative},
                                     job.reporter()});
  });
}

void run(Job& job, const kernel::Scatter& scatter, const Operands& operands) {
  const View& table = operands.out();
  const View& values = operands.in();
  if (values.numel == 0) return;
  const View offsets = resolve(job, operands, table, values.ndim(), scatter.wrap_negative);
  dispatch(table.dtype, [&]<class T>() {
    launch_grid(job, ScatterKernel<T>{{job, plan_for(values, offsets, table)},
                                      values.as<T>(),
                                      offsets.as<int64_t>(),
                                      table.as<T>(),
                                      scatter.accumulate,
                                      job.reporter()});
  });
}

}  // namespace spool::detail::gpu
