#pragma once

// Products that take a kept weight, or do the next op in their last pass over each tile. Each gives
// the bits of the separate ops, or an undefined tensor where those must run: on other devices, for
// other dtypes than float32, for thin products, and wherever something is to be recorded.

#include <spool/tensor/tensor.h>

namespace spool::detail {

/// `linear`, and then `relu` if it `rectifies`. The operands need not have been checked.
Tensor fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias, bool rectifies);

/// `input` + `a` `b`, for matrices that were checked to be alike and multipliable.
Tensor fused_addmm(const Tensor& input, const Tensor& a, const Tensor& b);

}  // namespace spool::detail
