#pragma once

// Matrices of 8 bits: int8 values [N, K], and a scale for each `quantization_group` of a row.

#include <spool/tensor/tensor.h>

namespace spool::detail {

struct QuantizedMatrix {
  Tensor values;
  Tensor scales;
};

/// Uninitialised, for a matrix with the shape and device of `weight`.
QuantizedMatrix allocate_quantized(const Tensor& weight);
/// The nearest multiples of each group's largest magnitude over 127. A group that is not finite in
/// float32 gets a scale that is not.
QuantizedMatrix quantize_matrix(const Tensor& weight);

/// The rows `ids` of the matrix, or all of them if that is undefined.
Tensor dequantize_rows(const char* op, const QuantizedMatrix& matrix, const Tensor& ids,
                       DType dtype);

/// `linear` with a weight that gets no gradient. `x` has any floating dtype.
Tensor quantized_linear(const char* op, const Tensor& x, const QuantizedMatrix& weight,
                        const Tensor& bias);

}  // namespace spool::detail
