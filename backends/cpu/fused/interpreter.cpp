#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/cpu/fused/program.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace spool::detail::cpu {
namespace {

bool is_packed(const Block& block, int64_t rows, int64_t columns) {
  return block.column_stride == 1 && (rows == 1 || block.row_stride == columns);
}

bool is_one_element(const Block& block, int64_t rows) {
  return block.column_stride == 0 && (rows == 1 || block.row_stride == 0);
}

/// Tiles read whole cache lines of a transposed operand, so they are shared out as they are.
void run_transposed(const Program& program) {
  const int64_t width = program.loop.sizes[0];
  const int64_t height = program.loop.sizes[1];
  const int64_t columns = program.tile_width;
  const int64_t rows = program.tile_size / columns;
  const int64_t across = ceil_div(width, columns);
  const int64_t down = ceil_div(height, rows);
  const int64_t tiles = across * down * program.loop.count_from(2);
  parallel_for(tiles, grain_for(program.views[0]->numel / tiles), [&](int64_t first, int64_t last) {
    Interpreter interpreter(program);
    for (int64_t tile = first; tile < last; ++tile) {
      const int64_t row = tile / across % down * rows;
      const int64_t column = tile % across * columns;
      interpreter.run_tile(tile / across / down, row, column, std::min(rows, height - row),
                           std::min(columns, width - column));
    }
  });
}

}  // namespace

Interpreter::Interpreter(const Program& program) : program_(program) {
  for (size_t slot = program.operand_count; slot < program.slots.size(); ++slot) {
    tiles_[slot] = {buffers_ + program.slots[slot].buffer, -1};
  }
}

void Interpreter::run_range(int64_t first, int64_t last) {
  const int64_t width = program_.loop.sizes[0];
  const int64_t height = program_.loop.sizes[1];
  const bool packs = program_.packs_rows && program_.tile_width == width;
  int64_t most_rows = packs ? program_.tile_size / width : 1;
  // Then a tile is a whole number of vectors.
  if (most_rows > Program::tile_unit) most_rows -= most_rows % Program::tile_unit;
  int64_t column = first % width;
  int64_t row = first / width % height;
  int64_t sheet = first / width / height;
  while (first < last) {
    const int64_t columns = std::min({program_.tile_width, width - column, last - first});
    int64_t rows = columns == width ? std::min(most_rows, height - row) : 1;
    if (rows * columns > last - first) rows = (last - first) / columns;
    run_tile(sheet, row, column, rows, columns);
    first += rows * columns;
    if ((column += columns) < width) continue;
    column = 0;
    if ((row += rows) < height) continue;
    row = 0;
    ++sheet;
  }
}

void Interpreter::run_range_into(std::byte* target, int64_t first, int64_t last) {
  redirected_ = target;
  redirected_from_ = first;
  run_range(first, last);
}

void Interpreter::run_tile(int64_t sheet, int64_t row, int64_t column, int64_t rows,
                           int64_t columns) {
  const auto& loop = program_.loop;
  if (std::exchange(sheet_, sheet) != sheet) loop.locate(2, sheet, sheet_offsets_);
  Block outputs[Program::max_operands];
  for (int k = 0; k < program_.operand_count; ++k) {
    const Program::Slot& slot = program_.slots[k];
    const int64_t offset =
        sheet_offsets_[k] + row * loop.strides[1][k] + column * loop.strides[0][k];
    std::byte* data = k == 0 && redirected_ != nullptr
                          ? redirected_ + (offset - redirected_from_) * element_size(slot.dtype)
                          : program_.views[k]->data + offset * element_size(slot.dtype);
    const Block block = {data, slot.dtype, loop.strides[1][k], loop.strides[0][k]};
    const bool is_output = k < program_.output_count;
    if (is_output) outputs[k] = block;
    if (is_packed(block, rows, columns) && !slot.is_written_last) {
      tiles_[k] = {data, -1};
    } else if (!is_output && is_one_element(block, rows)) {
      tiles_[k] = {data, 0};
    } else {
      tiles_[k] = {buffers_ + slot.buffer, -1};
      // A broadcast input gives the same block tile after tile.
      const Staged wanted{data, rows, columns};
      if (!is_output && std::exchange(staged_[k], wanted) != wanted) {
        convert_block({buffers_ + slot.buffer, slot.dtype, columns, 1}, block, rows, columns);
      }
    }
  }

  const int64_t count = rows * columns;
  const Program::Instruction* const end = std::to_address(program_.instructions.end());
  for (const Program::Instruction* next = program_.instructions.data(); next != end;) {
    if (next->chain_length == 0) {
      execute(*next++, 0, count);
      continue;
    }
    const int64_t done = count >= next->chain.block ? execute_chain(next, count) : 0;
    for (int i = 0; done < count && i < next->chain_length; ++i)
      execute(next[i], done, count - done);
    next += next->chain_length;
  }

  for (int k = 0; k < program_.output_count; ++k) {
    if (tiles_[k].data == outputs[k].data) continue;
    const Block packed = {buffers_ + program_.slots[k].buffer, outputs[k].dtype, columns, 1};
    convert_block(outputs[k], packed, rows, columns);
  }
}

[[gnu::always_inline]] inline RowInput Interpreter::input(const Program::Instruction& instruction,
                                                          int k, int64_t first,
                                                          Splat& splat) const {
  const int slot = instruction.sources[k];
  if (slot < 0) return {instruction.constants[k].bytes, 0};
  const RowInput& tile = tiles_[slot];
  if (tile.mask == 0) return instruction.op->repeated(k, tile.data, splat);
  return first == 0 ? tile
                    : RowInput{tile.data + first * element_size(program_.slots[slot].dtype), -1};
}

inline void Interpreter::execute(const Program::Instruction& instruction, int64_t first,
                                 int64_t count) {
  const DType dtype = program_.slots[instruction.target].dtype;
  auto* target =
      const_cast<std::byte*>(tiles_[instruction.target].data) + first * element_size(dtype);
  if (!instruction.op) {
    const int slot = instruction.sources[0];
    if (tiles_[slot].mask != 0) return instruction.convert(target, tiles_[slot].data, count);
    return convert(dtype, target, 1, program_.slots[slot].dtype, tiles_[slot].data, 0, count);
  }
  const RowOp& op = *instruction.op;
  Splat splats[Program::max_arity];
  RowInput inputs[Program::max_arity];
  for (int k = 0; k < op.arity(); ++k) inputs[k] = input(instruction, k, first, splats[k]);
  op.run(target, inputs, count, instruction.touches_operands ? program_.traffic : Traffic::cached);
}

inline int64_t Interpreter::execute_chain(const Program::Instruction* chain, int64_t count) {
  const int length = chain->chain_length;
  Splat splats[Program::max_chain_length + 1];
  Link links[Program::max_chain_length];
  for (int i = 0; i < length; ++i) {
    links[i] = chain[i].link;
    if (chain[i].op->arity() == 1 || links[i].side == Link::Side::both) continue;
    links[i].other = input(chain[i], links[i].side == Link::Side::left ? 1 : 0, 0, splats[i]);
  }
  const std::byte* streams[Program::max_operands];
  size_t stream_count = 0;
  for (uint32_t rest = chain->streams; rest != 0; rest &= rest - 1) {
    const RowInput& tile = tiles_[std::countr_zero(rest)];
    if (tile.mask != 0) streams[stream_count++] = tile.data;
  }
  return chain->chain.run(const_cast<std::byte*>(tiles_[chain[length - 1].target].data),
                          input(*chain, 0, 0, splats[length]), {links, static_cast<size_t>(length)},
                          count, {streams, stream_count});
}

void run(const kernel::Fused& kernel, const Operands& operands) {
  const Program program(kernel, operands);
  if (program.transposes()) return run_transposed(program);
  // Threads' ranges start on cache lines.
  constexpr int64_t unit = Program::tile_unit;
  const int64_t count = operands.out().numel;
  parallel_for(ceil_div(count, unit), parallel_grain / unit, [&](int64_t first, int64_t last) {
    Interpreter(program).run_range(first * unit, std::min(last * unit, count));
  });
}

}  // namespace spool::detail::cpu
