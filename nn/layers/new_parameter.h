#pragma once

#include <spool/ops/creation.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/layout.h>

#include <cmath>

namespace spool::detail {

/// Uniform within 1 / sqrt(fan), which is how PyTorch initialises most layers.
inline Tensor uniform_parameter(const char* layer, const Shape& shape, int64_t fan) {
  checked_numel(layer, shape);
  const double bound = fan > 0 ? 1 / std::sqrt(static_cast<double>(fan)) : 0;
  return empty(shape).uniform_(-bound, bound).requires_grad_();
}

inline Tensor constant_parameter(const char* layer, const Shape& shape, double value) {
  checked_numel(layer, shape);
  return full(shape, value, {.requires_grad = true});
}

inline double checked_probability(const char* layer, double p) {
  if (!(p >= 0 && p <= 1)) fail("{}: the dropout rate is {}, but it must be from 0 to 1", layer, p);
  return p;
}

}  // namespace spool::detail
