#pragma once

#include <spool/tensor/tensor.h>

#include <vector>

namespace spool::detail {

/// softmax(scale * query @ key^T + mask), with zeros for a fully masked row. `mask` is floating
/// or undefined.
Tensor attention_weights(const Tensor& query, const Tensor& key, const Tensor& mask, bool causal,
                         double scale);

/// The gradients of the query, key, value and mask, by ops that can be differentiated again and
/// that hold every score. `kept` is undefined, or has dropout's factor for each weight.
std::vector<Tensor> attention_gradients(const Tensor& grad, const Tensor& query, const Tensor& key,
                                        const Tensor& value, const Tensor& mask, const Tensor& kept,
                                        bool causal, double scale);

/// The shape of `x` without its last two axes.
Shape batch_of(const Tensor& x);
/// The shape of a batch of matrices.
Shape matrices(Shape batch, int64_t rows, int64_t columns);

}  // namespace spool::detail
