#pragma once

#include <spool/ops/nn/attention.h>

namespace spool::detail {

/// Whether the operands' device has kernel::BlockAttention for them.
bool has_block_attention(const Tensor& query, const Tensor& key, const Tensor& value);

/// Attention by that kernel, for checked operands whose batch axes broadcast. The tape keeps only
/// the operands.
Tensor block_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                       const AttentionOptions& options, double scale);

}  // namespace spool::detail
