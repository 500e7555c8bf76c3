#pragma once

#include <spool/tensor/index.h>

#include <vector>

namespace spool {

/// The view that `Slice(start, stop, step)` gives along `dim`.
Tensor slice(const Tensor& x, int64_t dim = 0, std::optional<int64_t> start = {},
             std::optional<int64_t> stop = {}, int64_t step = 1);

/// `x[indices] = values`. With `accumulate` it adds instead, once for each time that an element is
/// named.
Tensor index_put_(const Tensor& x, const std::vector<Index>& indices, const Operand& values,
                  Flag accumulate = false);

}  // namespace spool
