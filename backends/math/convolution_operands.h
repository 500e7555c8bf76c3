#pragma once

#include <spool/backends/backend.h>
#include <spool/backends/kernels/convolution.h>

namespace spool::detail {

/// A convolution's operands, named by their roles in the forward pass. In a backward pass `y` is a
/// gradient, and so are the ones that are written.
struct ConvolutionOperands {
  const View* x;
  const View* weight;
  const View* y;
  /// May be null.
  const View* bias;
};

inline ConvolutionOperands convolution_operands(const kernel::Convolution& convolution,
                                                const Operands& operands) {
  using Pass = kernel::Convolution::Pass;
  if (convolution.pass == Pass::backward_data) {
    return {&operands.out(), &operands.in(1), &operands.in(0), nullptr};
  }
  if (convolution.pass == Pass::backward_weight) {
    return {&operands.in(1), &operands.out(), &operands.in(0),
            operands.has_out(1) ? &operands.out(1) : nullptr};
  }
  return {&operands.in(0), &operands.in(1), &operands.out(),
          operands.has_in(2) ? &operands.in(2) : nullptr};
}

}  // namespace spool::detail
