#pragma once

// What the distributions use of the samplers.

#include <spool/ops/random/random.h>

namespace spool::detail {

/// The logarithm of a gamma draw of rate 1 for each positive, finite `concentration`, in float64.
/// It is differentiable: see Note [Implicit reparameterisation].
Tensor log_gamma_draws(const Tensor& concentration, const Shape& shape, Generator& generator);

}  // namespace spool::detail
