#pragma once

#include <spool/tensor/tensor.h>

namespace spool::detail {

/// softmax(scale * query @ key^T + mask), with zeros for a fully masked row. `mask` is floating
/// or undefined.
Tensor attention_weights(const Tensor& query, const Tensor& key, const Tensor& mask, bool causal,
                         double scale);

}  // namespace spool::detail
