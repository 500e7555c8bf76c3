#pragma once

// References that cost more than a pass over their operands. They are plain loops, kept apart from
// their rows so that they can be compiled with optimisation.

#include <spool/ops/nn/convolution.h>
#include <spool/ops/nn/pooling.h>

#include <optional>

#include "tests/support/array.h"

namespace spool::test {

Array matmul_reference(const Array& a, const Array& b);
Array cdist_reference(const Array& a, const Array& b, double p);

/// For inputs [N, C, H, W], the weight and perhaps the bias.
Array conv_reference(const Arrays& inputs, const ConvOptions& options);
Array conv_transpose_reference(const Arrays& inputs, const ConvTransposeOptions& options);

/// The largest element of each window, or its position. Every window must overlap the image.
Array max_pool_reference(const Array& x, const Shape& size, const MaxPoolOptions& options,
                         bool positions = false);
Array avg_pool_reference(const Array& x, const Shape& size, const AvgPoolOptions& options);

/// Lets a reference for images take inputs of one spatial axis too, as images with a height of 1.
std::function<Array(Arrays)> on_images(const std::function<Array(const Arrays&)>& reference);

/// For query, key, value and perhaps a mask, which is bool or added to the scores.
Array attention_reference(const Arrays& inputs, bool causal, std::optional<double> scale = {});

}  // namespace spool::test
