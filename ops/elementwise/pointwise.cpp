#include <spool/autograd/history.h>
#include <spool/autograd/write.h>
#include <spool/backends/kernels/complex.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/complex/rules.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/pointwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/overwrite.h>
#include <spool/ops/support.h>
#include <spool/runtime/fusion/fusion.h>
#include <spool/tensor/real_view.h>

#include <cstdlib>
#include <string_view>

namespace spool::detail {
namespace {

using OperandList = std::span<Operand* const>;
constexpr size_t max_arity = kernel::Map::max_arity;
constexpr size_t max_differentiable = Pointwise::max_differentiable;

constinit const Tensor absent;
constinit const Shape no_axes;

int kind_of(DType dtype) {
  return dtype == bool_ ? 0 : is_floating_point(dtype) ? 2 : is_complex(dtype) ? 3 : 1;
}

/// The dtype for operands of two ranks. A floating one keeps its precision beside a complex one.
DType combine_ranks(DType higher, DType lower) {
  if (kind_of(lower) <= kind_of(higher)) return higher;
  return is_floating_point(higher) ? complex_dtype(higher) : lower;
}

/// SPOOL_BUFFER_LENDING=0 stops temporaries from donating their buffers to results, to show that no
/// result depends on it.
bool donation_is_enabled() {
  static const bool is_enabled = [] {
    const char* setting = std::getenv("SPOOL_BUFFER_LENDING");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return is_enabled;
}

/// A type in which a comparison gives the answer that the values themselves do.
DType comparison_type(DType common, OperandList operands) {
  bool has_floating_tensor = false;
  DType wide = common;
  for (const Operand* operand : operands) {
    if (!operand->is_tensor()) {
      const Scalar& number = operand->scalar();
      if (!can_hold(common, number)) wide = promote_types(wide, number.dtype());
    } else if (operand->tensor().is_floating_point()) {
      has_floating_tensor = true;
    } else if (!is_floating_point(common)) {
      wide = promote_types(wide, operand->tensor().dtype());
    }
  }
  return is_floating_point(common) && !has_floating_tensor ? float64 : wide;
}

Tensor differentiate_in_float32(const Derivative& derivative, const Tensor& grad, const Values& v) {
  const auto wide = [](const Operand& operand) {
    return operand.is_tensor() ? Operand(in_float32(operand.tensor())) : Operand(operand.scalar());
  };
  const Tensor x = in_float32(v.x);
  return derivative.rule(in_float32(grad), {x, x.defined() ? Operand(x) : Operand(v.a.scalar()),
                                            wide(v.b), wide(v.c), in_float32(v.result)});
}

/// float16(0.1) == 0.1 holds, as it does for float32.
Scalar rounded_to_half(const char* op, DType half, const Scalar& number) {
  return dispatch<HalfTypes>(op, half, [&]<class T>() { return float{number.to<T>()}; });
}

Tensor differentiate_fused(const Derivative& derivative, Tensor&& grad, const Values& v) {
  const Pointwise& op = *derivative.fused;
  const DType dtype = grad.dtype();
  const bool rounds = (derivative.uses & uses_comparison) != 0 && is_half(dtype);
  const Operand result(v.result);
  const Operand* values[] = {&v.a, &v.b, &v.c, &result};
  std::optional<Operand> held[max_arity];
  Operand* operands[max_arity] = {&held[0].emplace(std::move(grad))};
  const auto arity = static_cast<size_t>(op.arity);
  for (size_t i = 0, count = 1; count < arity; ++i) {
    if ((derivative.uses >> i & 1) == 0) continue;
    const Operand& value = *values[i];
    if (!rounds) {
      held[count].emplace(borrowed(value));
    } else if (value.is_tensor()) {
      held[count].emplace(value.tensor().to(dtype));
    } else {
      held[count].emplace(rounded_to_half(op.name, dtype, value.scalar()));
    }
    operands[count] = &*held[count];
    ++count;
  }
  if ((derivative.uses & uses_swapped) != 0) std::swap(operands[1], operands[2]);
  return evaluate_operands(op, {operands, arity});
}

/// Whether the gradient of `operand` is summed or widened after its rule, from the half `grad`.
/// Its terms may then overflow or underflow a half although the gradient itself does not.
bool outgrows_half(const Operand& operand, const Tensor& grad) {
  const Tensor& x = operand.tensor();
  return x.defined() && (x.dtype() != grad.dtype() || x.numel() != grad.numel());
}

[[gnu::always_inline]] inline Tensor differentiate(const Pointwise& op, size_t operand,
                                                   Tensor&& grad, const Values& v) {
  const Derivative& derivative = op.derivatives[operand];
  if (derivative.fused != nullptr && !is_grad_enabled()) {
    if (is_half(grad.dtype()) && (derivative.uses & uses_float32) != 0 &&
        outgrows_half(operand == 0 ? v.a : v.b, grad)) [[unlikely]] {
      grad = in_float32(grad);
    }
    return differentiate_fused(derivative, std::move(grad), v);
  }
  if ((derivative.uses & uses_float32) != 0 &&
      (is_half(grad.dtype()) || holds_halves(v.x) || holds_halves(v.b.tensor()))) [[unlikely]] {
    return differentiate_in_float32(derivative, grad, v);
  }
  return derivative.rule(std::move(grad), v);
}

/// One use of an op, checked and ready to run. With a known `Arity` its loops unroll.
template <size_t Arity = std::dynamic_extent>
class Call {
 public:
  [[gnu::always_inline]] Call(const Pointwise& op, OperandList operands)
      : op_(op), operands_(operands) {
    kernel_.formula = op.formula;
    // Either of these has seen the dtype of each tensor but a mask, which its op has checked.
    if (!choose_usual_types()) choose_types();
    const size_t count = operands_.size();
#pragma GCC unroll 2
    for (size_t i = 0; i < count; ++i) {
      if (!operands[i]->is_tensor()) {
        kernel_.constants[i] = constant(operands[i]->scalar());
        continue;
      }
      const Tensor& tensor = operands[i]->tensor();
      inputs_[i] = tensor;
      widen_shape(tensor);
      if (i < max_differentiable && op.derivatives[i].rule != nullptr && is_tracked(tensor)) {
        is_recorded_ = is_differentiable(dtype_);
        uses_ |= op.derivatives[i].uses;
      }
    }
  }

  const Shape& shape() const { return *shape_; }
  DType dtype() const { return dtype_; }
  TensorList inputs() const { return {inputs_, operands_.size()}; }
  bool saves(size_t operand) const { return is_recorded_ && (uses_ >> operand & 1) != 0; }
  /// Whether the kernel's result is right in any dtype, without first wrapping or rounding.
  bool is_exact() const { return dtype_ == kernel_.compute || op_.typing == Typing::comparison; }

  Tensor run() {
    const Tensor* model = layout_model();
    Operand* donor = find_donor(model);
    if (model == nullptr || known_impl(*model).numel >= fusion::fewest_elements) [[unlikely]] {
      if (Tensor result = try_defer(model, donor); result.defined()) return result;
    }
    if (donor != nullptr) {
      unlink_view(donor->tensor());
      if (!is_recorded_) known_impl(donor->tensor()).entry = {};
      run_into(donor->tensor());
      if (is_recorded_) record(donor->tensor());
      return take_tensor(*donor);
    }
    Tensor result = model != nullptr
                        ? allocate_like(*model, dtype_)
                        : allocate(op_.name, shape(), dtype_,
                                   first_ != nullptr ? first_->device() : default_device());
    run_into(result);
    if (is_recorded_) record(result);
    return result;
  }

  void run_into(const Tensor& out) const {
    if (common_ != float32) [[unlikely]] {
      if (is_half(common_)) return run_rounded_into(out);
      if (is_complex(common_)) return run_complex_into(out);
    }
    launch(op_.name, kernel_, {out}, inputs());
  }

 private:
  /// The result, if it can be pending. It has the layout that it would have had otherwise.
  [[gnu::noinline]] Tensor try_defer(const Tensor* model, const Operand* donor) const {
    const int64_t numel = checked_numel(op_.name, shape());
    if (!fusion::would_defer(&kernel_, inputs(), numel, dtype_)) return {};
    const Shape strides = donor != nullptr   ? donor->tensor().strides()
                          : model != nullptr ? strides_like(impl_of(*model))
                                             : contiguous_strides(shape());
    Tensor result = allocate_lazily(shape(), strides, dtype_, first_->device());
    run_into(result);
    if (is_recorded_) record(result);
    // A temporary would otherwise last as long as the whole expression, and so be stored.
    for (Operand* operand : operands_) {
      if (operand->is_temporary()) take_tensor(*operand);
    }
    return result;
  }

  /// Most calls are arithmetic on float32 alone, which needs no promotion and no checks.
  bool choose_usual_types() {
    if (op_.typing >= Typing::comparison || (op_.types & formula::floats) == 0) return false;
    bool has_tensor = false;
#pragma GCC unroll 2
    for (const Operand* operand : operands_) {
      if (operand->is_tensor() ? operand->tensor().dtype() != float32
                               : operand->scalar().is_complex()) {
        return false;
      }
      has_tensor |= operand->is_tensor();
    }
    return has_tensor;
  }

  [[gnu::noinline]] void choose_types() {
    common_ = result_type(OperandList(operands_).subspan(op_.takes_mask ? 1 : 0));
    if (is_complex(common_)) return choose_complex_types();
    if (op_.typing == Typing::comparison) common_ = comparison_type(common_, operands_);
    if (op_.typing == Typing::logical) common_ = bool_;
    if (op_.typing == Typing::floating && !is_floating_point(common_)) common_ = float32;
    if (op_.typing != Typing::comparison && autocast_widens(common_)) common_ = float32;
    if (op_.typing == Typing::widened && common_ != float64) common_ = float32;
    dtype_ = op_.typing == Typing::comparison ? bool_ : common_;

    DType compute = compute_type(common_);
    if (compute == bool_ && (op_.types & formula::bools) == 0) compute = int32;
    if (op_.typing == Typing::comparison && op_.types == formula::floats &&
        !is_floating_point(compute)) {
      compute = float64;
    }
    kernel_.compute = compute;

    if (is_floating_point(common_) && (op_.types & formula::floats) == 0) {
      fail("{}: works on bool and integers, not {}; compare first, or convert with to()", op_.name,
           common_);
    }
    if (common_ == bool_ && op_.typing == Typing::numeric) {
      fail("{}: is not defined for bool; use ~ & | ^ on masks, or convert with to()", op_.name);
    }
    if (op_.typing == Typing::floating_only && !is_floating_point(common_)) {
      fail("{}: needs a floating dtype, not {}; convert with to(float32)", op_.name, common_);
    }
  }

  void choose_complex_types() {
    using enum formula::ComplexResult;
    const auto result = formula::complex_traits(op_.formula).result;
    if (result == none) refuse_complex(op_.name, common_);
    dtype_ = result == complex ? common_ : result == real ? real_dtype(common_) : bool_;
    kernel_.compute = common_;
  }

  Scalar constant(const Scalar& number) const {
    if (common_ == float32 && std::fabs(number.to<double>()) < 1e38) return number;
    if (op_.typing == Typing::comparison) {
      if (!is_half(common_) || op_.types == formula::floats) return number;
      return rounded_to_half(op_.name, common_, number);
    }
    // Arithmetic on the half types is done in float32, so x / 100000 is meaningful.
    check_holds(op_.name, is_half(common_) && !op_.takes_mask ? float32 : common_, number);
    return number;
  }

  [[gnu::always_inline]] void widen_shape(const Tensor& tensor) {
    const Shape& next = known_impl(tensor).shape;
    if (first_ == nullptr) {
      shape_ = &next;
      first_ = &tensor;
    } else if (next != *shape_) {
      shape_ = &broadcast_.emplace(broadcast_shapes(op_.name, *shape_, next));
    }
  }

  /// The operand whose order of axes the result takes: the first that is not broadcast.
  const Tensor* layout_model() const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Tensor& input = *inputs_[i].tensor;
      if (!input.defined()) continue;
      const TensorImpl& impl = known_impl(input);
      if (&impl.shape != shape_ && impl.shape != *shape_) continue;
      if (impl.contiguous || !overlaps_itself(impl.shape, impl.strides)) return &input;
    }
    return nullptr;
  }

  Operand* find_donor(const Tensor* model) const {
    if (model == nullptr) return nullptr;
    const size_t count = operands_.size();
#pragma GCC unroll 2
    for (size_t i = 0; i < count; ++i) {
      if (!operands_[i]->is_temporary() || saves(i)) continue;
      const Tensor& candidate = operands_[i]->tensor();
      if (known_impl(candidate).dtype == dtype_ && is_sole_owner(candidate) &&
          appears_once(candidate) &&
          (&candidate == model || same_layout(known_impl(candidate), known_impl(*model))) &&
          donation_is_enabled()) {
        return operands_[i];
      }
    }
    return nullptr;
  }

  // A borrowed operand is not counted as an owner, and `std::move(x) * x` makes one.
  bool appears_once(const Tensor& candidate) const {
    int count = 0;
    for (const Tensor& input : inputs())
      count += input.defined() && &known_impl(input) == &known_impl(candidate);
    return count == 1;
  }

  [[gnu::noinline]] void run_complex_into(const Tensor& out) const {
    launch(op_.name, kernel::ComplexMap{kernel_}, {out}, inputs());
  }

  /// The kernel would widen an integer straight to float32, skipping the rounding to a half type.
  [[gnu::noinline]] void run_rounded_into(const Tensor& out) const {
    std::vector<Tensor> rounded;
    for (const Tensor& input : inputs()) {
      const bool fits = !input.defined() || input.dtype() == common_ || input.dtype() == bool_ ||
                        (input.ndim() == 0 && op_.typing != Typing::comparison);
      rounded.push_back(fits ? input : input.detach().to(common_));
    }
    launch(op_.name, kernel_, {out}, rounded);
  }

  [[gnu::noinline]] void record(const Tensor& result) const {
    auto rule = [op = &op_, a = kernel_.constants[0], b = kernel_.constants[1],
                 c = kernel_.constants[2], saves_any = uses_ != 0,
                 on_complex = is_complex(common_)](Step& step) {
      const auto saved = [&](size_t i) -> const Tensor& {
        return saves_any ? step.saved(i) : absent;
      };
      const auto operand = [&](size_t i, const Scalar& number) {
        return saved(i).defined() ? Operand(saved(i)) : Operand(number);
      };
      const Values values{saved(0), operand(0, a), operand(1, b), operand(2, c), saved(3)};
      Tensor grad = step.take_grad();
      unsigned wanted = 0;
      for (size_t i = 0; i < max_differentiable; ++i) {
        if (op->derivatives[i].rule != nullptr && step.needs_grad(i)) wanted |= 1U << i;
      }
      for (size_t i = 0; wanted != 0; ++i, wanted >>= 1) {
        if ((wanted & 1) == 0) continue;
        // The last derivative may reuse the gradient's buffer.
        Tensor own = wanted == 1 ? std::exchange(grad, {}) : Tensor(grad);
        step.add_grad(i, on_complex ? differentiate_complex(*op, i, std::move(own), values)
                                    : differentiate(*op, i, std::move(own), values));
      }
    };
    const auto kept = [&](size_t i) -> const Tensor& {
      return saves(i) ? *inputs_[i].tensor : absent;
    };
    const TensorRef saved[] = {kept(0), kept(1), kept(2),
                               (uses_ & uses_result) != 0 ? result : absent};
    append_entry(op_.name, {result}, inputs(), {saved, uses_ != 0 ? std::size(saved) : 0},
                 RuleRef(rule));
  }

  const Pointwise& op_;
  std::span<Operand* const, Arity> operands_;
  TensorRef inputs_[max_arity] = {absent, absent, absent, absent};
  kernel::Map kernel_;
  std::optional<Shape> broadcast_;
  const Shape* shape_ = &no_axes;
  const Tensor* first_ = nullptr;
  DType common_ = float32;
  DType dtype_ = float32;
  bool is_recorded_ = false;
  unsigned uses_ = uses_nothing;
};

}  // namespace

DType result_type(OperandList operands) {
  // By rank: tensors with axes, 0-d tensors, numbers.
  DType types[3] = {bool_, bool_, bool_};
  for (const Operand* operand : operands) {
    if (operand->is_tensor()) {
      DType& type = types[operand->tensor().ndim() == 0 ? 1 : 0];
      type = promote_types(type, operand->tensor().dtype());
    } else {
      const Scalar& number = operand->scalar();
      const DType dtype = number.is_floating_point() ? float32 : number.dtype();
      types[2] = promote_types(types[2], number.is_complex() ? complex64 : dtype);
    }
  }
  return combine_ranks(types[0], combine_ranks(types[1], types[2]));
}

Tensor evaluate_operands(const Pointwise& op, OperandList operands) {
  if (operands.size() == 1) return Call<1>(op, operands).run();
  if (operands.size() == 2) return Call<2>(op, operands).run();
  return Call<>(op, operands).run();
}

Tensor evaluate_operands_into(const Tensor& out, const Pointwise& op, OperandList operands) {
  const Call<> call(op, operands);
  check_out(op.name, out, call.shape(), call.dtype());
  const bool is_recorded = begin_write(op.name, out, call.inputs());
  if (!is_recorded && (call.dtype() == out.dtype() || (call.is_exact() && !out.is_complex()))) {
    call.run_into(out);
    return out;
  }

  // Out of place and then copied, so that one rule serves every form. An operand that the tape
  // saves must outlive the write.
  std::optional<Operand> copies[max_arity];
  Operand* sources[max_arity];
  bool reads_target = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor& tensor = operands[i]->tensor();
    reads_target |= tensor.defined() && &impl_of(tensor) == &impl_of(out);
    const bool is_at_risk = tensor.defined() && call.saves(i) && same_storage(tensor, out);
    sources[i] = is_at_risk ? &copies[i].emplace(tensor.clone()) : operands[i];
  }
  const Tensor result = evaluate_operands(op, {sources, operands.size()});
  if (result.device() != out.device()) {
    fail("{}: the operands are on {} and {}; move one with to(device)", op.name, out.device(),
         result.device());
  }
  overwrite(op.name, out, result, reads_target && result.requires_grad());
  return out;
}

Tensor zero_gradient(Tensor grad, const Values&) { return zeros_like(grad); }

Tensor as_tensor(const Operand& operand, const Tensor& like) {
  if (operand.is_tensor()) return operand.tensor().to(like.dtype());
  return full({}, operand.scalar(), {compute_type(like.dtype()), like.device()});
}

}  // namespace spool::detail
