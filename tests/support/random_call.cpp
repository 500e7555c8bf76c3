#include "tests/support/random_call.h"

#include <spool/autograd/backward.h>
#include <spool/ops/shape/shaping.h>
#include <spool/runtime/runtime.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>

#include "tests/support/thread_count.h"

namespace spool::test {

namespace {

using detail::format_message;
using detail::is_half;

DType draw_dtype(const DTypes& dtypes, Sampler& sampler) {
  // float32 has most of the tuned kernels.
  const DType usual =
      sampler.one_of({float32, float32, float32, float32, float64, float16, bfloat16});
  if (contains(dtypes, usual) && sampler.chance(0.85)) return usual;
  return dtypes[sampler.integer(0, std::ssize(dtypes) - 1)];
}

Layout draw_layout(Sampler& sampler) {
  using enum Layout;
  if (sampler.chance(0.45)) return contiguous;
  return sampler.one_of({transposed, channels_last, channels_last, column_major, column_major,
                         interleaved, offset, stepped, reversed});
}

Array noise(const Shape& shape, double low, double high, DType dtype, Random& random) {
  Array x = filled(shape, 0);
  x.dtype = dtype;
  for (double& value : x.values) value = random.uniform(low, high);
  store_as(dtype, x.values);
  return x;
}

double root_mean_square(const Array& x) {
  double squares = 0;
  int64_t count = 0;
  for (const double value : x.values) {
    if (!std::isfinite(value)) continue;
    squares += value * value;
    ++count;
  }
  return count == 0 ? 0 : std::sqrt(squares / static_cast<double>(count));
}

// Note [Tolerances of random calls]
// Rounding in a sum follows the size of its partial sums, and not that of a result which happens to
// cancel. The root mean square of all the results stands for that size. Where they are too few for
// it, the size of a sum of random terms does.
//
// A long sum may be off by `sum_error` of this, which is an eighth of float16's epsilon and far
// less than one missing term. On top of it a half is allowed only its last few roundings, whatever
// the length, so a sum of some hundreds of terms that is kept in half precision fails.

constexpr int64_t enough_results = 64;

/// Equal terms all round the same way, so their error grows with their number.
double sum_error(DType dtype, int64_t equal_terms) {
  const double drift =
      static_cast<double>(equal_terms) * epsilon_of(dtype == float64 ? float64 : float32) / 4;
  return (dtype == float64 ? 1e-11 : 0x1p-13) + drift;
}

double smallest_normal(DType dtype) { return dtype == float16 ? 0x1p-14 : 0x1p-126; }

double ratio(int64_t a, int64_t b) {
  return static_cast<double>(a) / static_cast<double>(std::max<int64_t>(b, 1));
}

Tolerance result_tolerance(const Row& row, const Array& expected, int64_t largest_input,
                           double error) {
  const DType dtype = expected.dtype;
  if (row.ulps == 0 || !is_floating_point(dtype)) return {};
  double scale = row.magnitude;
  if (row.magnitude >= 1) {
    const bool are_few = expected.numel() < enough_results;
    const double terms = are_few ? ratio(largest_input, expected.numel()) : 1;
    scale = std::max(root_mean_square(expected), std::sqrt(std::max(terms, 1.0)));
  }
  if (!is_half(dtype)) return {error, scale};
  return {row.half_ulps * epsilon_of(dtype) + error,
          std::max(std::min(scale, row.magnitude), smallest_normal(dtype)), error * scale};
}

Tolerance gradient_tolerance(const Row& row, DType dtype, const Array& standard, const Array& seed,
                             double error) {
  const double uses = ratio(seed.numel(), standard.numel());
  const double random_sum = root_mean_square(seed) * std::min(uses, std::sqrt(uses));
  double scale = root_mean_square(standard);
  if (standard.numel() < enough_results) scale = std::max(scale, 4 * random_sum);
  // A gradient may cancel everywhere, as that of a softmax over one element does.
  const double cancelled = error / 4 * random_sum;
  const double roundings = is_half(dtype) ? row.half_gradient_ulps * epsilon_of(dtype) : 0;
  return {error + roundings, std::max(scale, smallest_normal(dtype)), cancelled};
}

/// As `difference`, but a float16 that overflows counts as the largest one, since a sum near that
/// may round either way.
std::string saturated_difference(Array got, Array expected, Tolerance tolerance) {
  if (got.dtype == float16 && tolerance.relative > 0) {
    for (Array* x : {&got, &expected}) {
      for (double& value : x->values) value = std::clamp(value, -65504.0, 65504.0);
    }
  }
  return difference(got, expected, tolerance);
}

std::string check_unchanged(const Tensors& operands, const Arrays& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string problem = difference(to_array(operands[i]), inputs[i]);
    if (!problem.empty()) return format_message("input {} afterwards: {}", i, problem);
  }
  return {};
}

}  // namespace

RandomCall::RandomCall(const Row& row, Sample sample, Sampler& sampler)
    : row_(row), sample_(std::move(sample)), sampler_(sampler) {
  dtype_ = draw_dtype(row.dtypes, sampler);
  threads_ = sampler.one_of({1, 2, 3, 7});
  values_ = sampler.chance(0.35) ? Values::positive : Values::ordinary;
  if (sampler.chance(0.08)) values_ = Values::repeating;
  if (row.special_values && sampler.chance(0.1)) values_ = Values::few_special;
  for (size_t i = 0; i < sample_.size(); ++i)
    layouts_.push_back(values_ == Values::repeating ? Layout::broadcast : draw_layout(sampler));
  result_layout_ = draw_layout(sampler);

  if (is_differentiable(row) && is_floating_point(dtype_) && values_ != Values::few_special) {
    const double share = sampler.one_of({0.0, 0.5, 1.0, 1.0, 1.0});
    for (size_t i = 0; i < sample_.size(); ++i) {
      if (is_variable(row, i) && sampler.chance(share)) variables_.push_back(i);
    }
  }
  pass_ = sampler.one_of({Pass::fresh, Pass::fresh, Pass::onto_existing_gradients,
                          Pass::onto_existing_gradients, Pass::through_two_uses,
                          Pass::through_two_uses, Pass::recorded});
  if (sampler.chance(0.2)) form_ = Form::temporaries;
  if (row.in_place && values_ != Values::repeating && sampler.chance(0.25)) form_ = Form::in_place;
  if (row.out && variables_.empty() && sampler.chance(0.3)) form_ = Form::out;
}

std::string RandomCall::description() const {
  constexpr const char* values[] = {"ordinary", "special", "some special", "repeating", "positive"};
  constexpr const char* forms[] = {"plain", "from temporaries", "in place", "_out"};
  constexpr const char* passes[] = {"fresh", "onto existing gradients", "through two uses",
                                    "recorded"};
  std::string text =
      format_message("  {}, {} values, {}, {} threads\n", dtype_, values[static_cast<int>(values_)],
                     forms[static_cast<int>(form_)], threads_);
  for (size_t i = 0; i < sample_.size(); ++i) {
    const bool requires_grad = std::count(variables_.begin(), variables_.end(), i) > 0;
    text += format_message("  input {}: {} {}{}\n", i, sample_[i], layouts_[i],
                           requires_grad ? ", requires grad" : "");
  }
  if (!row_.options.empty()) text += format_message("  options: {}\n", row_.options);
  if (form_ == Form::out) text += format_message("  out: {}\n", result_layout_);
  if (!variables_.empty()) {
    text += format_message("  backward: {}, with a {} seed\n", passes[static_cast<int>(pass_)],
                           result_layout_);
  }
  return text;
}

std::string RandomCall::find_problem() {
  const Arrays inputs = draw_inputs(row_, sample_, dtype_, values_, sampler_);
  const Array expected = expected_result(row_, inputs, dtype_);
  if (form_ == Form::in_place &&
      (inputs[0].shape != expected.shape || inputs[0].dtype != expected.dtype)) {
    form_ = Form::plain;
  }
  const ThreadCount count(threads_);
  return variables_.empty() ? check_without_gradients(inputs, expected)
                            : check_with_gradients(inputs, expected);
}

int64_t RandomCall::largest_input() const {
  int64_t largest = 0;
  for (const Shape& shape : sample_) largest = std::max(largest, count_of(shape));
  return largest;
}

Tensors RandomCall::operands(const Arrays& inputs) const {
  Tensors tensors;
  for (size_t i = 0; i < inputs.size(); ++i) tensors.push_back(to_tensor(inputs[i], layouts_[i]));
  return tensors;
}

Tensor RandomCall::call(Tensors operands, const Array& expected) const {
  if (form_ == Form::out) {
    const Array old = {expected.shape, Line(expected.numel(), 77), expected.dtype};
    return row_.out(to_tensor(old, result_layout_), operands);
  }
  if (form_ == Form::in_place) {
    operands[0] = operands[0].clone();
    row_.in_place(operands);
    return operands[0];
  }
  if (form_ == Form::temporaries) {
    for (Tensor& each : operands) each = each.clone();
  }
  return row_.op(std::move(operands));
}

std::string RandomCall::check_result(const Tensor& result, const Array& expected) const {
  if (result.dtype() != expected.dtype)
    return format_message("the result is {}, not {}", result.dtype(), expected.dtype);
  const double error = sum_error(expected.dtype, equal_terms());
  const std::string problem = saturated_difference(
      to_array(result), expected, result_tolerance(row_, expected, largest_input(), error));
  return problem.empty() ? problem : "the result: " + problem;
}

std::string RandomCall::check_without_gradients(const Arrays& inputs, const Array& expected) {
  const Tensors tensors = operands(inputs);
  const std::string problem = check_result(call(tensors, expected), expected);
  return problem.empty() ? check_unchanged(tensors, inputs) : problem;
}

std::string RandomCall::check_with_gradients(const Arrays& inputs, const Array& expected) {
  const Tensors tensors = operands(inputs);
  for (const size_t i : variables_) tensors[i].requires_grad_();
  Tensor y = call(tensors, expected);
  if (std::string problem = check_result(y, expected); !problem.empty()) return problem;

  const double lowest = values_ == Values::positive ? 0 : -1;
  const Array seed = noise(expected.shape, lowest, 1, expected.dtype, sampler_);
  const Arrays standards = float64_gradients(inputs, seed);
  if (dtype_ == float64) {
    if (std::string problem = check_slope(inputs, expected, seed, standards); !problem.empty())
      return problem;
  }

  Arrays totals = standards;
  const Tensor given = to_tensor(seed, result_layout_);
  for (size_t v = 0; v < variables_.size(); ++v) {
    Array& total = totals[v];
    if (pass_ == Pass::through_two_uses) {
      for (double& value : total.values) value *= 2;
    } else if (pass_ == Pass::onto_existing_gradients) {
      // Nothing is added to a gradient that overflows by itself.
      const bool overflows = std::ranges::any_of(
          total.values, [&](double value) { return std::isinf(stored_as(dtype_, 2 * value)); });
      const double size = overflows ? 0 : root_mean_square(total);
      const Array old = noise(total.shape, -size, size, dtype_, sampler_);
      const bool is_like_leaf = values_ != Values::repeating && sampler_.chance(0.7);
      tensors[variables_[v]].set_grad(
          to_tensor(old, is_like_leaf ? layouts_[variables_[v]] : result_layout_));
      for (int64_t i = 0; i < total.numel(); ++i) total.values[i] += old.values[i];
    }
  }
  Tensors leaves;
  for (const size_t i : variables_) leaves.push_back(tensors[i]);
  Tensors gradients;
  if (pass_ == Pass::through_two_uses) {
    gradients = grad({y, call(tensors, expected)}, leaves, {.grad_outputs = {given, given}});
  } else if (pass_ == Pass::recorded) {
    gradients = grad(y, leaves, {.grad_outputs = {given}, .create_graph = true});
  } else {
    y.backward(given);
    for (const Tensor& leaf : leaves) gradients.push_back(leaf.grad());
  }

  for (size_t v = 0; v < variables_.size(); ++v) {
    const std::string problem =
        !gradients[v].defined() || gradients[v].dtype() != dtype_
            ? "it is missing or has another dtype"
            : saturated_difference(to_array(gradients[v]), totals[v],
                                   gradient_tolerance(row_, dtype_, totals[v], seed,
                                                      sum_error(dtype_, equal_terms())));
    if (!problem.empty())
      return format_message("the gradient of input {}: {}", variables_[v], problem);
  }
  if (!difference(to_array(given), seed).empty()) return "backward changed its seed";
  return check_unchanged(tensors, inputs);
}

Arrays RandomCall::float64_gradients(const Arrays& inputs, const Array& seed) const {
  const ThreadCount one(1);
  Tensors tensors;
  for (const Array& each : in_float64(row_, inputs)) tensors.push_back(to_tensor(each));
  Tensors leaves;
  for (const size_t i : variables_) leaves.push_back(tensors[i].requires_grad_());
  const Tensor y = row_.op(tensors);
  const Tensor given = to_tensor({seed.shape, seed.values, y.dtype()});
  Arrays gradients;
  for (const Tensor& each : grad(y, leaves, {.grad_outputs = {given}, .create_graph = true}))
    gradients.push_back(to_array(each));
  return gradients;
}

std::string RandomCall::check_slope(const Arrays& inputs, const Array& result, const Array& seed,
                                    const Arrays& gradients) {
  // Repeated values tie, and several that tie have no slope.
  if (values_ == Values::repeating) return {};
  constexpr double step = 0x1p-26;
  Arrays ahead = inputs;
  Arrays behind = inputs;
  double claimed = 0;
  double squares = 0;
  for (size_t v = 0; v < variables_.size(); ++v) {
    for (int64_t i = 0; i < gradients[v].numel(); ++i) {
      const double direction = sampler_.uniform(-1, 1);
      ahead[variables_[v]].values[i] += step * direction;
      behind[variables_[v]].values[i] -= step * direction;
      claimed += gradients[v].values[i] * direction;
      squares += gradients[v].values[i] * gradients[v].values[i];
    }
  }
  const Array after = row_.reference(ahead);
  const Array before = row_.reference(behind);
  double slope = 0;
  double allowed = 1e-5 * std::sqrt(squares);
  for (int64_t i = 0; i < result.numel(); ++i) {
    const double right = (after.values[i] - result.values[i]) / step;
    const double left = (result.values[i] - before.values[i]) / step;
    slope += seed.values[i] * (left + right) / 2;
    // The two sides differ by a kink within the step, and by the reference's rounding.
    allowed += std::abs(seed.values[i] * (right - left));
    squares += result.values[i] * result.values[i];
  }
  allowed += 1e-5 * (std::sqrt(squares) + 1);
  if (!(std::abs(claimed - slope) > allowed)) return {};
  return format_message("the float64 gradient gives a slope of {}, and the reference {}", claimed,
                        slope);
}

}  // namespace spool::test
