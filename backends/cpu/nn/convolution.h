#pragma once

#include <spool/backends/backend.h>
#include <spool/backends/kernels/convolution.h>

namespace spool::detail::cpu {

/// A convolution's operands by their parts in the forward pass: in a backward pass, some of them
/// are gradients, and another one is written.
struct ConvolutionCall {
  kernel::Convolution kernel;
  const View* x;
  const View* weight;
  const View* y;
  /// May be null.
  const View* bias;
};

/// For any call. It has nothing to set up, and suits few channels.
void convolve_directly(const char* op, const ConvolutionCall& call);

/// For float32. Each new shape costs milliseconds to set up. `op` is named in errors.
void convolve_with_onednn(const char* op, const ConvolutionCall& call);

}  // namespace spool::detail::cpu
