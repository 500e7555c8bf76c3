#pragma once

// The Matmul kernel for the dtypes that are summed in a type other than their own, or that wrap.

#include <spool/backends/kernels/matmul.h>

namespace spool::detail::cpu {

/// For halves and integers. Only a tile of each operand is ever widened. Beside a b of halves,
/// the other operands may be float32.
void multiply_widening(const kernel::Matmul& kernel, const Operands& operands);

/// Multiplies with the CPU's bfloat16 instructions and returns true, if it has them and the product
/// is large enough to gain. They take subnormal numbers for 0.
bool multiply_bfloat16_natively(const kernel::Matmul& kernel, const Operands& operands);

}  // namespace spool::detail::cpu
