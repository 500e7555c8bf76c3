#pragma once

// A fused pass as the CPU runs it: row kernels and conversions over tiles that stay in the
// cache.

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/elementwise/row_op.h>
#include <spool/backends/cpu/fused/chain.h>
#include <spool/backends/kernels/fused.h>
#include <spool/backends/math/loop_plan.h>

#include <optional>
#include <vector>

namespace spool::detail::cpu {

/// Each slot holds one tile of values. The first are the operands', outputs before inputs, and the
/// rest are registers.
struct Program {
  static constexpr int max_operands = kernel::Fused::max_operands + 1;
  static constexpr int max_arity = RowOp::max_arity;
  static constexpr int max_chain_length = 16;
  /// So many elements are a whole number of any kernel's steps.
  static constexpr int64_t tile_unit = 128;
  /// The room for one thread's tiles.
  static constexpr int64_t buffer_bytes = int64_t{64} << 10;

  struct Instruction {
    /// Without one, it converts its source.
    std::optional<RowOp> op;
    Converter convert = nullptr;
    int target = 0;
    /// Slots, or -1 for a constant.
    int sources[max_arity] = {-1, -1, -1, -1};
    bool touches_operands = false;
    /// How it would be a link of a chain, if its `operation` is not -1.
    Link link = {-1, Link::Side::left, {}};
    /// If it starts a chain, the number of links, and their kernel.
    int chain_length = 0;
    ChainKernel chain;
    /// A bit for each operand that the chain prefetches.
    uint32_t streams = 0;
    Splat constants[max_arity];
  };

  struct Slot {
    DType dtype;
    /// Where its tile lies among a thread's buffers, or -1 if it is always used in place.
    int64_t buffer = -1;
    /// An output that is written only after the tile's last instruction.
    bool is_written_last = false;
  };

  /// If no step names an output, the only one is the last step's.
  Program(const kernel::Fused& kernel, const Operands& operands);

  /// Whether an operand as large as the first output is packed along another axis.
  bool transposes() const { return transposed_axis != 0; }

  int output_count;
  int operand_count;
  const View* views[max_operands] = {};
  /// It has two axes or more.
  LoopPlan<max_operands> loop;
  int transposed_axis = 0;
  std::vector<Instruction> instructions;
  std::vector<Slot> slots;
  /// The most elements in a tile, and the most columns.
  int64_t tile_size = 0;
  int64_t tile_width = 0;
  /// Whether a tile may have several rows.
  bool packs_rows = false;
  Traffic traffic = Traffic::cached;
};

/// Runs a Program on one thread.
class Interpreter {
 public:
  explicit Interpreter(const Program& program);

  /// Computes the positions from `first` up to `last`, in the order of the program's loop.
  void run_range(int64_t first, int64_t last);
  /// The same for a program with one output, whose values go to `target` and not to its view.
  void run_range_into(std::byte* target, int64_t first, int64_t last);
  /// Computes one tile of one sheet, which is a position on the loop's axes after the first two.
  void run_tile(int64_t sheet, int64_t row, int64_t column, int64_t rows, int64_t columns);

 private:
  /// What a slot's buffer was last filled from.
  struct Staged {
    const std::byte* source = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
    bool operator==(const Staged&) const = default;
  };

  static constexpr int max_slots = Program::max_operands + 2 * kernel::Fused::max_steps;

  /// Input k of an instruction, from element `first` of the tile on.
  RowInput input(const Program::Instruction& instruction, int k, int64_t first, Splat& splat) const;
  void execute(const Program::Instruction& instruction, int64_t first, int64_t count);
  /// Returns how many elements it has computed.
  int64_t execute_chain(const Program::Instruction* chain, int64_t count);

  const Program& program_;
  int64_t sheet_ = -1;
  int64_t sheet_offsets_[Program::max_operands];
  /// For `run_range_into`: where the first output's element at `redirected_from_` goes.
  std::byte* redirected_ = nullptr;
  int64_t redirected_from_ = 0;
  /// Each slot's tile. A mask of 0 means that its one element stands for all.
  RowInput tiles_[max_slots];
  Staged staged_[Program::max_operands];
  alignas(vector_bytes) std::byte buffers_[Program::buffer_bytes];
};

}  // namespace spool::detail::cpu
