#pragma once

#include <spool/backends/cpu/convolution/panels.h>

#include <vector>

namespace spool::detail::cpu {

/// For float32, in any pass. It suits groups whose target channels fill a vector.
void convolve_by_implicit_gemm(const ConvolutionCall& call);

/// Computes only these pixels, of a pass with one phase. No run is longer than `longest`.
void convolve_pixels(const ConvolutionCall& call, const std::vector<PixelRun>& runs,
                     int64_t longest);

}  // namespace spool::detail::cpu
