#pragma once

// Matrix and tensor products. Their operands have one dtype, any but bool; integers wrap.

#include <spool/tensor/tensor.h>

#include <string_view>

namespace spool {

/// The matrix product over the last two axes; the other axes broadcast. A vector on the left is a
/// row and one on the right a column, and that axis is dropped from the result.
Tensor matmul(const Tensor& a, const Tensor& b);
Tensor matmul_out(const Tensor& out, const Tensor& a, const Tensor& b);
/// `x` times the transpose of `weight`, which is [out, in], plus `bias` if that is defined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// The inner product of two vectors.
Tensor dot(const Tensor& a, const Tensor& b);
/// A matrix times a vector.
Tensor mv(const Tensor& matrix, const Tensor& vector);
/// A matrix times a matrix.
Tensor mm(const Tensor& a, const Tensor& b);
/// The products of two equally long batches of matrices.
Tensor bmm(const Tensor& a, const Tensor& b);
/// Each element of one vector times each of another. The dtypes promote.
Tensor outer(const Tensor& a, const Tensor& b);
/// `beta` * `input` + `alpha` * mm(`a`, `b`). With a `beta` of 0, NaN in `input` is ignored.
Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
             const Scalar& alpha = 1);

/// Sums products over the last `dims` axes of `a` and the first `dims` of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, int64_t dims = 2);
/// Sums products over each axis in `dims_a` paired with the one in `dims_b`.
Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& dims_a, const Dims& dims_b);

/// Sums products as Einstein's notation says: `einsum("bij,bjk->bik", {a, b})`. A letter that
/// repeats in one operand takes a diagonal, and `...` stands for axes that broadcast. Without `->`
/// the result has those axes and then the letters that occur once, sorted. It chooses the order
/// of the products, and keeps the intermediates of half operands in float32.
Tensor einsum(std::string_view equation, TensorList operands);

}  // namespace spool
