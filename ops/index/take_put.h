#pragma once

// What every op that indexes by tensors is made of: see Note [Indexed operands]. The K indices are
// int64 and on the table's device.

#include <spool/autograd/record.h>
#include <spool/tensor/tensor.h>

namespace spool::detail {

/// The elements of `table` that `indices` pick, differentiably. The result has the shape that the
/// indices and the table's remaining axes broadcast to, which must have K fewer axes than the
/// table.
Tensor take(const char* op, const Tensor& table, TensorList indices, bool wrap_negative = true);

/// Writes or adds `values` to those elements, differentiably. The values have the table's dtype and
/// broadcast to the shape that `take` would give. If an index is invalid nothing is written.
void put(const char* op, const Tensor& table, TensorList indices, const Tensor& values,
         bool accumulate, bool wrap_negative = true);

/// `gather` and `scatter_` or `scatter_add_` under another op's name, for operands whose shapes are
/// known to fit. `values` has the shape of `index` and the dtype of `x`.
Tensor take_along(const char* op, const Tensor& x, int64_t axis, const Tensor& index);
Tensor take_along_into(const char* op, const Tensor& out, const Tensor& x, int64_t axis,
                       const Tensor& index);
void put_along(const char* op, const Tensor& x, int64_t axis, const Tensor& index,
               const Tensor& values, bool accumulate);
/// The rule of `take_along`: adds `grad` to the gradient of input 0.
void take_along_backward(const char* op, Step& step, int64_t axis, const Tensor& index,
                         const Tensor& grad);
/// `take_along` and its `index`, which has size 1 on `axis`; both lose that axis unless `keepdim`.
ValuesAndIndices take_one_along(const char* op, const Tensor& x, int64_t axis, const Tensor& index,
                                bool keepdim);

/// The row-major positions, as int64, of the true elements of a bool `mask`.
Tensor true_positions(const Tensor& mask);

}  // namespace spool::detail
