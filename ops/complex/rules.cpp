#include <spool/ops/complex/complex.h>
#include <spool/ops/complex/rules.h>
#include <spool/ops/elementwise/elementwise.h>

#include <utility>

namespace spool::detail {
namespace {

using V = const Values&;
namespace f = formula;

constexpr Pointwise mul_conj_op =
    complex_pointwise<f::MulConj>("mul", {uses_b, [](Tensor g, V v) { return std::move(g) * v.b; }},
                                  {uses_a, [](Tensor g, V v) { return mul_conj(v.x, g); }});

}  // namespace

Tensor mul_conj(Tensor z, const Operand& w) {
  return evaluate(mul_conj_op, std::move(z), borrowed(w));
}

Tensor differentiate_complex(const Pointwise& op, size_t operand, Tensor grad, const Values& v) {
  const auto rule = op.derivatives[operand].rule;
  switch (op.formula) {
    // Their derivatives are real.
    case f::id<f::Add>:
    case f::id<f::Sub>:
    case f::id<f::Neg>:
    case f::id<f::Where>:
      return rule(std::move(grad), v);
    case f::id<f::Mul>:
      return mul_conj(std::move(grad), operand == 0 ? v.b : v.a);
    case f::id<f::Exp>:
      return mul_conj(std::move(grad), v.result);
    case f::id<f::Abs>:
      return sgn(v.x) * grad;
    case f::id<f::Acosh>:
      // The root of the product has the wrong sign in the left half of the plane, and adding 1
      // would lose the sign of a zero on the cut.
      return mul_conj(std::move(grad), rsqrt(v.x - -1) * rsqrt(v.x - 1));
    default:
      if (op.formula >= f::All::size) return rule(std::move(grad), v);
      // The rest are holomorphic, and their real rules multiply by the derivative.
      return conj(rule(conj(std::move(grad)), v));
  }
}

}  // namespace spool::detail
