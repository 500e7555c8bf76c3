// Jacobians, Hessians and their products with a vector.

#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/derivatives/derivatives.h>
#include <spool/ops/derivatives/pull_back.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

namespace spool {

using namespace detail;

namespace {

using Tensors = std::vector<Tensor>;

/// A function's value at a point, with the graph from the point to the value.
class Evaluation {
 public:
  Evaluation(const char* op, const FunctionOfMany& f, TensorList point,
             const DerivativeOptions& options)
      : op_(op), create_graph_(options.create_graph) {
    if (point.empty()) fail("{}: there are no inputs; pass at least one tensor", op);
    for (const Tensor& x : point) inputs_.push_back(variable(x));
    value_ = call_checked(op, f, inputs_);
  }

  Tensor value() const { return create_graph_ ? value_ : detach(value_); }

  Tensors vjp(const Tensor& v) const {
    if (v.defined()) {
      check_vector(v, value_, "result");
    } else if (value_.numel() != 1 || value_.is_complex()) {
      fail("{}: the result has shape {} and is {}; pass a v of that shape", op_, shape_of(value_),
           value_.dtype());
    }
    return pull_back({value_}, {v.defined() ? v : ones_like(value_)}, inputs_, create_graph_);
  }

  // The backward pass is linear in its seed, so its own derivative with respect to the seed is the
  // Jacobian.
  Tensor jvp(TensorList v) const {
    const Tensors seed = {zeros_like(value_).requires_grad_()};
    return pull_back(pull_back({value_}, seed, inputs_, true), directions(v), seed,
                     create_graph_)[0];
  }

  // The Hessian is symmetric, so vH equals Hv.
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
  /// An alias of `x` with a gradient of its own, even if the function captures `x` or gets it
  /// twice.
  Tensor variable(const Tensor& x) const {
    const CalledOp called(op_);
    if (!x.is_complex()) check_floating(op_, x);
    if (!create_graph_ || !x.requires_grad()) return detach(x).requires_grad_();
    return record(op_, detach(x), {x}, saved(), [](Tensor grad) { return grad; });
  }

  void check_vector(const Tensor& v, const Tensor& expected, const char* role) const {
    const CalledOp called(op_);
    if (shape_of(v) != shape_of(expected))
      fail("{}: v has shape {}, but must have the {}'s, {}", op_, shape_of(v), role,
           shape_of(expected));
  }

  Tensors directions(TensorList v) const {
    if (v.size() != inputs_.size())
      fail("{}: there are {} inputs and {} vectors; pass a v for each input", op_, inputs_.size(),
           v.size());
    for (size_t i = 0; i < v.size(); ++i) check_vector(v[i], inputs_[i], "input");
    return to_tensors(v);
  }

  Tensors gradient() const {
    check_not_complex(op_, value_.dtype());
    if (value_.numel() != 1)
      fail("{}: the result has shape {}, but must have one element; reduce it, as with sum", op_,
           shape_of(value_));
    return pull_back({value_}, {ones_like(value_)}, inputs_, true);
  }

  Tensors jacobian_of(const Tensor& output) const {
    // Unless the function is holomorphic, one complex number cannot hold both derivatives.
    if (output.is_complex()) {
      fail(
          "{}: the rows would be those of a {} tensor; differentiate a function of real numbers, "
          "by way of view_as_real and view_as_complex",
          op_, output.dtype());
    }
    Tensors blocks = jacobian_matrices(op_, output, inputs_, create_graph_);
    for (size_t i = 0; i < blocks.size(); ++i) {
      Shape shape = output.shape();
      for (const int64_t size : shape_of(inputs_[i])) shape.push_back(size);
      blocks[i] = reshape(blocks[i], shape);
    }
    return blocks;
  }

  const GradMode grad_mode_{true};
  const char* op_;
  bool create_graph_;
  Tensors inputs_;
  Tensor value_;
};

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

}  // namespace spool
