#pragma once

#include <spool/backends/kernels/elementwise.h>

namespace spool::detail {
namespace kernel {

/// A Map of a formula from complex_table.inc, whose `compute` is complex. The inputs have any
/// dtypes. The output is `compute` if the formula's result is complex, and otherwise is not
/// complex.
struct ComplexMap : Map {};

/// The running product along `axis`, computed in double. The input and the output are contiguous,
/// with one shape and one complex dtype.
struct ComplexCumprod {
  int64_t axis = 0;
  /// The output is instead complex128 with size 1 on `axis`, and takes each line's last product.
  bool only_last = false;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::ComplexMap& kernel, const Operands& operands);
void run(const kernel::ComplexCumprod& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::ComplexMap> descriptor<kernel::ComplexMap> = {
    .name = "ComplexMap",
    .on_cpu = cpu::run,
    .aliasing = Aliasing::exact,
    .nan_source = [](const kernel::ComplexMap& map) { return kernel::nan_source(map); }};

template <>
inline constexpr Descriptor<kernel::ComplexCumprod> descriptor<kernel::ComplexCumprod> = {
    .name = "ComplexCumprod", .on_cpu = cpu::run};

}  // namespace spool::detail
