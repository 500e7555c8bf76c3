#pragma once

// Average pooling over one or two axes into another dtype, for the steps of pooling a volume. `x`
// and the result are float32 or halves, unless both are float64.

#include <spool/ops/nn/pooling.h>

namespace spool::detail {

Tensor avg_pool_as(DType dtype, int64_t axes, const Tensor& x, const Shape& size,
                   const AvgPoolOptions& options);
Tensor adaptive_avg_pool_as(DType dtype, int64_t axes, const Tensor& x, const Shape& output_size);

}  // namespace spool::detail
