#pragma once

// Ops that pick or place elements by a tensor of integers or by a mask. Unlike in `x[index]`, an
// index here may not be negative, except in `index_fill`. Every index is checked before anything is
// written.

#include <spool/tensor/tensor.h>

#include <optional>

namespace spool {

/// The slices along `dim` at the positions in the vector `index`.
Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index);
Tensor index_select_out(const Tensor& out, const Tensor& x, int64_t dim, const Tensor& index);
/// `x` with slice i of `source` along `dim` added to slice `index[i]`.
Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);
Tensor index_add_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);
/// `x` with slice `index[i]` along `dim` set to slice i of `source`. Of repeats, the last stays.
Tensor index_copy(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);
Tensor index_copy_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);
/// `x` with the slices at `index` along `dim` set to a number, or to a tensor of no axes.
Tensor index_fill(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value);
Tensor index_fill_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value);

/// For `dim` 1, result[i][j] = x[i][index[i][j]]; likewise for any other.
Tensor gather(const Tensor& x, int64_t dim, const Tensor& index);
/// For `dim` 1, `x` with [i][index[i][j]] set to source[i][j], or to a number.
Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source);
Tensor scatter_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source);
/// As `scatter`, but it adds.
Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);
Tensor scatter_add_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);

/// A vector of the elements where the bool `mask` is true. The two broadcast.
Tensor masked_select(const Tensor& x, const Tensor& mask);
/// A row of int64 coordinates for each element that is not zero, in row-major order.
Tensor nonzero(const Tensor& x);

/// Adds a last axis of int64 that is 1 at each label; -1 classes means the largest label plus one.
Tensor one_hot(const Tensor& labels, int64_t num_classes = -1);
/// The row of `weight` for each of `ids`. Row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& ids, const Tensor& weight, std::optional<int64_t> padding_idx = {});

}  // namespace spool
