#pragma once

#include <spool/tensor/index.h>

#include <vector>

namespace spool {

/// `x[indices] = values`. With `accumulate` it adds instead, once for each time that an element is
/// named.
Tensor index_put_(const Tensor& x, const std::vector<Index>& indices, const Operand& values,
                  Flag accumulate = false);

}  // namespace spool
