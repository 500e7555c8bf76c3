// The ComplexMap kernel: brings operands of any dtype and layout to a ComplexRow.

#include <spool/backends/cpu/complex/rows.h>
#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/kernels/complex.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace spool::detail::cpu {
namespace {

constexpr int max_arity = kernel::Map::max_arity;
/// Tiles packs short rows into as many elements as this.
constexpr int64_t tile_elements = 1024;
constexpr int64_t widest = sizeof(Complex<double>);

/// The real or the imaginary parts of a complex block.
Block part_of(const Block& block, int part) {
  const DType dtype = real_dtype(block.dtype);
  return {block.data + part * element_size(dtype), dtype, 2 * block.row_stride,
          2 * block.column_stride};
}

/// One thread's buffers for staging operands. Slot 0 is the output and slot k + 1 is input k.
class Worker {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the buffers are written before use.
  Worker(const kernel::ComplexMap& map, const View* const* views, int arity, int64_t largest_tile)
      : row_(complex_row(map.formula, map.compute)), views_(views), arity_(arity) {
    for (int slot = 0; slot <= arity; ++slot) {
      const bool is_real = views[slot] != nullptr ? !is_complex(views[slot]->dtype)
                                                  : !map.constants[slot - 1].is_complex();
      types_[slot] = is_real ? real_dtype(map.compute) : map.compute;
      if (views[slot] != nullptr) continue;
      dispatch<BlasTypes>("elementwise op", types_[slot], [&]<class T>() {
        T value = map.constants[slot - 1].to<T>();
        convert_block(buffer(slot, largest_tile),
                      {reinterpret_cast<std::byte*>(&value), types_[slot], 0, 0}, 1, largest_tile);
      });
    }
  }

  /// Runs the tile as one row, staging each operand that is not one already.
  void run_tile(const Block* blocks, int64_t rows, int64_t columns) {
    ComplexRowInput inputs[max_arity];
    for (int slot = 1; slot <= arity_; ++slot) {
      inputs[slot - 1] = {stage(slot, blocks[slot], rows, columns), !is_complex(types_[slot])};
    }
    const bool is_direct = is_one_row(0, blocks[0], rows, columns);
    run_row(is_direct ? blocks[0].data : buffers_[0], inputs, rows * columns);
    if (!is_direct) convert_block(blocks[0], buffer(0, columns), rows, columns);
  }

 private:
  Block buffer(int slot, int64_t columns) { return {buffers_[slot], types_[slot], columns, 1}; }

  bool is_one_row(int slot, const Block& block, int64_t rows, int64_t columns) const {
    return block.dtype == types_[slot] && (columns == 1 || block.column_stride == 1) &&
           (rows == 1 || block.row_stride == columns);
  }

  const std::byte* stage(int slot, const Block& block, int64_t rows, int64_t columns) {
    if (views_[slot] == nullptr) return buffers_[slot];
    if (is_one_row(slot, block, rows, columns)) return block.data;
    // A broadcast operand gives the same block tile after tile.
    const Staged wanted{block.data, rows, columns};
    if (std::exchange(staged_[slot], wanted) == wanted) return buffers_[slot];
    const Block packed = buffer(slot, columns);
    if (block.dtype == packed.dtype || !is_complex(block.dtype)) {
      convert_block(packed, block, rows, columns);
    } else {
      for (const int part : {0, 1})
        convert_block(part_of(packed, part), part_of(block, part), rows, columns);
    }
    return packed.data;
  }

  /// The last elements are padded to a whole unit, so they cannot disagree with the rest.
  void run_row(std::byte* out, ComplexRowInput* inputs, int64_t count) const {
    const int64_t rest = count % complex_row_unit;
    const int64_t whole = count - rest;
    row_(out, inputs, whole);
    if (rest == 0) return;
    alignas(64) std::byte padded[max_arity + 1][complex_row_unit * widest];
    for (int slot = 1; slot <= arity_; ++slot) {
      const int64_t size = element_size(types_[slot]);
      const std::byte* tail = inputs[slot - 1].data + whole * size;
      // Repeating real elements keeps the unused lanes off the slow path for special values.
      for (int64_t done = 0; done < complex_row_unit; done += rest) {
        std::memcpy(padded[slot] + done * size, tail,
                    std::min(rest, complex_row_unit - done) * size);
      }
      inputs[slot - 1].data = padded[slot];
    }
    row_(padded[0], inputs, complex_row_unit);
    const int64_t size = element_size(types_[0]);
    std::memcpy(out + whole * size, padded[0], rest * size);
  }

  struct Staged {
    const std::byte* source = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
    bool operator==(const Staged&) const = default;
  };

  alignas(64) std::byte buffers_[max_arity + 1][tile_elements * widest];
  ComplexRow row_;
  const View* const* views_;
  int arity_;
  DType types_[max_arity + 1] = {};
  Staged staged_[max_arity + 1];
};

}  // namespace

void run(const kernel::ComplexMap& kernel, const Operands& operands) {
  const auto arity = static_cast<int>(operands.input_count);
  const View* views[max_arity + 1] = {&operands.out()};
  std::copy_n(operands.inputs, arity, views + 1);
  const Tiles<max_arity + 1> tiles(views, tile_elements, {16, tile_elements / 16});
  tiles.share([&](int64_t first, int64_t last) {
    Worker worker(kernel, views, arity, tiles.largest_tile());
    tiles.visit(first, last, [&](const Block* blocks, int64_t rows, int64_t columns) {
      worker.run_tile(blocks, rows, columns);
    });
  });
}

}  // namespace spool::detail::cpu
