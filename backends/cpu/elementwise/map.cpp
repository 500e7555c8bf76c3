// The Map kernel: brings operands of any dtype and layout to a RowOp, which knows only packed
// rows of one type.

#include <spool/backends/cpu/elementwise/row_op.h>
#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/fault.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

namespace spool::detail::cpu {
namespace {

constexpr int max_arity = kernel::Map::max_arity;
constexpr int64_t staged_row = 2048;

/// On AMD's processors a large add is then 1.5 times as fast. Others have not been measured.
bool bypassing_is_faster() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

template <class T>
bool has_zero(const T* row, int64_t stride, int64_t count) {
  int found = 0;
  if (stride == 1) {
#pragma omp simd reduction(| : found)
    for (int64_t i = 0; i < count; ++i) found |= static_cast<int>(row[i] == 0);
  } else {
    for (int64_t i = 0; i < count; ++i) found |= static_cast<int>(row[i * stride] == 0);
  }
  return found != 0;
}

/// Calls `body(offsets, count)` for each row, or part of one, among the elements [first, last).
template <int N, class Body>
void for_each_row(const LoopPlan<N>& plan, int64_t first, int64_t last, const Body& body) {
  const int64_t length = plan.sizes[0];
  const int64_t height = plan.ndim > 1 ? plan.sizes[1] : 1;
  while (first < last) {
    int64_t offsets[N];
    plan.locate(0, first, offsets);
    int64_t column = first % length;
    for (int64_t row = first / length % height;;) {
      const int64_t count = std::min(length - column, last - first);
      body(offsets, count);
      first += count;
      if (first == last || ++row == height) break;
      for (int k = 0; k < N; ++k) offsets[k] += plan.strides[1][k] - column * plan.strides[0][k];
      column = 0;
    }
  }
}

/// Slot 0 is the output and slot k + 1 is input k.
class MapLoop {
 public:
  MapLoop(const kernel::Map& map, const Operands& operands)
      : op_(map, operands), arity_(op_.arity()) {
    views_[0] = &operands.out();
    for (int k = 0; k < arity_; ++k) {
      if (!op_.is_constant(k)) views_[k + 1] = &operands.in(k);
    }
    traffic_ = choose_traffic();
    if (formula::traits_of(map.formula).divides && !is_floating_point(map.compute) &&
        divides_by_zero(operands.op)) {
      throw_fault({Fault::Kind::division, operands.op});
    }
  }

  void run() const {
    if (is_flat()) {
      run_flat();
    } else if (!run_strided()) {
      run_tiled();
    }
  }

 private:
  using Plan = LoopPlan<max_arity + 1>;

  /// Threads' ranges start on cache lines.
  static constexpr int64_t thread_unit = 64;

  /// Runs long rows in place, wherever they lie. False if some operand needs staging.
  [[gnu::noinline]] bool run_strided() const {
    const View& out = *views_[0];
    const Plan plan(out.shape, views_);
    constexpr int64_t fewest_vectors = 8;
    if (plan.ndim > 1 && plan.sizes[0] < std::max<int64_t>(fewest_vectors * op_.lanes(), 64)) {
      return false;
    }
    int64_t sizes[max_arity + 1] = {};
    for (int slot = 0; slot <= arity_; ++slot) {
      if (views_[slot] == nullptr) continue;
      const int64_t stride = plan.strides[0][slot];
      if (!op_.takes(slot, views_[slot]->dtype) || (stride != 1 && (stride != 0 || slot == 0))) {
        return false;
      }
      sizes[slot] = element_size(op_.type(slot));
    }
    share_elements([&](int64_t first, int64_t last) {
      Splat splats[max_arity];
      RowInput inputs[max_arity];
      for (int k = 0; k < arity_; ++k) {
        if (views_[k + 1] == nullptr) inputs[k] = op_.constant(k, splats[k]);
      }
      for_each_row(plan, first, last, [&](const int64_t* offsets, int64_t count) {
        for (int k = 0; k < arity_; ++k) {
          if (views_[k + 1] == nullptr) continue;
          const std::byte* start = views_[k + 1]->data + offsets[k + 1] * sizes[k + 1];
          inputs[k] =
              plan.strides[0][k + 1] == 0 ? op_.repeated(k, start, splats[k]) : RowInput{start, -1};
        }
        run_row(out.data + offsets[0] * sizes[0], inputs, count);
      });
    });
    return true;
  }

  /// Calls `work(first, last)` on each thread's share of the output's elements.
  template <class Work>
  void share_elements(const Work& work) const {
    const int64_t count = views_[0]->numel;
    // An element costs less the more of them a vector holds.
    const int64_t grain = parallel_grain * std::max<int64_t>(op_.lanes() / 16, 1);
    parallel_for(ceil_div(count, thread_unit), grain / thread_unit,
                 [&](int64_t first, int64_t last) {
                   work(first * thread_unit, std::min(last * thread_unit, count));
                 });
  }

  /// A strip that reads whole cache lines of a transposed operand, and long rows of the others.
  TileShape transposed_tile() const {
    return {std::max<int64_t>(cache_line / element_size(op_.type(arity_)), 16), 1024};
  }

  [[gnu::noinline]] void run_tiled() const {
    const Tiles<max_arity + 1> tiles(views_, staged_row, transposed_tile());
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
        if (loop.views_[k + 1] == nullptr) loop.op_.constant(k, splats_[k]);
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
      return loop_.op_.takes(slot, block.dtype) && (block.column_stride == 1 || is_constant) &&
             (!packs_rows_ || rows == 1 || block.row_stride == columns * block.column_stride);
    }

    Block buffer(int slot, int64_t columns) {
      const DType dtype = loop_.op_.type(slot);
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
      return loop_.op_.repeated(k, start_of(block, row), splats_[k]);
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

  /// Whether each operand is one packed row of the right type, or a constant.
  bool is_flat() const {
    for (int slot = 0; slot <= arity_; ++slot) {
      const View* view = views_[slot];
      if (view == nullptr) continue;
      if (!op_.takes(slot, view->dtype) || !view->contiguous) return false;
      if (view->numel != views_[0]->numel) return false;
    }
    return true;
  }

  void run_flat() const {
    Splat splats[max_arity];
    RowInput inputs[max_arity];
    for (int k = 0; k < arity_; ++k) {
      const View* view = views_[k + 1];
      inputs[k] = view == nullptr ? op_.constant(k, splats[k]) : RowInput{view->data, -1};
    }
    const View& out = *views_[0];
    if (out.numel < 2 * parallel_grain) return run_row(out.data, inputs, out.numel);

    share_elements([&](int64_t first, int64_t last) {
      RowInput mine[max_arity];
      for (int k = 0; k < arity_; ++k) mine[k] = op_.advanced(inputs, k, first);
      run_row(out.data + first * element_size(out.dtype), mine, last - first);
    });
  }

  /// The memory that the operands cover, with an in-place operand counted once.
  int64_t footprint() const {
    int64_t bytes = 0;
    for (int slot = 0; slot <= arity_; ++slot) {
      const View* view = views_[slot];
      if (view == nullptr || (slot > 0 && view->data == views_[0]->data)) continue;
      int64_t size = element_size(view->dtype);
      for (int64_t axis = 0; axis < view->ndim(); ++axis) {
        if (view->strides[axis] != 0) size *= view->shape[axis];
      }
      bytes += size;
    }
    return bytes;
  }

  /// Once flat operands would push the output from the last cache before it is read again, its
  /// stores had better bypass that.
  Traffic choose_traffic() const {
    const View& out = *views_[0];
    if (out.numel < streamed_elements) return Traffic::cached;
    constexpr int64_t cache_of_eight_cores = int64_t{32} << 20;
    const int64_t bytes = footprint();
    if (bytes <= prefetched_bytes) return Traffic::cached;
    // In place, the output's lines are read anyway.
    const bool is_in_place = std::any_of(views_ + 1, views_ + 1 + arity_, [&](const View* view) {
      return view != nullptr && view->data == out.data;
    });
    const bool bypasses = bytes > cache_of_eight_cores * 5 / 4 * ceil_div(available_threads(), 8) &&
                          bypassing_is_faster() && is_flat() && !is_in_place &&
                          reinterpret_cast<uintptr_t>(out.data) % vector_bytes == 0;
    return bypasses ? Traffic::bypassing : Traffic::prefetched;
  }

  void run_row(std::byte* out, const RowInput* inputs, int64_t count) const {
    op_.run(out, inputs, count, count >= prefetch_distance ? traffic_ : Traffic::cached);
  }

  /// A pass of its own, so that an in-place op fails before it has written anything.
  bool divides_by_zero(const char* op) const {
    const View* divisor = views_[2];
    if (divisor == nullptr) return op_.value(1).to<int64_t>() == 0;
    const LoopPlan<1> plan(divisor->shape, &divisor);
    std::atomic<bool> found = false;
    dispatch<UnionOf<IntegerTypes, TypeSet<bool>>>(op, divisor->dtype, [&]<class T>() {
      parallel_for(divisor->numel, 4 * parallel_grain, [&](int64_t first, int64_t last) {
        for_each_row(plan, first, last, [&](const int64_t* offset, int64_t count) {
          if (has_zero(divisor->as<T>() + *offset, plan.strides[0][0], count)) found = true;
        });
      });
    });
    return found;
  }

  RowOp op_;
  int arity_;
  Traffic traffic_;
  /// Null for an input that is a constant.
  const View* views_[max_arity + 1] = {};
};

[[gnu::noinline]] void run_loop(const kernel::Map& map, const Operands& operands) {
  MapLoop(map, operands).run();
}

/// A short row of float32 takes less time than setting up a MapLoop would. False if this is not
/// one.
[[gnu::always_inline]] inline bool run_small_floats(const kernel::Map& map,
                                                    const Operands& operands) {
  const View& out = operands.out();
  const formula::Traits& traits = formula::traits_of(map.formula);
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
  static const RowKernel* const vector_kernels = float_kernels(float32);
  if (vector_kernels == nullptr) return false;
  const RowKernel& row = vector_kernels[map.formula];
  if ((out.numel & (row.lanes - 1)) != 0) return false;
  row.run(out.data, inputs, out.numel, Traffic::cached);
  return true;
}

}  // namespace

void run(const kernel::Map& kernel, const Operands& operands) {
  if (!run_small_floats(kernel, operands)) run_loop(kernel, operands);
}

}  // namespace spool::detail::cpu
