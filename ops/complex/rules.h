#pragma once

// How elementwise ops are differentiated for complex operands: see Note [Complex gradients].

#include <spool/backends/math/complex_formulas.h>
#include <spool/ops/elementwise/pointwise.h>

namespace spool::detail {

/// An op of `formula::ComplexOnly`, whose rules are used as they are.
template <class F>
constexpr Pointwise complex_pointwise(const char* name, Derivative a, Derivative b = {}) {
  const int arity = b.rule != nullptr ? 2 : 1;
  return {name, Typing::same, formula::complex_id<F>, formula::Types{}, arity, false, {a, b}};
}

/// The gradient of an `operand` of an op that computed in a complex dtype.
Tensor differentiate_complex(const Pointwise& op, size_t operand, Tensor grad, const Values& v);

/// `z`, which is complex, times the conjugate of `w`, in one pass.
Tensor mul_conj(Tensor z, const Operand& w);

}  // namespace spool::detail
