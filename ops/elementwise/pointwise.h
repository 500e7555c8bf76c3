#pragma once

// An elementwise op is a row of data: its formula, its typing and a derivative for each operand.
// Broadcasting, promotion, buffer donation, recording and the in-place forms are done here, once.

#include <spool/backends/math/formulas.h>
#include <spool/tensor/tensor.h>

#include <array>
#include <span>

namespace spool::detail {

/// How the result's dtype follows from the promoted dtype of the operands.
enum class Typing {
  same,
  /// The same, and bool is refused.
  numeric,
  /// Integers and bool give float32.
  floating,
  /// Integers and bool are refused.
  floating_only,
  /// Integers, bool and halves give float32.
  widened,
  /// The result is bool.
  comparison,
  /// The operands are taken as bool too.
  logical
};

/// What a derivative reads. Only what it `uses` is there.
struct Values {
  /// The first operand, if it is a tensor.
  const Tensor& x;
  Operand a, b, c;
  const Tensor& result;
};

enum Uses : unsigned {
  uses_nothing = 0,
  uses_x = 1,
  uses_a = 1,
  uses_b = 2,
  uses_c = 4,
  uses_result = 8,
  /// The rule has steps that halves would round or overflow, so it gets them as float32.
  uses_float32 = 16,
  /// The fused formula compares the operands, so they are first rounded to a half as by `==`.
  uses_comparison = 32,
  /// The fused formula takes b before a.
  uses_swapped = 64
};
inline constexpr unsigned wide_result = uses_result | uses_float32;

struct Pointwise;

/// The gradient of one operand, from the result's.
struct Derivative {
  unsigned uses = uses_nothing;
  Tensor (*rule)(Tensor grad, const Values& v) = nullptr;
  /// The same in one pass, for when create_graph is off. Its operands are the gradient and then
  /// what the derivative `uses`, as far as the formula's arity goes.
  const Pointwise* fused = nullptr;
};

struct Pointwise {
  static constexpr size_t max_differentiable = 3;

  const char* name;
  Typing typing;
  int formula;
  formula::Types types;
  int arity;
  bool takes_mask;
  Derivative derivatives[max_differentiable];
};

template <class F>
constexpr Pointwise pointwise(const char* name, Typing typing, Derivative a = {}, Derivative b = {},
                              Derivative c = {}) {
  return {name, typing, formula::id<F>, F::types, F::arity, F::takes_mask, {a, b, c}};
}

/// For `Derivative::fused`.
template <class F>
inline constexpr Pointwise fused_op = pointwise<F>("backward", Typing::floating);

/// The dtype that operands promote to. Numbers, and then 0-d tensors, count only where they are of
/// a higher kind (bool, integer, floating) than the rest.
DType result_type(std::span<Operand* const> operands);

Tensor evaluate_operands(const Pointwise& op, std::span<Operand* const> operands);
Tensor evaluate_operands_into(const Tensor& out, const Pointwise& op,
                              std::span<Operand* const> operands);

/// Lets `evaluate` use the caller's own Operand without a copy, and makes one otherwise.
inline Operand& as_operand(Operand& operand) { return operand; }
template <class T>
Operand as_operand(T&& value) {
  return Operand(std::forward<T>(value));
}
inline Operand* address_of(Operand& operand) { return &operand; }
inline Operand* address_of(Operand&& operand) { return &operand; }

/// The same value, which cannot become the result.
inline Operand borrowed(const Operand& operand) {
  return operand.is_tensor() ? Operand(operand.tensor()) : Operand(operand.scalar());
}

/// Runs `op`. A temporary tensor, or one in a non-const Operand, may become the result.
template <class... Args>
Tensor evaluate(const Pointwise& op, Args&&... args) {
  return evaluate_operands(op, std::array{address_of(as_operand(std::forward<Args>(args)))...});
}

/// Runs `op` into `out`, which may be an operand.
template <class... Args>
Tensor evaluate_into(const Tensor& out, const Pointwise& op, Args&&... args) {
  return evaluate_operands_into(out, op,
                                std::array{address_of(as_operand(std::forward<Args>(args)))...});
}

/// A derivative that passes the gradient on, and one that is zero.
inline constexpr Derivative passes = {uses_nothing,
                                      [](Tensor grad, const Values&) { return grad; }};
Tensor zero_gradient(Tensor grad, const Values& v);
inline constexpr Derivative is_flat = {uses_nothing, zero_gradient};

/// `operand` with the dtype and device of `like`, for a rule that computes with what may be a
/// number.
Tensor as_tensor(const Operand& operand, const Tensor& like);

}  // namespace spool::detail
