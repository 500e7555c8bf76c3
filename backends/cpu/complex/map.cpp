// The ComplexMap kernel: brings operands of any dtype and layout to a ComplexRow.

#include <spool/backends/cpu/complex/rows.h>
#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/kernels/complex.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

namespace spool::detail::cpu {
namespace {

constexpr int max_arity = kernel::Map::max_arity;
using Tiling = Tiles<max_arity + 1>;
/// Tiles also packs short rows into as many elements as this.
constexpr int64_t longest_row = 1024;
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
  Worker(const kernel::ComplexMap& map, const View* const* views, int arity, const Tiling& tiles)
      : row_(complex_row(map.formula, map.compute)), views_(views), arity_(arity), tiles_(tiles) {
    for (int slot = 0; slot <= arity; ++slot) {
      const bool is_real = views[slot] != nullptr ? !is_complex(views[slot]->dtype)
                                                  : !map.constants[slot - 1].is_complex();
      types_[slot] = is_real ? real_dtype(map.compute) : map.compute;
      if (views[slot] != nullptr) continue;
      dispatch<BlasTypes>("elementwise op", types_[slot], [&]<class T>() {
        T value = map.constants[slot - 1].to<T>();
        const Block repeated = {reinterpret_cast<std::byte*>(&value), types_[slot], 0, 0};
        convert_block(buffer(slot, 0), repeated, 1, std::min(tiles.largest_tile(), longest_row));
      });
    }
  }

  void run_tile(const Block* blocks, int64_t rows, int64_t columns) {
    Block ready[max_arity + 1];
    const bool stages_output = !is_usable(0, blocks[0], rows, columns);
    ready[0] = stages_output ? buffer(0, columns) : blocks[0];
    for (int slot = 1; slot <= arity_; ++slot) {
      ready[slot] =
          views_[slot] != nullptr ? stage(slot, blocks[slot], rows, columns) : buffer(slot, 0);
    }
    const int64_t lines = tiles_.packs_rows() ? 1 : rows;
    for (int64_t line = 0; line < lines; ++line) {
      const auto start_of = [&](int slot) {
        return ready[slot].data + line * ready[slot].row_stride * element_size(types_[slot]);
      };
      ComplexRowInput inputs[max_arity];
      for (int k = 0; k < arity_; ++k) inputs[k] = {start_of(k + 1), !is_complex(types_[k + 1])};
      run_row(start_of(0), inputs, lines == 1 ? rows * columns : columns);
    }
    if (stages_output) convert_block(blocks[0], ready[0], rows, columns);
  }

 private:
  Block buffer(int slot, int64_t row_stride) {
    if (!buffers_[slot]) buffers_[slot].emplace(tiles_.largest_tile() * element_size(types_[slot]));
    return {buffers_[slot]->data(), types_[slot], row_stride, 1};
  }

  bool is_usable(int slot, const Block& block, int64_t rows, int64_t columns) const {
    return block.dtype == types_[slot] && (columns == 1 || block.column_stride == 1) &&
           (!tiles_.packs_rows() || rows == 1 || block.row_stride == columns);
  }

  Block stage(int slot, const Block& block, int64_t rows, int64_t columns) {
    if (is_usable(slot, block, rows, columns)) return block;
    const Block packed = buffer(slot, columns);
    // A broadcast operand gives the same block tile after tile.
    const Staged wanted{block.data, rows, columns};
    if (std::exchange(staged_[slot], wanted) == wanted) return packed;
    if (block.dtype == packed.dtype || !is_complex(block.dtype)) {
      convert_block(packed, block, rows, columns);
    } else {
      for (const int part : {0, 1})
        convert_block(part_of(packed, part), part_of(block, part), rows, columns);
    }
    return packed;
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

  ComplexRow row_;
  const View* const* views_;
  int arity_;
  const Tiling& tiles_;
  std::optional<Scratch<std::byte>> buffers_[max_arity + 1];
  DType types_[max_arity + 1] = {};
  Staged staged_[max_arity + 1];
};

}  // namespace

void run(const kernel::ComplexMap& kernel, const Operands& operands) {
  const auto arity = static_cast<int>(operands.input_count);
  const View* views[max_arity + 1] = {&operands.out()};
  std::copy_n(operands.inputs, arity, views + 1);
  const Tiling tiles(views, longest_row, {16, longest_row / 2});
  tiles.share([&](int64_t first, int64_t last) {
    Worker worker(kernel, views, arity, tiles);
    tiles.visit(first, last, [&](const Block* blocks, int64_t rows, int64_t columns) {
      worker.run_tile(blocks, rows, columns);
    });
  });
}

}  // namespace spool::detail::cpu
