#pragma once

// Derivatives of a function at a point, and a check of them against finite differences.
//
// Each comes in two forms: for a function of one tensor, and for a function of a
// std::vector<Tensor>. Either returns one tensor. The inputs need not require grad, no tensor's
// `grad()` changes, and an input that the function ignores has a derivative of zero.

#include <spool/tensor/tensor.h>

#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

namespace spool {

using FunctionOfOne = std::function<Tensor(const Tensor&)>;
using FunctionOfMany = std::function<Tensor(const std::vector<Tensor>&)>;

struct DerivativeOptions {
  /// Records the results, so that they can be differentiated in turn.
  bool create_graph = false;
};

/// A function's value, and one of its derivatives multiplied by a vector.
struct ValueAndProduct {
  Tensor value;
  Tensor product;
};
/// The same with a product for each input.
struct ValueAndProducts {
  Tensor value;
  std::vector<Tensor> products;
};

/// `v`, shaped as the result, times the Jacobian. A result of one element needs no `v`.
ValueAndProduct vjp(const FunctionOfOne& f, const Tensor& x, const Tensor& v = {},
                    const DerivativeOptions& options = {});
ValueAndProducts vjp(const FunctionOfMany& f, TensorList inputs, const Tensor& v = {},
                     const DerivativeOptions& options = {});

/// The Jacobian times `v`, shaped as the input: how the result changes in that direction.
ValueAndProduct jvp(const FunctionOfOne& f, const Tensor& x, const Tensor& v,
                    const DerivativeOptions& options = {});
ValueAndProduct jvp(const FunctionOfMany& f, TensorList inputs, TensorList v,
                    const DerivativeOptions& options = {});

/// The Hessian of a function with a result of one element, times `v`, shaped as the input.
ValueAndProduct hvp(const FunctionOfOne& f, const Tensor& x, const Tensor& v,
                    const DerivativeOptions& options = {});
ValueAndProducts hvp(const FunctionOfMany& f, TensorList inputs, TensorList v,
                     const DerivativeOptions& options = {});

/// Every first derivative: the result's axes, then the input's.
Tensor jacobian(const FunctionOfOne& f, const Tensor& x, const DerivativeOptions& options = {});
std::vector<Tensor> jacobian(const FunctionOfMany& f, TensorList inputs,
                             const DerivativeOptions& options = {});

/// Every second derivative of a function with a result of one element: the input's axes, twice.
Tensor hessian(const FunctionOfOne& f, const Tensor& x, const DerivativeOptions& options = {});
/// Block [i][j] has the axes of input i, then those of input j.
std::vector<std::vector<Tensor>> hessian(const FunctionOfMany& f, TensorList inputs,
                                         const DerivativeOptions& options = {});

struct GradcheckOptions {
  /// The step of the central differences.
  double eps = 1e-6;
  /// A derivative may be off by `atol` + `rtol` * |the finite difference|.
  double atol = 1e-5;
  double rtol = 1e-3;
  /// Throws the report as an Error if the check fails, as PyTorch does.
  bool raise_exception = true;
};

/// What a check found. It converts to true if the derivatives agree.
struct GradcheckReport {
  /// How many derivatives were compared, and how many of them differ.
  int64_t compared = 0;
  int64_t mismatches = 0;
  /// Names the input, the elements and both values of the worst mismatch; empty if there is none.
  std::string message = {};

  explicit operator bool() const { return mismatches == 0; }
};
std::ostream& operator<<(std::ostream& stream, const GradcheckReport& report);

/// Compares the tape's Jacobian with finite differences, for the inputs that require grad, which
/// must be float64. It perturbs each of their elements in place, runs `f` twice and puts the value
/// back, so keep them small; `f` may also reach them by another name, such as a module's
/// parameters.
GradcheckReport gradcheck(const FunctionOfOne& f, const Tensor& x,
                          const GradcheckOptions& options = {});
GradcheckReport gradcheck(const FunctionOfMany& f, TensorList inputs,
                          const GradcheckOptions& options = {});

/// The same check of the backward pass itself, and so of the second derivatives.
GradcheckReport gradgradcheck(const FunctionOfOne& f, const Tensor& x,
                              const GradcheckOptions& options = {});
GradcheckReport gradgradcheck(const FunctionOfMany& f, TensorList inputs,
                              const GradcheckOptions& options = {});

}  // namespace spool
