#pragma once

// kernel::Lapack for matrices so small that a call to LAPACK would cost more than their arithmetic.

#include <spool/backends/kernels/lapack.h>

#include <cstdint>

namespace spool::detail::cpu {

/// The most that the shorter side of a small matrix may be.
inline constexpr int small_size = 16;
/// The most elements in one matrix of any operand.
inline constexpr int small_elements = 512;

/// Runs any routine but eig over the batch, with a matrix in each lane of a vector. A matrix's
/// results do not depend on its neighbours.
void run_in_lanes(const kernel::Lapack& kernel, const LapackOperands& operands);

/// eig of one matrix, whose steps depend too much on its values for lanes. Returns false, having
/// written nothing, if the matrix is not finite or is badly scaled, or if the iteration stalls.
bool small_eig(const LapackOperands& operands, int64_t entry);

}  // namespace spool::detail::cpu
