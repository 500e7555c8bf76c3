#pragma once

// What a Convolution takes on the CPU besides its common contract.

#include <spool/backends/kernels/convolution.h>
#include <spool/tensor/dispatch.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// Puts a convolution's weight in the order in which one pass reads it. Only the CPU has this.
///
///   outputs: packed    inputs: weight
///
/// Both are contiguous float32. `packed` is the optional fourth input of a Convolution, in the
/// forward pass or backward_data, which then reads only the shape of its weight, and otherwise
/// packs that itself. It does not depend on the padding.
struct PackFilters {
  enum class Layout : uint8_t { panels, across_groups };

  Convolution convolution;
  Layout layout = Layout::panels;
};

/// The forward pass or backward_data with an epilogue. Only the CPU has this, for all but float64.
/// Either pass takes a bias, with an element for each channel of its result.
struct FusedConvolution : Convolution {
  /// Applies ReLU to the result, which is float32.
  bool rectifies = false;
};

}  // namespace kernel

namespace cpu {

struct PackedFilters {
  kernel::PackFilters kernel;
  /// In elements. It is 0 if the pass reads the weight as it is.
  int64_t size = 0;
};

/// What a pass takes for operands of these shapes, which are named as in the forward pass.
PackedFilters packed_filters_for(const kernel::Convolution& kernel, const View& x,
                                 const View& weight, const View& y);

void run(const kernel::FusedConvolution& kernel, const Operands& operands);
void run(const kernel::PackFilters& kernel, const Operands& operands);

}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::PackFilters> descriptor<kernel::PackFilters> = {
    .name = "PackFilters",
    .on_cpu = cpu::run,
    .cpu_dtypes = [](DType dtype) { return dtype == float32; },
    .nan_source = [](const kernel::PackFilters&) { return NanSource::copied; }};

template <>
inline constexpr Descriptor<kernel::FusedConvolution> descriptor<kernel::FusedConvolution> = {
    .name = "FusedConvolution",
    .on_cpu = cpu::run,
    .cpu_dtypes = [](DType dtype) { return dtype == float32 || is_half(dtype); },
    .cost =
        [](const kernel::FusedConvolution& kernel, const Operands& operands) {
          return descriptor<kernel::Convolution>.cost(kernel, operands);
        }};

}  // namespace spool::detail
