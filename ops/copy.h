#pragma once

#include <spool/tensor/tensor.h>

namespace spool {

/// A copy in new memory, with the axes in the same order. It is differentiable.
Tensor clone(const Tensor& x);
/// `x` itself if it is row-major without gaps, and otherwise such a copy.
Tensor contiguous(const Tensor& x);
/// `x` itself if it has that dtype and device, and otherwise a converted copy.
Tensor to(const Tensor& x, DType dtype);
Tensor to(const Tensor& x, Device device);
Tensor to(const Tensor& x, Device device, DType dtype);
/// The same memory with no history.
Tensor detach(const Tensor& x);

/// Overwrites `target` with `source`, which is broadcast, converted and moved between devices.
Tensor copy_(const Tensor& target, const Tensor& source);
/// Sets every element to a number, or to a tensor of no axes.
Tensor fill_(const Tensor& target, const Operand& value);
Tensor zero_(const Tensor& target);

}  // namespace spool
