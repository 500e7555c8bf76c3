// Turns the steps of a fused pass into instructions, and gives their values registers.

#include <spool/backends/cpu/fused/program.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <cstdlib>
#include <span>

namespace spool::detail::cpu {
namespace {

using kernel::FusedStep;
using Instruction = Program::Instruction;
using Kind = FusedStep::Source::Kind;

const View* const* gather_views(const Operands& operands, const View** views) {
  std::copy_n(operands.inputs, operands.input_count,
              std::copy_n(operands.outputs, operands.output_count, views));
  return views;
}

/// Adds the instructions, with a new slot for each value.
class Lowering {
 public:
  Lowering(Program& program, const Operands& operands) : program_(program), operands_(operands) {
    program.slots.reserve(2 * program.operand_count + kernel::Fused::max_steps);
    for (int k = 0; k < program.operand_count; ++k) add_slot(program.views[k]->dtype);
  }

  void add(const FusedStep& step, int output) {
    const int result = output >= 0 ? output : add_slot(step.dtype);
    results_[step_count_++] = result;
    if (step.map.formula == FusedStep::cast)
      return add_conversion(result, slot_of(step.sources[0]));

    // The kernel is chosen as for the op alone, from stand-ins for the values that are not stored.
    View stand_ins[Program::max_arity + 1];
    const View* views[Program::max_arity + 1] = {stand_ins};
    stand_ins[0].dtype = step.dtype;
    for (int k = 0; k < Program::max_arity; ++k) {
      const FusedStep::Source& source = step.sources[k];
      if (source.kind == Kind::input) views[k + 1] = &operands_.in(source.index);
      if (source.kind != Kind::step) continue;
      stand_ins[k + 1].dtype = dtype_at(slot_of(source));
      views[k + 1] = &stand_ins[k + 1];
    }
    Instruction instruction;
    const RowOp& op =
        instruction.op.emplace(step.map, Operands{"", views, 1, views + 1, Program::max_arity});
    for (int k = 0; k < op.arity(); ++k) {
      if (op.is_constant(k)) {
        op.constant(k, instruction.constants[k]);
        continue;
      }
      const int source = slot_of(step.sources[k]);
      const bool fits = op.takes(k + 1, dtype_at(source));
      instruction.sources[k] = fits ? source : add_slot(op.type(k + 1));
      if (!fits) add_conversion(instruction.sources[k], source);
    }
    instruction.target = op.type(0) == step.dtype ? result : add_slot(op.type(0));
    instruction.link.operation = chained_operation(step.map.formula);
    program_.instructions.push_back(instruction);
    if (instruction.target != result) add_conversion(result, instruction.target);
  }

 private:
  DType dtype_at(int slot) const { return program_.slots[slot].dtype; }

  int slot_of(const FusedStep::Source& source) const {
    return source.kind == Kind::input ? program_.output_count + source.index
                                      : results_[source.index];
  }

  int add_slot(DType dtype) {
    program_.slots.push_back({dtype});
    return static_cast<int>(program_.slots.size()) - 1;
  }

  void add_conversion(int target, int source) {
    Instruction& instruction = program_.instructions.emplace_back();
    instruction.convert = converter(dtype_at(target), dtype_at(source));
    instruction.target = target;
    instruction.sources[0] = source;
  }

  Program& program_;
  const Operands& operands_;
  int results_[kernel::Fused::max_steps] = {};
  int step_count_ = 0;
};

/// For each slot, the last instruction that reads it, or -1.
std::vector<int> find_last_reads(const Program& program) {
  std::vector<int> last(program.slots.size(), -1);
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    for (const int source : program.instructions[i].sources) {
      if (source >= 0) last[source] = i;
    }
  }
  return last;
}

/// Joins each run of instructions whose results only the next one reads.
void find_chains(Program& program, const std::vector<int>& last_reads) {
  auto& instructions = program.instructions;
  for (int first = 0, end = 1; first < std::ssize(instructions); first = end++) {
    if (instructions[first].link.operation < 0) continue;
    const ChainKernel kernel = chain_kernel(instructions[first].op->type(0));
    for (; kernel.run != nullptr && end < std::ssize(instructions); ++end) {
      Instruction& next = instructions[end];
      const int value = instructions[end - 1].target;
      if (next.link.operation < 0 || value < program.operand_count || last_reads[value] != end ||
          end - first == Program::max_chain_length) {
        break;
      }
      next.link.side = next.sources[0] != value   ? Link::Side::right
                       : next.sources[1] == value ? Link::Side::both
                                                  : Link::Side::left;
    }
    if (kernel.run == nullptr || end - first < 2) continue;
    instructions[first].chain_length = end - first;
    instructions[first].chain = kernel;
  }
}

/// An output that replaces an input must wait for that input's last read.
void delay_overwrites(Program& program, const std::vector<int>& last_reads) {
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    const int output = program.instructions[i].target;
    if (output >= program.output_count) continue;
    for (int input = program.output_count; input < program.operand_count; ++input) {
      if (program.views[input]->data == program.views[output]->data && last_reads[input] > i) {
        program.slots[output].is_written_last = true;
      }
    }
  }
}

/// Makes values that are not needed at the same time share a slot.
void allocate_registers(Program& program, const std::vector<int>& last_reads) {
  const std::vector<Program::Slot> values = program.slots;
  program.slots.resize(program.operand_count);
  std::vector<int> slot_of(values.size());
  std::vector<int> free;
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    Instruction& instruction = program.instructions[i];
    const auto is_register = [&](int slot) { return slot >= program.operand_count; };
    const auto release = [&](int slot) {
      if (std::ranges::find(free, slot) == free.end()) free.push_back(slot);
    };
    instruction.touches_operands = !is_register(instruction.target);
    for (int& source : instruction.sources) {
      if (!is_register(source)) {
        instruction.touches_operands |= source >= 0;
        continue;
      }
      if (last_reads[source] == i) release(slot_of[source]);
      source = slot_of[source];
    }
    const int value = instruction.target;
    if (!is_register(value)) continue;
    // A register keeps its dtype, so only a kernel that allows it works in place.
    const auto found = std::find_if(free.rbegin(), free.rend(), [&](int slot) {
      return program.slots[slot].dtype == values[value].dtype;
    });
    if (found != free.rend()) {
      instruction.target = *found;
      free.erase(std::next(found).base());
    } else {
      instruction.target = static_cast<int>(program.slots.size());
      program.slots.push_back(values[value]);
    }
    slot_of[value] = instruction.target;
    if (last_reads[value] < 0) release(instruction.target);
  }
}

/// The bytes of operand k that the loop touches.
int64_t footprint_of(const Program& program, int k) {
  int64_t bytes = element_size(program.views[k]->dtype);
  for (int axis = 0; axis < program.loop.ndim; ++axis) {
    if (program.loop.strides[axis][k] != 0) bytes *= program.loop.sizes[axis];
  }
  return bytes;
}

/// Has the first chain that uses a large operand prefetch it.
void choose_streams(Program& program) {
  constexpr int64_t second_level_cache = int64_t{1} << 20;
  uint32_t unclaimed = 0;
  for (int k = 0; k < program.operand_count; ++k) {
    const bool is_in_memory = program.views[k]->data != nullptr;
    if (is_in_memory && footprint_of(program, k) > second_level_cache) unclaimed |= 1U << k;
  }
  for (Instruction& first : program.instructions) {
    for (const Instruction& link : std::span(&first, first.chain_length)) {
      for (const int slot : {link.sources[0], link.sources[1], link.target}) {
        if (slot >= 0 && slot < program.operand_count) first.streams |= unclaimed & (1U << slot);
      }
    }
    unclaimed &= ~first.streams;
  }
}

int find_transposed_axis(const Program& program) {
  const auto& loop = program.loop;
  for (int k = 1; k < program.operand_count; ++k) {
    const bool is_whole =
        footprint_of(program, k) == program.views[0]->numel * element_size(program.views[k]->dtype);
    if (std::abs(loop.strides[0][k]) <= 1 || !is_whole) continue;
    for (int axis = 1; axis < loop.ndim; ++axis) {
      if (std::abs(loop.strides[axis][k]) == 1) return axis;
    }
  }
  return 0;
}

bool needs_buffer(const Program& program, int slot) {
  if (slot >= program.operand_count || program.slots[slot].is_written_last) return true;
  const int64_t across = program.loop.strides[0][slot];
  const int64_t down = program.loop.strides[1][slot];
  if (across != 1 && (across != 0 || slot < program.output_count)) return true;
  return program.packs_rows &&
         (down != across * program.loop.sizes[0] || (program.transposes() && across != 0));
}

void lay_out_tiles(Program& program) {
  constexpr int64_t tile_unit = Program::tile_unit;
  // A tile's slots should fit the first-level cache, but short tiles cost more than misses do.
  constexpr int64_t cache_bytes = int64_t{32} << 10;
  constexpr int64_t longest_packed_row = 256;
  constexpr int64_t transposed_rows = 16;
  const int64_t row = program.loop.sizes[0];
  program.packs_rows = row <= longest_packed_row || program.transposes();

  int64_t all_bytes = 0;
  int64_t buffered_bytes = 0;
  for (int slot = 0; slot < std::ssize(program.slots); ++slot) {
    const int64_t size = element_size(program.slots[slot].dtype);
    all_bytes += size;
    if (needs_buffer(program, slot)) buffered_bytes += size;
  }
  const int64_t wanted =
      program.transposes() ? 4096 : std::clamp<int64_t>(cache_bytes / all_bytes, 2048, 4096);
  const int64_t room = Program::buffer_bytes / std::max<int64_t>(buffered_bytes, 1);
  const int64_t size = std::min(wanted, room);
  program.tile_size = size < tile_unit ? size / 8 * 8 : size / tile_unit * tile_unit;

  const int64_t widest =
      program.transposes() ? ceil_div(program.tile_size, transposed_rows) : program.tile_size;
  const int64_t even = round_up(ceil_div(row, ceil_div(row, widest)), tile_unit);
  program.tile_width = std::min({row, widest, even});

  int64_t used = 0;
  for (int slot = 0; slot < std::ssize(program.slots); ++slot) {
    if (!needs_buffer(program, slot)) continue;
    program.slots[slot].buffer = used;
    used += program.tile_size * element_size(program.slots[slot].dtype);
  }
}

}  // namespace

Program::Program(const kernel::Fused& kernel, const Operands& operands)
    : output_count(static_cast<int>(operands.output_count)),
      operand_count(output_count + static_cast<int>(operands.input_count)),
      loop(operands.out().shape, gather_views(operands, views)) {
  if (loop.ndim == 1) {
    loop.sizes[loop.ndim++] = 1;
    for (int k = 0; k < max_operands; ++k) loop.strides[1][k] = loop.strides[0][k] * loop.sizes[0];
  }
  transposed_axis = find_transposed_axis(*this);

  instructions.reserve(2 * kernel.steps.size());
  Lowering lowering(*this, operands);
  const bool names_outputs =
      std::ranges::any_of(kernel.steps, [](const FusedStep& step) { return step.output >= 0; });
  for (const FusedStep& step : kernel.steps) {
    lowering.add(step, names_outputs || &step != &kernel.steps.back() ? step.output : 0);
  }
  const std::vector<int> last_reads = find_last_reads(*this);
  find_chains(*this, last_reads);
  delay_overwrites(*this, last_reads);
  allocate_registers(*this, last_reads);
  choose_streams(*this);

  if (transposed_axis > 1) loop.swap_axes(1, transposed_axis);
  lay_out_tiles(*this);
  int64_t footprint = 0;
  for (int k = 0; k < operand_count; ++k) {
    if (views[k]->data != nullptr) footprint += footprint_of(*this, k);
  }
  if (footprint > prefetched_bytes) traffic = Traffic::prefetched;
}

}  // namespace spool::detail::cpu
