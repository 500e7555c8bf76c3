#pragma once

// Note [Indexed operands]
// Every way of indexing by tensors reduces to one form. There are K int64 index views and a
// "table" whose first K axes they select along. The table's other axes, the indices and the
// remaining operand all broadcast to one shape, and for each position p in that shape the element
// meant is table[index_0[p], ..., index_K-1[p], p...]. Any strides.
//
// An index i on an axis of size n is valid from -n (from 0 unless `wrap_negative`) to n - 1. Any
// other is an error that names the op, i and n. A GPU reports it at the next wait.

#include <spool/backends/family.h>

namespace spool::detail {
namespace kernel {

/// out[p] = table[indices[p]..., p...]. Inputs: the table, then the indices. The output has the
/// broadcast shape and the table's dtype, and the table has K more axes than it.
struct Gather {
  bool wrap_negative = true;
};

/// table[indices[p]..., p...] = values[p]. Output: the table. Inputs: the values, which have the
/// whole broadcast shape and the table's dtype, then the indices. If any index is invalid nothing
/// is written. Where indices repeat the last value in row-major order wins.
struct Scatter {
  bool wrap_negative = true;
  /// Adds instead (for bool, or). Halves are summed in float32, and each element is rounded once.
  bool accumulate = false;
};

/// Packs the elements where a mask is true, in row-major order. Inputs: the bool mask, then
/// optionally values of its shape; both contiguous. The contiguous output has as many elements as
/// the mask has trues: those values, or without them their int64 flat positions.
struct Compact {};

/// Turns flat positions into coordinates. Inputs: ascending int64 positions, then the tensor of two
/// or more axes that they are in, which is not read. The int64 output has a row for each position
/// and a column for each axis. It and the positions are contiguous.
struct Unravel {};

}  // namespace kernel

namespace cpu {
void run(const kernel::Gather& kernel, const Operands& operands);
void run(const kernel::Scatter& kernel, const Operands& operands);
void run(const kernel::Compact& kernel, const Operands& operands);
void run(const kernel::Unravel& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Gather> descriptor<kernel::Gather> = {
    .name = "Gather",
    .on_cpu = cpu::run,
    .cost = [](const kernel::Gather&, const Operands& operands) {
      return Cost{operands.out().numel};
    }};

template <>
inline constexpr Descriptor<kernel::Scatter> descriptor<kernel::Scatter> = {
    .name = "Scatter",
    .on_cpu = cpu::run,
    .updates = [](const kernel::Scatter&) { return all_outputs; },
    .cost = [](const kernel::Scatter&,
               const Operands& operands) { return Cost{operands.in().numel}; }};

template <>
inline constexpr Descriptor<kernel::Compact> descriptor<kernel::Compact> = {.name = "Compact",
                                                                            .on_cpu = cpu::run};

template <>
inline constexpr Descriptor<kernel::Unravel> descriptor<kernel::Unravel> = {.name = "Unravel",
                                                                            .on_cpu = cpu::run};

}  // namespace spool::detail
