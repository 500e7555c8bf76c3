#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Copies the inputs to the output one after another along `axis`. They have its dtype, and its
/// sizes on the other axes. Any strides, but it is faster than a Copy for each only where the
/// output is packed along `axis`, since each cache line is then written in one visit.
struct Join {
  static constexpr int max_inputs = 7;

  int64_t axis = 0;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Join& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Join> descriptor<kernel::Join> = {
    .name = "Join", .on_cpu = cpu::run, .nan_source = [](const kernel::Join&) {
      return NanSource::copied;
    }};

}  // namespace spool::detail
