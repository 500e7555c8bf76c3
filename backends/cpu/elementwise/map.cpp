// The Map kernel: brings operands of any dtype and layout to a RowKernel, which knows only packed
// rows of one type.

#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/fault.h>
#include <spool/backends/math/formulas.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <cstring>
#include <optional>
#include <utility>

namespace spool::detail::cpu {
namespace {

constexpr int max_arity = kernel::Map::max_arity;
constexpr int64_t staged_row = 1024;

template <class F, class T, size_t... K>
void run_scalar_row(std::byte* out, const RowInput* in, int64_t count, Traffic /*traffic*/) {
  const RowInput inputs[] = {in[K]...};
  for (int64_t i = 0; i < count; ++i) {
    const auto result = F::template apply<T>(
        reinterpret_cast<const std::conditional_t<F::takes_mask && K == 0, bool, T>*>(
            inputs[K].data)[i & inputs[K].mask]...);
    std::memcpy(out + i * sizeof result, &result, sizeof result);
  }
}

template <class F, class T, size_t... K>
constexpr RowKernel scalar_kernel(std::index_sequence<K...>) {
  if constexpr (formula::accepts<F, T>) {
    return {run_scalar_row<F, T, K...>};
  } else {
    return {};
  }
}

template <class T, class... F>
RowKernel find_scalar_kernel(int id, formula::List<F...>) {
  static constexpr RowKernel kernels[] = {
      scalar_kernel<F, T>(std::make_index_sequence<F::arity>())...};
  return kernels[id];
}

RowKernel find_kernel(const char* op, int id, DType compute) {
  const RowKernel vector = vector_kernels_for(compute)[id];
  if (vector.run != nullptr) return vector;
  return dispatch<ComputeTypes>(
      op, compute, [&]<class T>() { return find_scalar_kernel<T>(id, formula::All()); });
}

struct Traits {
  int arity;
  bool is_predicate;
  bool takes_mask;
  bool divides;
};

template <class... F>
const Traits& traits_of(int id, formula::List<F...>) {
  static constexpr Traits traits[] = {{F::arity, F::is_predicate, F::takes_mask, F::divides}...};
  return traits[id];
}

/// On AMD's processors a large add is then 1.5 times as fast. Others have not been measured.
bool bypassing_is_faster() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

/// One value in every lane.
struct alignas(vector_bytes) Splat {
  template <class T>
  void fill(T value) {
    static_assert(sizeof(T) <= sizeof(uint64_t));
    // Whole words, so that this is a few wide stores.
    uint64_t word = 0;
    std::memcpy(&word, &value, sizeof(T));
    word *= UINT64_MAX / (UINT64_MAX >> (64 - 8 * sizeof(T)));  // a 1 at the start of each lane
    const uint64_t words[] = {word, word, word, word, word, word, word, word};
    std::memcpy(bytes, words, vector_bytes);
  }
  void fill(DType dtype, const Scalar& value) {
    dispatch<ComputeTypes>("elementwise op", dtype, [&]<class T>() { fill(value.to<T>()); });
  }
  void fill_from(DType dtype, const std::byte* element) {
    dispatch_size(dtype, [&]<class T>() { fill(read<T>(element)); });
  }

  std::byte bytes[vector_bytes];

 private:
  template <class T>
  static T read(const std::byte* element) {
    T value;
    std::memcpy(&value, element, sizeof value);
    return value;
  }
};

/// A formula, ready to run. Slot 0 is the output and slot k + 1 is input k.
class MapLoop {
 public:
  MapLoop(const kernel::Map& map, const Operands& operands)
      : map_(map), row_(find_kernel(operands.op, map.formula, map.compute)) {
    const Traits& traits = traits_of(map.formula, formula::All());
    arity_ = traits.arity;
    views_[0] = &operands.out();
    types_[0] = traits.is_predicate ? bool_ : map.compute;
    for (int k = 0; k < arity_; ++k) {
      views_[k + 1] = operands.has_in(k) ? &operands.in(k) : nullptr;
      types_[k + 1] = traits.takes_mask && k == 0 ? bool_ : map.compute;
    }
    if (traits.divides && !is_floating_point(map.compute) && divides_by_zero(operands.op)) {
      throw_fault({Fault::Kind::division, operands.op});
    }
  }

  void run() const {
    if (is_flat()) {
      run_flat();
    } else {
      run_tiled();
    }
  }

 private:
  [[gnu::noinline]] void run_tiled() const {
    const Tiles<max_arity + 1> tiles(views_, staged_row);
    tiles.share([&](int64_t first, int64_t last) {
      Worker worker(*this, tiles.largest_tile(), tiles.packs_rows());
      tiles.visit(first, last, [&](const Block* blocks, int64_t rows, int64_t columns) {
        worker.run_tile(blocks, rows, columns);
      });
    });
  }

  /// One thread's buffers for staging operands.
  class Worker {
   public:
    Worker(const MapLoop& loop, int64_t largest_tile, bool packs_rows)
        : loop_(loop), largest_tile_(largest_tile), packs_rows_(packs_rows) {
      for (int k = 0; k < loop.arity_; ++k) {
        if (loop.views_[k + 1] == nullptr)
          splats_[k].fill(loop.types_[k + 1], loop.map_.constants[k]);
      }
    }

    void run_tile(const Block* blocks, int64_t rows, int64_t columns) {
      Block ready[max_arity + 1];
      const bool stages_output = !is_usable(0, blocks[0], rows, columns);
      ready[0] = stages_output ? buffer(0, columns) : blocks[0];
      for (int slot = 1; slot <= loop_.arity_; ++slot) {
        if (loop_.views_[slot] != nullptr) ready[slot] = stage(slot, blocks[slot], rows, columns);
      }
      for (int64_t row = 0; row < (packs_rows_ ? 1 : rows); ++row) {
        RowInput inputs[max_arity];
        for (int k = 0; k < loop_.arity_; ++k) inputs[k] = row_input(k, ready[k + 1], row);
        loop_.run_row(start_of(ready[0], row), inputs, packs_rows_ ? rows * columns : columns);
      }
      if (stages_output) convert_block(blocks[0], ready[0], rows, columns);
    }

   private:
    static std::byte* start_of(const Block& block, int64_t row) {
      return block.data + row * block.row_stride * element_size(block.dtype);
    }

    /// Whether the kernel can use the block in place.
    bool is_usable(int slot, const Block& block, int64_t rows, int64_t columns) const {
      const bool is_constant = slot > 0 && block.column_stride == 0;
      return block.dtype == loop_.types_[slot] && (block.column_stride == 1 || is_constant) &&
             (!packs_rows_ || rows == 1 || block.row_stride == columns * block.column_stride);
    }

    Block buffer(int slot, int64_t columns) {
      const DType dtype = loop_.types_[slot];
      if (!buffers_[slot]) buffers_[slot].emplace(largest_tile_ * element_size(dtype));
      return {buffers_[slot]->data(), dtype, columns, 1};
    }

    Block stage(int slot, const Block& block, int64_t rows, int64_t columns) {
      if (is_usable(slot, block, rows, columns)) return block;
      const Block packed = buffer(slot, columns);
      // A broadcast operand gives the same block tile after tile.
      const Staged wanted{block.data, rows, columns};
      if (std::exchange(staged_[slot], wanted) != wanted) {
        convert_block(packed, block, rows, columns);
      }
      return packed;
    }

    RowInput row_input(int k, const Block& block, int64_t row) {
      if (loop_.views_[k + 1] == nullptr) return {splats_[k].bytes, 0};
      if (block.column_stride != 0) return {start_of(block, row), -1};
      splats_[k].fill_from(block.dtype, start_of(block, row));
      return {splats_[k].bytes, 0};
    }

    struct Staged {
      const std::byte* source = nullptr;
      int64_t rows = 0;
      int64_t columns = 0;
      bool operator==(const Staged&) const = default;
    };

    const MapLoop& loop_;
    int64_t largest_tile_;
    bool packs_rows_;
    Splat splats_[max_arity];
    std::optional<Scratch<std::byte>> buffers_[max_arity + 1];
    Staged staged_[max_arity + 1];
  };

  /// Whether each operand is one packed row of the right type, or one element.
  bool is_flat() const {
    for (int slot = 0; slot <= arity_; ++slot) {
      const View* view = views_[slot];
      if (view == nullptr) continue;
      if (view->dtype != types_[slot] || !view->contiguous) return false;
      if (view->numel != views_[0]->numel && view->numel != 1) return false;
    }
    return true;
  }

  void run_flat() const {
    Splat splats[max_arity];
    RowInput inputs[max_arity];
    for (int k = 0; k < arity_; ++k) {
      const View* view = views_[k + 1];
      inputs[k] = {splats[k].bytes, 0};
      if (view == nullptr) {
        splats[k].fill(types_[k + 1], map_.constants[k]);
      } else if (view->numel == 1) {
        splats[k].fill_from(view->dtype, view->data);
      } else {
        inputs[k] = {view->data, -1};
      }
    }
    const View& out = *views_[0];
    if (out.numel < 2 * parallel_grain) return run_row(out.data, inputs, out.numel);

    // Threads' ranges start on cache lines.
    constexpr int64_t unit = 64;
    const bool bypasses = bypasses_cache();
    parallel_for((out.numel + unit - 1) / unit, parallel_grain / unit,
                 [&](int64_t first, int64_t last) {
                   RowInput mine[max_arity];
                   for (int k = 0; k < arity_; ++k) mine[k] = advanced(inputs, k, first * unit);
                   run_row(out.data + first * unit * element_size(out.dtype), mine,
                           std::min(last * unit, out.numel) - first * unit, bypasses);
                 });
  }

  RowInput advanced(const RowInput* inputs, int k, int64_t count) const {
    return {inputs[k].data + (count & inputs[k].mask) * element_size(types_[k + 1]),
            inputs[k].mask};
  }

  /// Whether flat operands would push the output from the last cache before it is read again.
  bool bypasses_cache() const {
    const View& out = *views_[0];
    if (out.numel < streamed_elements || !bypassing_is_faster()) return false;
    if (reinterpret_cast<uintptr_t>(out.data) % vector_bytes != 0) return false;
    int64_t bytes = 0;
    for (int slot = 0; slot <= arity_; ++slot) {
      const View* view = views_[slot];
      if (view == nullptr) continue;
      // The output's lines are then read anyway.
      if (slot > 0 && view->data == out.data) return false;
      bytes += view->numel * element_size(view->dtype);
    }
    constexpr int64_t cache_of_eight_cores = int64_t{32} << 20;
    return bytes > cache_of_eight_cores * 5 / 4 * ceil_div(available_threads(), 8);
  }

  void run_row(std::byte* out, const RowInput* inputs, int64_t count, bool bypasses = false) const {
    const int64_t whole = count & -row_.lanes;
    const bool is_far = views_[0]->numel >= streamed_elements && count >= prefetch_distance;
    const Traffic traffic = bypasses ? Traffic::bypassing
                            : is_far ? Traffic::prefetched
                                     : Traffic::cached;
    if (whole != 0) row_.run(out, inputs, whole, traffic);
    if (whole == count) return;

    Splat padded[max_arity + 1];
    RowInput rest[max_arity];
    for (int k = 0; k < arity_; ++k) {
      rest[k] = advanced(inputs, k, whole);
      if (rest[k].mask == 0) continue;
      // Padding with a real element keeps the unused lanes off the slow path for special values.
      padded[k].fill_from(types_[k + 1], rest[k].data);
      std::memcpy(padded[k].bytes, rest[k].data, (count - whole) * element_size(types_[k + 1]));
      rest[k].data = padded[k].bytes;
    }
    row_.run(padded[max_arity].bytes, rest, row_.lanes, Traffic::cached);
    const int64_t size = element_size(types_[0]);
    std::memcpy(out + whole * size, padded[max_arity].bytes, (count - whole) * size);
  }

  /// A pass of its own, so that an in-place op fails before it has written anything.
  bool divides_by_zero(const char* op) const {
    const View* divisor = views_[2];
    if (divisor == nullptr) return map_.constants[1].to<int64_t>() == 0;
    const LoopPlan<1> plan(divisor->shape, &divisor);
    return dispatch<RealTypes>(op, divisor->dtype, [&]<class T>() {
      for (int64_t row = 0, rows = plan.count_from(1); row < rows; ++row) {
        int64_t offset[1];
        plan.locate(1, row, offset);
        for (int64_t i = 0; i < plan.sizes[0]; ++i) {
          if (divisor->as<T>()[offset[0] + i * plan.strides[0][0]] == 0) return true;
        }
      }
      return false;
    });
  }

  const kernel::Map& map_;
  RowKernel row_;
  int arity_;
  const View* views_[max_arity + 1] = {};
  DType types_[max_arity + 1] = {};
};

[[gnu::noinline]] void run_loop(const kernel::Map& map, const Operands& operands) {
  MapLoop(map, operands).run();
}

/// A short row of float32 takes less time than setting up a MapLoop would. False if this is not
/// one.
bool run_small_floats(const kernel::Map& map, const Operands& operands) {
  const View& out = operands.out();
  const Traits& traits = traits_of(map.formula, formula::All());
  if (map.compute != float32 || out.dtype != float32 || !out.contiguous ||
      out.numel >= 2 * parallel_grain || traits.is_predicate || traits.takes_mask) {
    return false;
  }
  Splat splats[max_arity];
  RowInput inputs[max_arity];
  for (int k = 0; k < traits.arity; ++k) {
    if (!operands.has_in(k)) {
      splats[k].fill(map.constants[k].to<float>());
      inputs[k] = {splats[k].bytes, 0};
      continue;
    }
    const View& in = operands.in(k);
    if (in.dtype != float32 || !in.contiguous || in.numel != out.numel) return false;
    inputs[k] = {in.data, -1};
  }
  static const RowKernel* const vector_kernels = vector_kernels_for(float32);
  const RowKernel& row = vector_kernels[map.formula];
  if (row.run == nullptr || (out.numel & (row.lanes - 1)) != 0) return false;
  row.run(out.data, inputs, out.numel, Traffic::cached);
  return true;
}

}  // namespace

void run(const kernel::Map& kernel, const Operands& operands) {
  if (!run_small_floats(kernel, operands)) run_loop(kernel, operands);
}

}  // namespace spool::detail::cpu
