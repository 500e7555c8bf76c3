#pragma once

// Rows that check an op against a reference; tests/ops/table/table.h lists the ops themselves. A
// row names an op, its sample shapes and a plain reference. To add one, put a test case in a file
// of tests/ops (fields in the order of `Row`; most have a default):
//
//   OP_ROWS("sum along the last axis") {
//     check_row({.op = [](const Tensors& x) { return sum(x[0], -1); },
//                .reference = [](const Arrays& x) { return reduce_over(x[0], -1, false, total); },
//                .samples = {{{7}}, {{3, 5}}, {{2, 0}}},   // each is a shape for each input
//                .large = {{{40, 1031}}},
//                .result = integers_to_int64});
//   }
//
// From the row come, on `test_device()`:
// - shape, dtype and values for each sample, dtype and layout, and that the inputs do not change;
// - the same for operands that are temporaries, and for the in-place and _out forms, which must
//   write nothing outside their target;
// - first and second derivatives against finite differences, in float64, on the small samples;
// - on every sample, that the gradient does not depend on the dtype, the layout, create_graph, the
//   in-place form, or which other inputs require grad.
//
// The differential test (differential.h) also calls every row at random sizes. An op that has
// options, or whose shapes depend on each other, adds `check_drawn_rows` to have those drawn too.
//
// An op with several results takes a row for each; a loop over an op's arguments makes more rows.
// `-tc='sum*'` runs one. The environment picks the variant, and CTest runs each:
// SPOOL_CPU_ISA=avx512|avx2|sse4|portable, SPOOL_BUFFER_LENDING=0, SPOOL_TEST_DEVICE=cuda.

#include <doctest/doctest.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/array.h"
#include "tests/support/device.h"
#include "tests/support/sampler.h"

/// A test case that holds rows. The differential test runs only these.
#define OP_ROWS(name) TEST_CASE(name* doctest::test_suite(spool::test::op_table_suite))

namespace spool::test {

inline constexpr const char* op_table_suite = "op table";

using DTypes = std::vector<DType>;
inline const DTypes floating_dtypes = {float16, bfloat16, float32, float64};
inline const DTypes integer_dtypes = {uint8, int8, int16, int32, int64};
inline const DTypes integer_and_bool_dtypes = {bool_, uint8, int8, int16, int32, int64};
inline const DTypes numeric_dtypes = {uint8,   int8,     int16,   int32,  int64,
                                      float16, bfloat16, float32, float64};
inline const DTypes all_dtypes = {bool_, uint8,   int8,     int16,   int32,
                                  int64, float16, bfloat16, float32, float64};

// The dtype of a result, from that of the inputs.
inline DType same_dtype(DType dtype) { return dtype; }
inline DType integers_to_float32(DType dtype) { return is_floating_point(dtype) ? dtype : float32; }
inline DType integers_to_int64(DType dtype) { return is_floating_point(dtype) ? dtype : int64; }
inline DType always_bool(DType) { return bool_; }
inline DType always_int64(DType) { return int64; }

/// How to draw the values of one input.
struct Input {
  /// Integer dtypes get the whole numbers in this range that they can hold, both ends included.
  double low = -3;
  double high = 3;
  /// Set for an input, such as an index or a mask, that does not follow the dtype under test.
  std::optional<DType> dtype = {};
  /// Keeps the values at least 0.5 from zero, as for a divisor.
  bool nonzero = false;
  bool differentiable = true;
};

/// A shape for each input.
using Sample = std::vector<Shape>;

struct Row {
  /// It may take the tensors by value and move them into the op, to test the reuse of their memory.
  std::function<Tensor(Tensors)> op = {};
  /// Computes in double. The harness rounds or wraps the result to its dtype.
  std::function<Array(const Arrays&)> reference = {};
  /// Run for every dtype. Those with at most 100 elements in all get finite differences too.
  std::vector<Sample> samples = {};
  /// Sizes past the thresholds for tiles (1024 elements) and threads (32768), for fewer dtypes.
  std::vector<Sample> large = {};
  DTypes dtypes = all_dtypes;
  std::function<DType(DType)> result = same_dtype;
  /// Inputs beyond this list get the default.
  std::vector<Input> inputs = {};
  /// Adjusts the drawn values, as to bring indices into range or to sort a sequence.
  std::function<void(Arrays&)> prepare = {};
  /// Adds a run with NaN, the infinities and both zeros among the floating inputs.
  bool special_values = false;
  /// A result may be off by `ulps` * epsilon * max(|the reference|, `magnitude`); 0 is exact.
  double ulps = 8;
  double magnitude = 1;
  /// The same for float16 and bfloat16, on top of the error that float32 is allowed.
  double half_ulps = 1;
  /// The same for the gradient of a half in a random call.
  double half_gradient_ulps = 4;
  /// Overwrites the first tensor. It is run where that has the shape and dtype of the result.
  std::function<Tensor(const Tensors&)> in_place = {};
  std::function<Tensor(const Tensor& out, const Tensors&)> out = {};
  /// The highest order of derivative to check: 0, 1 or 2.
  int derivatives = 2;
  /// Whether the row still holds when each size above 1 in a sample is replaced, equal sizes by
  /// equal ones. No size falls below the lesser of 5 and what it was.
  bool resizable = true;
  /// The options of a drawn row, for the report of a failure.
  std::string options = {};
};

/// Runs every check that follows from the row, inside the current test case.
void check_row(const Row& row);

/// Checks random calls, each of a fresh row from `draw` that has one sample. `weight` multiplies
/// their number, for an op with many paths. Outside the differential test they are few and small.
void check_drawn_rows(const std::function<Row(Sampler&)>& draw, int weight = 1);

}  // namespace spool::test
