#pragma once

#include <spool/ops/reduce/reduce_axes.h>

namespace spool::detail {

/// `reduce` for a complex tensor. It refuses the kinds that need an order.
Tensor reduce_complex(const char* op, const kernel::Reduce& kernel, const Tensor& z,
                      ReducedAxes axes);

}  // namespace spool::detail
