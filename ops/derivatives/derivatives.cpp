#include <spool/autograd/backward.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/derivatives/derivatives.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>

#include <algorithm>
#include <cmath>
#include <ostream>

namespace spool {

using namespace detail;

namespace {

using Tensors = std::vector<Tensor>;

FunctionOfMany of_many(const FunctionOfOne& f) {
  return [&f](const Tensors& inputs) { return f(inputs[0]); };
}

Tensors to_tensors(TensorList list) {
  Tensors tensors;
  for (const Tensor& each : list) tensors.push_back(each);
  return tensors;
}

Tensor call(const char* op, const FunctionOfMany& f, const Tensors& inputs) {
  Tensor value = f(inputs);
  if (!value.defined()) fail("{}: the function returned an undefined tensor", op);
  if (!value.is_floating_point())
    fail("{}: the function returned {}, which has no derivative", op, value.dtype());
  return value;
}

/// The gradient of the seeded `outputs` for each input: zeros where there is no path between them.
Tensors pull_back(const Tensors& outputs, const Tensors& seeds, const Tensors& inputs,
                  bool create_graph) {
  Tensors recorded;
  GradOptions options{.retain_graph = true, .create_graph = create_graph, .allow_unused = true};
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad()) continue;
    recorded.push_back(outputs[i]);
    options.grad_outputs.push_back(seeds[i]);
  }
  Tensors grads = recorded.empty() ? Tensors(inputs.size()) : grad(recorded, inputs, options);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!grads[i].defined()) grads[i] = zeros_like(inputs[i]);
  }
  return grads;
}

/// For each input, a matrix with a row for each element of `output`.
Tensors jacobian_matrices(const char* op, const Tensor& output, const Tensors& inputs,
                          bool create_graph) {
  Tensors matrices;
  if (output.numel() == 0) {
    for (const Tensor& x : inputs) matrices.push_back(zeros({0, x.numel()}, options_of(x)));
    return matrices;
  }
  std::vector<Tensors> rows(inputs.size());
  for (int64_t element = 0; element < output.numel(); ++element) {
    const Tensor seed = zeros(shape_of(output), options_of(output));
    launch_fill(op, alias(seed, {{}, {}, element}), 1);
    const Tensors grads = pull_back({output}, {seed}, inputs, create_graph);
    for (size_t i = 0; i < inputs.size(); ++i) rows[i].push_back(flatten(grads[i]));
  }
  for (const Tensors& each : rows) matrices.push_back(stack(each));
  return matrices;
}

/// A function's value at a point, with the tape between the two.
class Evaluation {
 public:
  Evaluation(const char* op, const FunctionOfMany& f, TensorList point,
             const DerivativeOptions& options)
      : op_(op), create_graph_(options.create_graph) {
    if (point.empty()) fail("{}: there are no inputs; pass at least one tensor", op);
    for (const Tensor& x : point) inputs_.push_back(variable(x));
    value_ = call(op, f, inputs_);
  }

  Tensor value() const { return create_graph_ ? value_ : detach(value_); }

  Tensors vjp(const Tensor& v) const {
    if (v.defined()) {
      check_vector(v, value_, "result");
    } else if (value_.numel() != 1) {
      fail("{}: the result has shape {}; pass a v of that shape", op_, shape_of(value_));
    }
    return pull_back({value_}, {v.defined() ? v : ones_like(value_)}, inputs_, create_graph_);
  }

  // The backward pass is linear in its seed, so its own derivative by the seed is the Jacobian.
  Tensor jvp(TensorList v) const {
    const Tensors seed = {zeros_like(value_).requires_grad_()};
    return pull_back(pull_back({value_}, seed, inputs_, true), directions(v), seed,
                     create_graph_)[0];
  }

  // The Hessian is symmetric, so a vector times it is the same as it times the vector.
  Tensors hvp(TensorList v) const {
    return pull_back(gradient(), directions(v), inputs_, create_graph_);
  }

  Tensors jacobian() const { return jacobian_of(value_); }

  std::vector<Tensors> hessian() const {
    std::vector<Tensors> blocks;
    for (const Tensor& each : gradient()) blocks.push_back(jacobian_of(each));
    return blocks;
  }

 private:
  /// A stand-in for `x` alone, also where the function captures `x` or is given it twice.
  Tensor variable(const Tensor& x) const {
    check_floating(op_, x);
    if (!create_graph_ || !x.requires_grad()) return detach(x).requires_grad_();
    return record(op_, detach(x), {x}, saved(), [](Tensor grad) { return grad; });
  }

  void check_vector(const Tensor& v, const Tensor& model, const char* role) const {
    if (shape_of(v) != shape_of(model))
      fail("{}: v has shape {}, but must have the {}'s, {}", op_, shape_of(v), role,
           shape_of(model));
  }

  Tensors directions(TensorList v) const {
    if (v.size() != inputs_.size())
      fail("{}: there are {} inputs and {} vectors; pass a v for each input", op_, inputs_.size(),
           v.size());
    for (size_t i = 0; i < v.size(); ++i) check_vector(v[i], inputs_[i], "input");
    return to_tensors(v);
  }

  Tensors gradient() const {
    if (value_.numel() != 1)
      fail("{}: the result has shape {}, but must have one element; reduce it, as with sum", op_,
           shape_of(value_));
    return pull_back({value_}, {ones_like(value_)}, inputs_, true);
  }

  Tensors jacobian_of(const Tensor& output) const {
    Tensors blocks = jacobian_matrices(op_, output, inputs_, create_graph_);
    for (size_t i = 0; i < blocks.size(); ++i) {
      Shape shape = output.shape();
      for (const int64_t size : shape_of(inputs_[i])) shape.push_back(size);
      blocks[i] = reshape(blocks[i], shape);
    }
    return blocks;
  }

  const GradMode recording_{true};
  const char* op_;
  bool create_graph_;
  Tensors inputs_;
  Tensor value_;
};

// Finite differences.

Shape index_at(int64_t position, const Shape& shape) {
  Shape index = shape;
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

/// The inputs as they will be nudged: the caller's own, unless two elements of one share memory.
Tensors checked_inputs(const char* op, TensorList given, const GradcheckOptions& options) {
  if (!(options.eps > 0)) fail("{}: eps is {}, but must be positive", op, options.eps);
  Tensors inputs = to_tensors(given);
  bool any = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& x = inputs[i];
    if (!x.defined() || !x.requires_grad()) continue;
    any = true;
    if (x.dtype() != float64)
      fail("{}: input {} is {}, too coarse for finite differences; make it float64", op, i,
           x.dtype());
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
  void add(const FunctionOfMany& f, const Tensors& inputs, size_t own_inputs,
           const std::string& result) {
    const Tensor value = call(op_, f, inputs);
    const Tensors matrices = jacobian_matrices(op_, value, requiring_grad(inputs), false);
    auto matrix = matrices.begin();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& x = inputs[i];
      if (!x.defined() || !x.requires_grad()) continue;
      const std::vector<double> from_tape = (matrix++)->to_vector<double>();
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
      return call(op_, f, inputs).to_vector<double>();
    };
    // The old value comes back exactly, so a graph that saved `x` earlier can still run.
    Storage& storage = *impl_of(x).storage;
    const auto restore = [&, version = storage.version()] {
      launch_fill(op_, element, centre);
      storage.restore_version(version);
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
Tensor uneven_seed(const Tensor& like) {
  std::vector<double> values(like.numel());
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(1 + 2.4 * static_cast<double>(i));
  return detach(reshape(tensor(values, {float64, like.device()}), shape_of(like))).requires_grad_();
}

}  // namespace

ValueAndProducts vjp(const FunctionOfMany& f, TensorList inputs, const Tensor& v,
                     const DerivativeOptions& options) {
  const Evaluation at("vjp", f, inputs, options);
  return {at.value(), at.vjp(v)};
}

ValueAndProduct jvp(const FunctionOfMany& f, TensorList inputs, TensorList v,
                    const DerivativeOptions& options) {
  const Evaluation at("jvp", f, inputs, options);
  return {at.value(), at.jvp(v)};
}

ValueAndProducts hvp(const FunctionOfMany& f, TensorList inputs, TensorList v,
                     const DerivativeOptions& options) {
  const Evaluation at("hvp", f, inputs, options);
  return {at.value(), at.hvp(v)};
}

Tensors jacobian(const FunctionOfMany& f, TensorList inputs, const DerivativeOptions& options) {
  return Evaluation("jacobian", f, inputs, options).jacobian();
}

std::vector<Tensors> hessian(const FunctionOfMany& f, TensorList inputs,
                             const DerivativeOptions& options) {
  return Evaluation("hessian", f, inputs, options).hessian();
}

GradcheckReport gradcheck(const FunctionOfMany& f, TensorList inputs,
                          const GradcheckOptions& options) {
  const GradMode recording(true);
  Comparison comparison("gradcheck", options);
  comparison.add(f, checked_inputs("gradcheck", inputs, options), inputs.size(), "the result");
  return comparison.finish();
}

GradcheckReport gradgradcheck(const FunctionOfMany& f, TensorList inputs,
                              const GradcheckOptions& options) {
  constexpr const char* op = "gradgradcheck";
  const GradMode recording(true);
  const Tensors point = checked_inputs(op, inputs, options);
  Tensors point_and_seed = point;
  point_and_seed.push_back(uneven_seed(call(op, f, point)));
  Comparison comparison(op, options);
  for (size_t i = 0; i < point.size(); ++i) {
    if (!point[i].defined() || !point[i].requires_grad()) continue;
    const auto gradient = [&](const Tensors& all) {
      const Tensor value = call(op, f, point);
      return pull_back({value}, {to(all.back(), value.dtype())}, {point[i]}, true)[0];
    };
    comparison.add(gradient, point_and_seed, point.size(),
                   format_message("the gradient of input {}", i));
  }
  return comparison.finish();
}

ValueAndProduct vjp(const FunctionOfOne& f, const Tensor& x, const Tensor& v,
                    const DerivativeOptions& options) {
  const ValueAndProducts result = vjp(of_many(f), {x}, v, options);
  return {result.value, result.products[0]};
}

ValueAndProduct jvp(const FunctionOfOne& f, const Tensor& x, const Tensor& v,
                    const DerivativeOptions& options) {
  return jvp(of_many(f), {x}, {v}, options);
}

ValueAndProduct hvp(const FunctionOfOne& f, const Tensor& x, const Tensor& v,
                    const DerivativeOptions& options) {
  const ValueAndProducts result = hvp(of_many(f), {x}, {v}, options);
  return {result.value, result.products[0]};
}

Tensor jacobian(const FunctionOfOne& f, const Tensor& x, const DerivativeOptions& options) {
  return jacobian(of_many(f), {x}, options)[0];
}

Tensor hessian(const FunctionOfOne& f, const Tensor& x, const DerivativeOptions& options) {
  return hessian(of_many(f), {x}, options)[0][0];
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
