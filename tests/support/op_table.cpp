#include "tests/support/op_table.h"

#include <doctest/doctest.h>
#include <spool/autograd/backward.h>
#include <spool/ops/derivatives/derivatives.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "tests/support/differential.h"
#include "tests/support/row_data.h"

namespace spool::test {

namespace {

using detail::format_message;

/// A layout for the first input, and one for the others.
struct Layouts {
  Layout first;
  Layout rest;
};

constexpr Layouts plain = {Layout::contiguous, Layout::contiguous};
constexpr Layouts crossed = {Layout::transposed, Layout::reversed};

std::vector<Layouts> layouts_for(const Sample& sample, bool large) {
  using enum Layout;
  std::vector<Layouts> all = {
      plain, {transposed, contiguous}, {offset, offset}, {reversed, stepped}};
  if (!large) all.push_back({stepped, reversed});
  if (!large && sample.size() > 1) {
    all.push_back({contiguous, transposed});
    all.push_back({transposed, transposed});
  }
  if (!sample.empty() && sample[0].size() > 2) all.push_back({channels_last, channels_last});
  return all;
}

Tensors to_tensors(const Arrays& arrays, Layouts layouts) {
  Tensors tensors;
  for (const Array& each : arrays)
    tensors.push_back(to_tensor(each, tensors.empty() ? layouts.first : layouts.rest));
  return tensors;
}

double largest_of(const Array& x) {
  double largest = 0;
  for (const double value : x.values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

/// The checks of one row on one sample.
class SampleCheck {
 public:
  SampleCheck(const Row& row, const Sample& sample, bool large, int& failures)
      : row_(row), sample_(sample), large_(large), failures_(failures) {}

  void check_values(DType dtype) {
    check_forms(dtype, Values::ordinary, layouts_for(sample_, large_));
    if (large_ && dtype != float32) return;
    check_forms(dtype, Values::repeating, {{Layout::broadcast, Layout::broadcast}});
    if (row_.special_values && is_floating_point(dtype))
      check_forms(dtype, Values::special, {plain, crossed});
  }

  void check_finite_differences() {
    const Arrays inputs = draw_inputs(float64, Values::ordinary);
    int64_t elements = 0;
    for (const Array& each : inputs) elements += each.numel();
    if (elements > 100) return;
    const Tensors tensors = to_tensors(inputs, plain);
    if (require_grad(tensors).empty()) return;
    const FunctionOfMany f = [&](const Tensors& x) { return row_.op(x); };
    const GradcheckOptions options = {.atol = 1e-6, .rtol = 1e-5, .raise_exception = false};
    expect("first derivatives", float64, plain,
           [&] { return gradcheck(f, tensors, options).message; });
    if (row_.derivatives < 2) return;
    expect("second derivatives", float64, plain,
           [&] { return gradgradcheck(f, tensors, options).message; });
  }

  /// Takes the recorded float64 pass, which finite differences check, as the reference for the
  /// rest.
  void check_gradients_agree(DType dtype) {
    const Arrays inputs = draw_inputs(dtype, Values::ordinary);
    const Arrays precise = in_float64(row_, inputs);
    std::vector<size_t> variables;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_variable(row_, i)) variables.push_back(i);
    }
    if (variables.empty()) return;
    Array seed;
    Arrays expected(inputs.size());
    const bool has_standard = expect("a recorded backward pass", float64, plain, [&] {
      const Tensors tensors = to_tensors(precise, plain);
      const Tensors leaves = require_grad(tensors);
      const Tensor y = row_.op(tensors);
      seed = filled(y.shape(), 0);
      for (double& value : seed.values) value = stored_as(bfloat16, random_.uniform(-1, 1));
      const Tensors grads = gradients(y, leaves, seed, Layout::contiguous, true);
      for (size_t i = 0; i < variables.size(); ++i) expected[variables[i]] = to_array(grads[i]);
      return std::string();
    });
    if (!has_standard) return;

    const auto compare = [&](const char* what, Layouts layouts, const std::vector<size_t>& wanted,
                             const std::function<Tensor(Tensors)>& op) {
      expect(what, dtype, layouts, [&] {
        const Tensors tensors = to_tensors(inputs, layouts);
        Tensors leaves;
        for (const size_t i : wanted) leaves.push_back(tensors[i].requires_grad_());
        const Tensors grads = gradients(op(tensors), leaves, seed, layouts.rest, false);
        for (size_t i = 0; i < wanted.size(); ++i) {
          const Array& standard = expected[wanted[i]];
          const double relative = dtype == float64 ? 1e-9 : 2e-4;
          const std::string problem =
              grads[i].dtype() != leaves[i].dtype()
                  ? "it has another dtype"
                  : difference(to_array(grads[i]), standard,
                               {relative, std::max(0.1, 0.1 * largest_of(standard))});
          if (!problem.empty()) return format_message("for input {}, {}", wanted[i], problem);
        }
        return std::string();
      });
    };
    compare("the gradient", plain, variables, row_.op);
    compare("the gradient", crossed, variables, row_.op);
    if (large_) return;
    compare("the gradient through temporaries", plain, variables, [&](Tensors x) {
      for (Tensor& each : x) each = each.clone();
      return row_.op(std::move(x));
    });
    for (size_t i = 0; i < variables.size() && variables.size() > 1; ++i)
      compare("the gradient of one input alone", plain, {variables[i]}, row_.op);
    if (row_.in_place && seed.shape == inputs[0].shape) {
      compare("the gradient of the in-place form", plain, variables, [&](Tensors x) {
        x[0] = x[0].clone();
        row_.in_place(x);
        return x[0];
      });
    }
  }

 private:
  Tensors require_grad(const Tensors& tensors) const {
    Tensors leaves;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (is_variable(row_, i)) leaves.push_back(tensors[i].requires_grad_());
    }
    return leaves;
  }

  static Tensors gradients(const Tensor& y, const Tensors& leaves, Array seed, Layout layout,
                           bool create_graph) {
    seed.dtype = y.dtype();
    const Tensor given = to_tensor(seed, layout);
    Tensors grads = grad(y, leaves, {.grad_outputs = {given}, .create_graph = create_graph});
    if (!difference(to_array(given), seed).empty()) throw Error("backward changed its seed");
    return grads;
  }

  Arrays draw_inputs(DType dtype, Values kind) {
    return test::draw_inputs(row_, sample_, dtype, kind, random_);
  }

  Tolerance tolerance_for(DType dtype) const {
    if (row_.ulps == 0) return {};
    if (dtype != float16 && dtype != bfloat16)
      return {row_.ulps * epsilon_of(dtype), row_.magnitude};
    constexpr double smallest_normal_float16 = 0x1p-14;
    return {row_.half_ulps * epsilon_of(dtype) + row_.ulps * epsilon_of(float32),
            std::max(row_.magnitude, smallest_normal_float16)};
  }

  std::string mismatch(const Tensor& got, const Array& expected) const {
    if (got.dtype() != expected.dtype)
      return format_message("the dtype is {}, not {}", got.dtype(), expected.dtype);
    if (got.device() != test_device()) return format_message("it is on {}", got.device());
    return difference(to_array(got), expected, tolerance_for(expected.dtype));
  }

  /// For a form that was to write `expected` to `target`, and nothing to the memory around it.
  std::string write_mismatch(const Placed& target, Layout layout, const Tensor& returned,
                             const Array& expected) const {
    if (returned.data_ptr() != target.tensor.data_ptr()) return "it did not return its target";
    std::string problem = mismatch(target.tensor, expected);
    if (!problem.empty() || target.memory.numel() == target.tensor.numel()) return problem;
    const Tensor untouched = place(to_array(target.tensor), layout).memory;
    problem = difference(to_array(target.memory), to_array(untouched));
    return problem.empty() ? problem : "it wrote outside its target: " + problem;
  }

  void check_forms(DType dtype, Values kind, const std::vector<Layouts>& all_layouts) {
    const Arrays inputs = draw_inputs(dtype, kind);
    const Array expected = expected_result(row_, inputs, dtype);
    const bool fits_first =
        !inputs.empty() && inputs[0].shape == expected.shape && inputs[0].dtype == expected.dtype;

    for (const Layouts layouts : all_layouts) {
      const Tensors tensors = to_tensors(inputs, layouts);
      const bool is_right =
          expect(kind == Values::special ? "the result on special values" : "the result", dtype,
                 layouts, [&] { return mismatch(row_.op(tensors), expected); });
      if (!is_right) return;
      if (large_ && (dtype != float32 || kind != Values::ordinary)) continue;
      if (layouts.first <= Layout::channels_last) {
        expect("the result from temporaries", dtype, layouts,
               [&] { return mismatch(row_.op(to_tensors(inputs, layouts)), expected); });
      }
      if (row_.out) {
        const Layout layout = kind == Values::repeating ? Layout::contiguous : layouts.rest;
        expect("the _out form", dtype, layouts, [&] {
          const Placed out =
              place({expected.shape, Line(expected.numel(), 77), expected.dtype}, layout);
          return write_mismatch(out, layout, row_.out(out.tensor, tensors), expected);
        });
      }
      if (row_.in_place && fits_first) {
        const Layout layout = kind == Values::repeating ? Layout::contiguous : layouts.first;
        expect("the in-place form", dtype, layouts, [&] {
          const Placed target = place(inputs[0], layout);
          Tensors operands = tensors;
          operands[0] = target.tensor;
          return write_mismatch(target, layout, row_.in_place(operands), expected);
        });
      }
      for (size_t i = 0; i < inputs.size(); ++i) {
        expect("an input afterwards", dtype, layouts,
               [&] { return difference(to_array(tensors[i]), inputs[i]); });
      }
    }
  }

  /// `find_problem` returns an empty string if all is well. One fault tends to fail hundreds of
  /// checks, so a row stops after the first few.
  bool expect(const char* what, DType dtype, Layouts layouts,
              const std::function<std::string()>& find_problem) {
    constexpr int most_failures = 3;
    if (failures_ >= most_failures) return false;
    std::string problem;
    try {
      problem = find_problem();
    } catch (const Error& error) {
      problem = format_message("it threw \"{}\"", error.what());
    }
    if (!problem.empty()) {
      ++failures_;
      std::string operands;
      for (const Shape& shape : sample_) {
        operands +=
            format_message(" {} {}", operands.empty() ? layouts.first : layouts.rest, shape);
      }
      problem = format_message("{}, for {}{}: {}", what, dtype, operands, problem);
    }
    CHECK_MESSAGE(problem.empty(), problem);
    return problem.empty();
  }

  const Row& row_;
  const Sample& sample_;
  bool large_;
  int& failures_;
  Random random_{1};
};

/// A dtype for each path through the kernels: float32, float64, a half and an integer.
DTypes dtypes_for_large_samples(const DTypes& dtypes) {
  DTypes chosen;
  for (const DType dtype : {float32, float64, bfloat16, int64, uint8}) {
    if (contains(dtypes, dtype) && chosen.size() < 4) chosen.push_back(dtype);
  }
  return chosen.empty() ? dtypes : chosen;
}

}  // namespace

void check_row(const Row& row) {
  require_op_rows();
  REQUIRE(row.samples.size() + row.large.size() > 0);
  if (is_differential_run()) return check_resized_samples(row);

  // A variant leaves out what cannot differ from the plain run: the rules are the same for each
  // instruction set and under the sanitizers, and buffer reuse does not depend on the size.
  const bool isa_variant = std::getenv("SPOOL_CPU_ISA") != nullptr || runs_slowly;
  const bool lending_variant = std::getenv("SPOOL_BUFFER_LENDING") != nullptr;
  const bool differentiable = is_differentiable(row);
  const DType usual = contains(row.dtypes, float32) ? float32 : float64;

  int failures = 0;
  for (const Sample& sample : row.samples) {
    SampleCheck check(row, sample, false, failures);
    for (const DType dtype : row.dtypes) check.check_values(dtype);
    if (!differentiable) continue;
    check.check_gradients_agree(float64);
    if (usual != float64) check.check_gradients_agree(usual);
    if (!isa_variant) check.check_finite_differences();
  }
  if (lending_variant) return;
  for (const Sample& sample : row.large) {
    SampleCheck check(row, sample, true, failures);
    for (const DType dtype : isa_variant&& contains(row.dtypes, usual)
                                 ? DTypes{usual}
                                 : dtypes_for_large_samples(row.dtypes))
      check.check_values(dtype);
    if (differentiable) check.check_gradients_agree(usual);
  }
}

}  // namespace spool::test
