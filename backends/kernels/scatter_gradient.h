#pragma once

#include <spool/backends/family.h>

namespace spool::detail {
namespace kernel {

/// Both gradients of a Scatter that does not accumulate: see Note [Indexed operands]. Inputs: the
/// indices. Outputs: the values' gradient, which is 0 for one that a later value replaced, then the
/// table's gradient, which is read and then cleared where it was written. A backend need not have
/// it.
struct ScatterGradient {};

}  // namespace kernel

namespace cpu {
void run(const kernel::ScatterGradient& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::ScatterGradient> descriptor<kernel::ScatterGradient> = {
    .name = "ScatterGradient",
    .on_cpu = cpu::run,
    .updates = [](const kernel::ScatterGradient&) { return UpdatedOutputs{1}; },
    .cost = [](const kernel::ScatterGradient&,
               const Operands& operands) { return Cost{operands.out().numel}; }};

}  // namespace spool::detail
