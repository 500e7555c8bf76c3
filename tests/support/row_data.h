#pragma once

// The inputs and expected results of a row, for its fixed samples and its random calls alike.

#include "tests/support/op_table.h"

namespace spool::test {

enum class Values {
  ordinary,
  /// Half of them are NaN, infinite, zero or ±1.
  special,
  /// A few are, so that most sums are still finite.
  few_special,
  /// Constant along one axis, so that it can have a stride of 0.
  repeating,
  /// From the part of each input's range above zero, so that sums grow.
  positive
};

Arrays draw_inputs(const Row& row, const Sample& sample, DType dtype, Values kind, Random& random);
/// The same values, with float64 in place of the dtype under test.
Arrays in_float64(const Row& row, Arrays inputs);
/// The reference's result, as the op would store it for inputs of `dtype`.
Array expected_result(const Row& row, const Arrays& inputs, DType dtype);

bool is_differentiable(const Row& row);
/// Whether the gradient of input `i` is checked.
bool is_variable(const Row& row, size_t i);
bool contains(const DTypes& dtypes, DType dtype);

}  // namespace spool::test
