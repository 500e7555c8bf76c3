// Checks the tape's derivatives against finite differences.

#include <spool/autograd/complex_views.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/derivatives/derivatives.h>
#include <spool/ops/derivatives/pull_back.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/ops/weight_cache.h>

#include <algorithm>
#include <cmath>
#include <ostream>

namespace spool {

using namespace detail;

namespace {

using Tensors = std::vector<Tensor>;

Shape index_at(int64_t position, const Shape& shape) {
  Shape index = shape;
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

/// The inputs to perturb: the caller's own, unless two elements of one share memory.
Tensors checked_inputs(const char* op, TensorList given, const GradcheckOptions& options) {
  if (!(options.eps > 0)) fail("{}: eps is {}, but must be positive", op, options.eps);
  Tensors inputs = to_tensors(given);
  bool any = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& x = inputs[i];
    if (!x.defined() || !x.requires_grad()) continue;
    any = true;
    if (real_dtype(x.dtype()) != float64)
      fail("{}: input {} is {}, too coarse for finite differences; make it float64 or complex128",
           op, i, x.dtype());
    if (overlaps_itself(shape_of(x), impl_of(x).strides)) x = clone(detach(x)).requires_grad_();
  }
  if (!any) fail("{}: no input requires grad; call requires_grad_() on those to check", op);
  return inputs;
}

Tensors requiring_grad(const Tensors& inputs) {
  Tensors variables;
  for (const Tensor& x : inputs) {
    if (x.defined() && x.requires_grad()) variables.push_back(x);
  }
  return variables;
}

/// Compares one function's Jacobian with finite differences, and adds what it finds to a report.
class Comparison {
 public:
  Comparison(const char* op, const GradcheckOptions& options) : op_(op), options_(options) {}

  /// `result` names what `f` returns. Inputs past the first `own_inputs` are the seed.
  void add(const FunctionOfMany& function, const Tensors& inputs, size_t own_inputs,
           const std::string& result) {
    // Each part of a complex number counts as an element, on a last axis of size 2.
    const FunctionOfMany f = [&](const Tensors& all) {
      return as_real(call_checked(op_, function, all));
    };
    const Tensor value = f(inputs);
    const Tensors matrices = jacobian_matrices(op_, value, requiring_grad(inputs), false);
    auto matrix = matrices.begin();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].defined() || !inputs[i].requires_grad()) continue;
      const Tensor x = as_real(detach(inputs[i]));
      const std::vector<double> from_tape = as_real(*matrix++).to_vector<double>();
      const std::vector<double> point = x.to_vector<double>();
      for (int64_t column = 0; column < x.numel(); ++column) {
        const Shape index = index_at(column, shape_of(x));
        const std::vector<double> slopes = differences(f, inputs, x, index, point[column]);
        if (std::ssize(slopes) != value.numel())
          fail("{}: the result's shape changes when element {} of input {} is nudged", op_, index,
               i);
        for (int64_t row = 0; row < value.numel(); ++row) {
          const double derivative = from_tape[row * x.numel() + column];
          if (!is_worst_so_far(derivative, slopes[row])) continue;
          worst_ = format_message(
              "element {} of {} by element {} of {}: the tape gives {} and finite differences {}",
              index_at(row, shape_of(value)), result, index,
              i < own_inputs ? format_message("input {}", i) : "the seed", derivative, slopes[row]);
        }
      }
    }
  }

  GradcheckReport finish() {
    if (report_) return report_;
    report_.message = format_message("{}: {} of {} derivatives differ. The worst is that of {}",
                                     op_, report_.mismatches, report_.compared, worst_);
    if (options_.raise_exception) throw Error(report_.message);
    return report_;
  }

 private:
  /// The slope of each element of the result along one element of `x`, whose value is `centre`.
  std::vector<double> differences(const FunctionOfMany& f, const Tensors& inputs, const Tensor& x,
                                  const Shape& index, double centre) const {
    Window place;
    for (int64_t axis = 0; axis < index.size(); ++axis)
      place.offset += index[axis] * impl_of(x).strides[axis];
    const Tensor element = alias(x, place);
    const auto value_at = [&](double position) {
      launch_fill(op_, element, position);
      return f(inputs).to_vector<double>();
    };
    // The old value is restored exactly, so a graph that saved `x` earlier can still run.
    Storage& storage = *impl_of(x).storage;
    const auto restore = [&, version = storage.version()] {
      launch_fill(op_, element, centre);
      storage.restore_version(version);
      // Other values will get the versions that were just taken back.
      empty_weight_cache();
    };
    std::vector<double> above;
    std::vector<double> below;
    try {
      above = value_at(centre + options_.eps);
      below = value_at(centre - options_.eps);
    } catch (...) {
      restore();
      throw;
    }
    restore();
    above.resize(std::min(above.size(), below.size()));
    for (size_t i = 0; i < above.size(); ++i) above[i] = (above[i] - below[i]) / (2 * options_.eps);
    return above;
  }

  /// Counts one comparison. A NaN or an infinity on either side is a mismatch, and the worst kind.
  bool is_worst_so_far(double derivative, double slope) {
    ++report_.compared;
    const double error = std::abs(derivative - slope);
    if (std::isfinite(error) && error <= options_.atol + options_.rtol * std::abs(slope))
      return false;
    ++report_.mismatches;
    const double size = std::isnan(error) ? HUGE_VAL : error;
    if (size <= largest_error_) return false;
    largest_error_ = size;
    return true;
  }

  const char* op_;
  GradcheckOptions options_;
  GradcheckReport report_;
  double largest_error_ = -1;
  std::string worst_;
};

/// Unequal values, so that errors do not cancel. It draws nothing from the user's generator.
Tensor nonuniform_seed(const Tensor& like) {
  if (like.is_complex()) return detach(as_complex(nonuniform_seed(as_real(like)))).requires_grad_();
  std::vector<double> values(like.numel());
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(1 + 2.4 * static_cast<double>(i));
  return detach(reshape(tensor(values, {float64, like.device()}), shape_of(like))).requires_grad_();
}

}  // namespace

GradcheckReport gradcheck(const FunctionOfMany& f, TensorList inputs,
                          const GradcheckOptions& options) {
  const GradMode grad_mode(true);
  Comparison comparison("gradcheck", options);
  comparison.add(f, checked_inputs("gradcheck", inputs, options), inputs.size(), "the result");
  return comparison.finish();
}

GradcheckReport gradgradcheck(const FunctionOfMany& f, TensorList inputs,
                              const GradcheckOptions& options) {
  constexpr const char* op = "gradgradcheck";
  const GradMode grad_mode(true);
  const Tensors point = checked_inputs(op, inputs, options);
  Tensors point_and_seed = point;
  point_and_seed.push_back(nonuniform_seed(call_checked(op, f, point)));
  Comparison comparison(op, options);
  for (size_t i = 0; i < point.size(); ++i) {
    if (!point[i].defined() || !point[i].requires_grad()) continue;
    const auto gradient = [&](const Tensors& all) {
      const Tensor value = call_checked(op, f, point);
      return pull_back({value}, {to(all.back(), value.dtype())}, {point[i]}, true)[0];
    };
    comparison.add(gradient, point_and_seed, point.size(),
                   format_message("the gradient of input {}", i));
  }
  return comparison.finish();
}

GradcheckReport gradcheck(const FunctionOfOne& f, const Tensor& x,
                          const GradcheckOptions& options) {
  return gradcheck(of_many(f), {x}, options);
}

GradcheckReport gradgradcheck(const FunctionOfOne& f, const Tensor& x,
                              const GradcheckOptions& options) {
  return gradgradcheck(of_many(f), {x}, options);
}

std::ostream& operator<<(std::ostream& stream, const GradcheckReport& report) {
  if (report) return stream << "all " << report.compared << " derivatives agree";
  return stream << report.message;
}

}  // namespace spool
