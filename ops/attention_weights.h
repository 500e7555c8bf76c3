#pragma once

#include <spool/tensor/tensor.h>

namespace spool::detail {

/// softmax(scale * query @ key^T + mask), with zeros for a query that may look nowhere. `mask` has
/// the query's dtype or is undefined.
Tensor attention_weights(const Tensor& query, const Tensor& key, Tensor mask, bool causal,
                         double scale);

}  // namespace spool::detail
