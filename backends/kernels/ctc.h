#pragma once

#include <spool/backends/family.h>

namespace spool::detail {
namespace kernel {

/// Connectionist temporal classification. A target of L labels has 2L + 1 states: its labels, with
/// a blank before, between and after them. An alignment takes one state at each step, in order, and
/// may skip the blank between two labels that differ, and those at the ends.
///
///   forward   outputs: losses, alphas    inputs: scores, labels, lengths
///   backward  outputs: occupancies       inputs: scores, labels, lengths, alphas
///
/// All are contiguous. `scores` [T, N, S], float32 or float64, holds each state's log-probability.
/// `labels` [N, S] and `lengths` [N, 2], each sample's number of steps and of states, are int64.
/// `alphas` [T, N, S] is the log-probability of all the alignments up to a state, in float64, since
/// it grows with T. `losses` [N] is minus that of the whole ones. `occupancies` [T, N, S] is each
/// state's share of those, and so minus the derivative of the loss by `scores`; it is 0 where the
/// loss is infinite.
struct Ctc {
  Pass pass = Pass::forward;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Ctc& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Ctc> descriptor<kernel::Ctc> = {
    .name = "Ctc", .on_cpu = cpu::run, .cost = [](const kernel::Ctc&, const Operands& operands) {
      return Cost{operands.largest(), 30};
    }};

}  // namespace spool::detail
