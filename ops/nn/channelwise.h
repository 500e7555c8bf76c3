#pragma once

// Ops with one random draw or one parameter for each channel of [N, C, ...].

#include <spool/ops/random/random.h>

namespace spool {

/// `dropout` of whole channels of [N, C, L] or [C, L].
Tensor dropout1d(const Tensor& x, double p = 0.5, Flag training = true,
                 Generator& generator = default_generator());
/// `dropout` of whole channels of [N, C, H, W].
Tensor dropout2d(const Tensor& x, double p = 0.5, Flag training = true,
                 Generator& generator = default_generator());
/// `dropout` of whole channels of [N, C, D, H, W] or [C, D, H, W].
Tensor dropout3d(const Tensor& x, double p = 0.5, Flag training = true,
                 Generator& generator = default_generator());

/// `x` where it is positive, and `weight` * `x` elsewhere, with one weight or one for each channel.
Tensor prelu(const Tensor& x, const Tensor& weight);

}  // namespace spool
