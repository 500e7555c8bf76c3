#pragma once

// The scans that follow the extreme element so far. Their operands are contiguous, with one shape.

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// The largest or smallest element so far along `axis`, of any real dtype. Of equal elements the
/// last counts, and NaN beats every number. Outputs: the elements, then optionally their int64
/// positions along the axis.
struct ExtremeScan {
  int64_t axis = 0;
  bool smallest = false;
};

/// A running sum along `axis` of terms that are each scaled by exp(-shift). Inputs: the terms, then
/// the shifts, which never fall; all are float32 or all float64. Output j is the sum over i <= j of
/// terms[i] * exp(-|shifts[i] - shifts[j]|), kept in double, where equal infinities differ by 0.
struct ShiftedScan {
  int64_t axis = 0;
  /// Sums over i >= j, which is the transpose.
  bool backwards = false;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::ExtremeScan& kernel, const Operands& operands);
void run(const kernel::ShiftedScan& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::ExtremeScan> descriptor<kernel::ExtremeScan> = {
    .name = "ExtremeScan", .on_cpu = cpu::run};

template <>
inline constexpr Descriptor<kernel::ShiftedScan> descriptor<kernel::ShiftedScan> = {
    .name = "ShiftedScan", .on_cpu = cpu::run};

}  // namespace spool::detail
