#include "tests/support/row_data.h"

#include <algorithm>
#include <cmath>

namespace spool::test {

namespace {

Input input_at(const Row& row, size_t i) { return i < row.inputs.size() ? row.inputs[i] : Input{}; }

double draw(const Input& input, DType dtype, Random& random) {
  if (dtype == bool_) return input.nonzero ? 1 : static_cast<double>(random.integer(0, 1));
  if (is_floating_point(dtype)) {
    const double value = random.uniform(input.low, input.high);
    return input.nonzero && std::abs(value) < 0.5 ? value + std::copysign(0.5, value) : value;
  }
  const auto low = static_cast<int64_t>(std::ceil(std::max(input.low, dtype == uint8 ? 0 : -1e15)));
  const int64_t value = random.integer(low, std::max(low, static_cast<int64_t>(input.high)));
  return input.nonzero && value == 0 ? 1 : static_cast<double>(value);
}

/// Replaces about one value in `period`.
void add_special_values(Array& x, int64_t period, Random& random) {
  constexpr double special[] = {NAN, INFINITY, -INFINITY, 0.0, -0.0, 1, -1};
  for (double& value : x.values) {
    if (random.integer(0, period - 1) == 0)
      value = special[random.integer(0, std::size(special) - 1)];
  }
}

void repeat_along(Array& x, int64_t axis) {
  x.values = generate(x.shape, [&](Shape index) {
               index[axis] = 0;
               return x.at(index);
             }).values;
}

}  // namespace

Arrays draw_inputs(const Row& row, const Sample& sample, DType dtype, Values kind, Random& random) {
  Arrays inputs;
  for (size_t i = 0; i < sample.size(); ++i) {
    Input input = input_at(row, i);
    if (kind == Values::positive && input.high > 0) input.low = std::max(input.low, 0.0);
    Array x = filled(sample[i], 0);
    x.dtype = input.dtype.value_or(dtype);
    for (double& value : x.values) value = draw(input, x.dtype, random);
    store_as(x.dtype, x.values);
    if (is_floating_point(x.dtype)) {
      if (kind == Values::special) add_special_values(x, 2, random);
      if (kind == Values::few_special) add_special_values(x, x.numel() / 8 + 2, random);
    }
    if (kind == Values::repeating && x.ndim() > 0) repeat_along(x, random.integer(0, x.ndim() - 1));
    inputs.push_back(std::move(x));
  }
  if (!row.prepare) return inputs;
  row.prepare(inputs);
  for (Array& x : inputs) store_as(x.dtype, x.values);
  return inputs;
}

Arrays in_float64(const Row& row, Arrays inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!input_at(row, i).dtype) inputs[i].dtype = float64;
  }
  return inputs;
}

Array expected_result(const Row& row, const Arrays& inputs, DType dtype) {
  Array expected = row.reference(inputs);
  expected.dtype = row.result(dtype);
  store_as(expected.dtype, expected.values);
  return expected;
}

bool is_differentiable(const Row& row) {
  return row.derivatives > 0 && contains(row.dtypes, float64) &&
         is_floating_point(row.result(float64));
}

bool is_variable(const Row& row, size_t i) {
  return input_at(row, i).differentiable && !input_at(row, i).dtype;
}

bool contains(const DTypes& dtypes, DType dtype) {
  return std::find(dtypes.begin(), dtypes.end(), dtype) != dtypes.end();
}

}  // namespace spool::test
