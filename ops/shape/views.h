#pragma once

// Ops whose result shares its input's memory, so that a write to one shows in the other.

#include <spool/tensor/tensor.h>

#include <vector>

namespace spool {

/// The same elements in another shape, where one size may be -1. It copies only if it must.
Tensor reshape(const Tensor& x, const Shape& shape);
/// As `reshape`, but throws where that would copy.
Tensor view(const Tensor& x, const Shape& shape);
/// Reshapes the axes from `start_dim` to `end_dim` into one.
Tensor flatten(const Tensor& x, int64_t start_dim = 0, int64_t end_dim = -1);
/// Splits one axis into several.
Tensor unflatten(const Tensor& x, int64_t dim, const Shape& sizes);
/// Drops the axes of size 1: all of them, or those among `dims`.
Tensor squeeze(const Tensor& x);
Tensor squeeze(const Tensor& x, const Dims& dims);
/// Inserts an axis of size 1.
Tensor unsqueeze(const Tensor& x, int64_t dim);

/// Swaps two axes.
Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1);
/// The transpose of a tensor with at most two axes.
Tensor t(const Tensor& x);
/// Swaps the last two axes.
Tensor mT(const Tensor& x);
/// Axis i of the result is axis `dims[i]` of `x`.
Tensor permute(const Tensor& x, const Dims& dims);
/// Moves the `source` axes to the `destination` places; the others keep their order.
Tensor movedim(const Tensor& x, const Dims& source, const Dims& destination);

/// Repeats axes of size 1, and adds leading ones, without copying. A size of -1 keeps the axis.
Tensor expand(const Tensor& x, const Shape& shape);
Tensor expand_as(const Tensor& x, const Tensor& other);
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// `length` positions along `dim`, from `start`.
Tensor narrow(const Tensor& x, int64_t dim, int64_t start, int64_t length);
/// One position along `dim`, without that axis.
Tensor select(const Tensor& x, int64_t dim, int64_t index);
/// The diagonal over two axes, as a new last axis. A positive `offset` is above the main one.
Tensor diagonal(const Tensor& x, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1);
/// Windows of `size` along `dim`, `step` apart. The position in a window is a new last axis.
Tensor unfold(const Tensor& x, int64_t dim, int64_t size, int64_t step);

/// Pieces of `size` along `dim`, of which the last may be shorter.
std::vector<Tensor> split(const Tensor& x, int64_t size, int64_t dim = 0);
/// Pieces of the given sizes, which add up to the axis.
std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& sizes, int64_t dim = 0);
std::vector<Tensor> split(const Tensor& x, std::initializer_list<detail::AnyInteger> sizes,
                          int64_t dim = 0);
/// At most `chunks` pieces of one size, of which the last may be shorter.
std::vector<Tensor> chunk(const Tensor& x, int64_t chunks, int64_t dim = 0);
/// Each position along `dim`, without that axis.
std::vector<Tensor> unbind(const Tensor& x, int64_t dim = 0);

}  // namespace spool
