#pragma once

// Dropout in two steps, for an op that applies the draw in a kernel of its own.

#include <spool/backends/kernels/random.h>
#include <spool/ops/random/random.h>

namespace spool::detail {

/// Takes from the generator what `dropout` takes for `count` elements.
kernel::Random dropout_draw(double p, int64_t count, Generator& generator);
/// `x` times the factors of such a draw.
Tensor dropped(const Tensor& x, const kernel::Random& draw);

}  // namespace spool::detail
