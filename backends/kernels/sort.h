#pragma once

// Both kernels take any dtype, and order it in one way: -0 equals 0, and NaN equals NaN and is
// above everything else.

#include <spool/backends/family.h>

namespace spool::detail {
namespace kernel {

/// Sorts along the last axis, keeping equal elements in their order in either direction. Outputs:
/// the int64 positions along that axis, then optionally the elements at those positions. Their last
/// axis may be shorter than the input's, for some ranks only. All are contiguous.
struct Sort {
  bool descending = false;
  /// The rank that the outputs start at.
  int64_t first = 0;
};

/// Counts, for each value, the elements below it in an ascending row. Inputs: the rows, then the
/// values, of one dtype. Either there is one row, with one axis, for all the values, or the two
/// shapes differ only in their last axis. The output is int64, with the values' shape. All are
/// contiguous, and the rows are not empty.
struct Search {
  /// Counts the equal elements too.
  bool right = false;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Sort& kernel, const Operands& operands);
void run(const kernel::Search& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Sort> descriptor<kernel::Sort> = {
    .name = "Sort", .on_cpu = cpu::run, .cost = [](const kernel::Sort&, const Operands& operands) {
      return Cost{operands.largest(), 16};
    }};

template <>
inline constexpr Descriptor<kernel::Search> descriptor<kernel::Search> = {
    .name = "Search",
    .on_cpu = cpu::run,
    .cost = [](const kernel::Search&, const Operands& operands) {
      return Cost{operands.largest(), 16};
    }};

}  // namespace spool::detail
