#pragma once

#include <spool/backends/family.h>

namespace spool::detail {
namespace kernel {

/// Finds each value's bin among edges that are evenly spaced but for rounding. Inputs: two or more
/// ascending edges, then the values, both float32 or both float64. The int32 output is k for a
/// value from edge k - 1 up to edge k, which only the last bin includes, and 0 for any other. All
/// are contiguous vectors. A backend need not have it.
struct EvenSearch {};

}  // namespace kernel

namespace cpu {
void run(const kernel::EvenSearch& kernel, const Operands& operands);
}

template <>
inline constexpr Descriptor<kernel::EvenSearch> descriptor<kernel::EvenSearch> = {
    .name = "EvenSearch", .on_cpu = cpu::run};

}  // namespace spool::detail
