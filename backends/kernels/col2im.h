#pragma once

#include <spool/backends/family.h>
#include <spool/backends/kernels/convolution.h>
#include <spool/tensor/dispatch.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Sums the taps of every window, [N, C, KH, KW, OH, OW], into images [N, C, H, W]. Both are
/// contiguous, with one dtype, and the stride along the width is 1. A backend need not have it.
struct Col2im {
  Slide height;
  Slide width;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Col2im& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Col2im> descriptor<kernel::Col2im> = {
    .name = "Col2im", .on_cpu = cpu::run, .cpu_dtypes = [](DType dtype) {
      return ArithmeticTypes::contains(dtype);
    }};

}  // namespace spool::detail
