#pragma once

// Ops that copy elements into a new arrangement. No result shares memory with an input.

#include <spool/tensor/tensor.h>

#include <optional>
#include <vector>

namespace spool {

/// Joins tensors along an existing axis. Their dtypes promote.
Tensor cat(TensorList tensors, int64_t dim = 0);
Tensor cat_out(const Tensor& out, TensorList tensors, int64_t dim = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(TensorList tensors, int64_t dim = 0);
Tensor stack_out(const Tensor& out, TensorList tensors, int64_t dim = 0);

/// `repeats[i]` copies of `x` along each axis; extra counts in front add axes.
Tensor repeat(const Tensor& x, const Shape& repeats);
/// As `repeat`, but given too few counts it leaves the first axes as they are.
Tensor tile(const Tensor& x, const Shape& repeats);
/// Repeats each position along `dim` where it stands, or each element of the flattened `x`.
Tensor repeat_interleave(const Tensor& x, int64_t repeats, std::optional<int64_t> dim = {});
/// The same with a count for each position.
Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<int64_t> dim = {});

/// A copy with `dims` reversed. A Slice with a step of -1 gives a view instead.
Tensor flip(const Tensor& x, const Dims& dims);
/// Moves elements forward by `shifts` along `dims`; those that fall off the end come in front.
Tensor roll(const Tensor& x, const Shape& shifts, const Dims& dims);
/// The same in row-major order over the whole tensor.
Tensor roll(const Tensor& x, int64_t shift);

/// The padding before a b c: v v, c b, a a, or b c.
enum class PadMode { constant, reflect, replicate, circular };
/// Widens `x` by pairs of counts, before and after, the last axis first. Negative counts crop.
Tensor pad(const Tensor& x, const Shape& padding, PadMode mode = PadMode::constant,
           const Scalar& value = 0);

/// Each matrix with zeros above its `diagonal`: 0 is the main one, and positive ones lie above it.
Tensor tril(const Tensor& x, int64_t diagonal = 0);
/// Each matrix with zeros below its `diagonal`.
Tensor triu(const Tensor& x, int64_t diagonal = 0);
/// From a vector, the square matrix with it on `diagonal`; from a matrix, a copy of that diagonal.
Tensor diag(const Tensor& x, int64_t diagonal = 0);
/// The sum of a matrix's diagonal.
Tensor trace(const Tensor& x);

/// Under `xy` the first two axes of the grid change places.
enum class MeshgridIndexing { ij, xy };
/// Each vector spread over the grid that they span. These results alone are views, as in PyTorch.
std::vector<Tensor> meshgrid(TensorList vectors, MeshgridIndexing indexing = MeshgridIndexing::ij);

}  // namespace spool
