#include <spool/backends/kernels/mixed_precision.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/elementwise/pointwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/index/take_put.h>
#include <spool/ops/nn/losses.h>
#include <spool/ops/nn/softmax.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <limits>
#include <utility>

namespace spool {

using namespace detail;

namespace {

void check_reduction(Reduction reduction) {
  if (reduction != Reduction::batchmean) return;
  fail("{}: only kl_div has batchmean; use mean or sum", called_op_or("loss"));
}

Tensor reduced(Tensor losses, Reduction reduction) {
  check_reduction(reduction);
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

int64_t class_axis(const Tensor& scores) { return scores.ndim() == 1 ? 0 : 1; }

void check_scores(const char* op, const Tensor& scores, const Tensor& weight) {
  check_floating(op, scores);
  if (scores.ndim() == 0) fail("{}: the input needs an axis of classes, but its shape is []", op);
  const int64_t classes = scores.size(class_axis(scores));
  if (weight.defined() && (weight.ndim() != 1 || weight.numel() != classes)) {
    fail("{}: the weight has shape {}, but there are {} classes", op, shape_of(weight), classes);
  }
}

void check_classes(const char* op, const Tensor& scores, const Tensor& target) {
  Shape expected = shape_of(scores);
  expected.erase(class_axis(scores));
  if (is_differentiable(target.dtype()) || target.dtype() == bool_) {
    fail("{}: class indices must be integers, not {}; convert them with to(int64)", op,
         target.dtype());
  }
  if (shape_of(target) != expected) {
    fail("{}: an input of shape {} needs class indices of shape {}, not {}", op, shape_of(scores),
         expected, shape_of(target));
  }
}

/// Minus the log-probability of each target, with `smoothing` of it spread over all the classes.
Tensor negative_log_likelihood(const char* op, const Tensor& log_probabilities,
                               const Tensor& target, const NllLossOptions& options,
                               double smoothing) {
  const Tensor table = movedim(log_probabilities, class_axis(log_probabilities), 0);
  const Tensor counted = target != options.ignore_index;
  const Tensor classes = where(counted, target, 0);
  Tensor losses = in_float32(take(op, table, {classes}, false));
  Tensor weights = counted;
  Tensor weighted_table = movedim(table, 0, -1);
  if (options.weight.defined()) {
    const Tensor by_class = to(options.weight, losses.dtype());
    Shape spread = Shape::filled(table.ndim(), 1);
    spread[0] = by_class.numel();
    weights = where(counted, take(op, reshape(by_class, spread), {classes}, false), 0);
    // An ignored target stands for class 0, whose log-probability may be infinite.
    losses = where(counted, std::move(losses), 0) * weights;
    if (smoothing > 0) weighted_table = weighted_table * by_class;
  }
  if (smoothing > 0)
    losses = std::move(losses) * (1 - smoothing) + mean(weighted_table, -1) * smoothing;
  losses = where(counted, -std::move(losses), 0);
  if (options.reduction != Reduction::mean) return reduced(losses, options.reduction);
  return sum(losses) / sum(weights);
}

/// What multiplies each log-probability in the loss of a row, in `dtype`.
Tensor coefficients_of(const Tensor& logits, const Tensor& target, const Tensor& weight,
                       double smoothing, DType dtype) {
  const int64_t classes = logits.size(1);
  Tensor shares = to(target.is_floating_point()
                         ? target
                         : unsqueeze(target, 1) == arange(classes, {int64, logits.device()}),
                     dtype);
  if (smoothing > 0) shares = shares * (1 - smoothing) + smoothing / static_cast<double>(classes);
  return weight.defined() ? shares * weight : shares;
}

/// The gradient of `fused_cross_entropy`, in ops that can be differentiated again.
Tensor cross_entropy_gradient(const kernel::WeightedCrossEntropy& kernel, Tensor grad,
                              const Tensor& logits, const Tensor& target, const Tensor& weight,
                              const Tensor& count) {
  if (count.defined()) grad = grad / where(count == 0, 1, count);
  const Tensor shares = coefficients_of(logits, target, weight, kernel.smoothing, grad.dtype());
  const auto gradient = [&](const Tensor& x) {
    return (softmax(x, 1) * sum(shares, 1, true) - shares) * unsqueeze(grad, -1);
  };
  if (target.is_floating_point()) return gradient(in_float32(logits));
  const Tensor counted = unsqueeze(target, 1) != kernel.ignore_index;
  return where(counted, gradient(where(counted, in_float32(logits), 0)), 0);
}

bool has_weighted_kernel(const Tensor& logits) {
  return has_kernel<kernel::WeightedCrossEntropy>(logits.device(), logits.dtype());
}

/// For contiguous [rows, classes] logits, and a contiguous target and weight. The loss is in
/// `dtype` if the kernel can write that, and otherwise in the logits' compute type.
Tensor fused_cross_entropy(const Tensor& logits, const Tensor& target, const Tensor& weight,
                           DType dtype, const CrossEntropyOptions& options) {
  using Kernel = kernel::WeightedCrossEntropy;
  static constexpr const char* op = "cross_entropy";
  const bool is_weighted = has_weighted_kernel(logits);
  const auto run = [is_weighted](const Kernel& kernel, TensorList outputs, TensorList inputs) {
    if (is_weighted) return launch(op, kernel, outputs, inputs);
    launch<kernel::CrossEntropy>(op, kernel, outputs, inputs);
  };
  const Kernel forward = {{.reduction = static_cast<Kernel::Reduction>(options.reduction),
                           .ignore_index = options.ignore_index},
                          options.label_smoothing};
  const Shape shape = options.reduction == Reduction::none ? Shape(logits.size(0)) : Shape();
  const DType wide = compute_type(logits.dtype());
  const Tensor loss = allocate(op, shape, is_weighted ? dtype : wide, logits.device());
  Tensor count;
  if (options.reduction == Reduction::mean) count = allocate(op, {}, wide, logits.device());
  run(forward, {loss, count}, {logits, target, Tensor(), Tensor(), weight});

  const auto rule = [forward, run](const Tensor& grad, const Tensor& logits, const Tensor& target,
                                   const Tensor& weight, const Tensor& count) {
    if (is_grad_enabled()) {
      return cross_entropy_gradient(forward, in_float32(grad), logits, target, weight, count);
    }
    Kernel backward = forward;
    backward.pass = kernel::Pass::backward;
    Tensor result = allocate(op, shape_of(logits), logits.dtype(), logits.device());
    run(backward, {result}, {logits, target, contiguous(grad), count, weight});
    return result;
  };
  return record(op, loss, {logits}, saved(logits, target, weight, count), rule);
}

/// Whether a kernel takes these operands. None gives the gradient of the target or the weight.
bool has_fused_form(const Tensor& logits, const Tensor& target,
                    const CrossEntropyOptions& options) {
  const Tensor& weight = options.weight;
  if (logits.numel() == 0) return false;
  if (!weight.defined() && options.label_smoothing == 0 && !target.is_floating_point()) return true;
  const auto suits = [&](const Tensor& x) {
    return compute_type(x.dtype()) == compute_type(logits.dtype());
  };
  return has_weighted_kernel(logits) && !is_recording({target, weight}) &&
         (!weight.defined() || suits(weight)) && (!target.is_floating_point() || suits(target));
}

Tensor cross_entropy_by_rows(const Tensor& logits, const Tensor& target, DType dtype,
                             const CrossEntropyOptions& options) {
  const Tensor weight = options.weight.defined() ? contiguous(options.weight) : Tensor();
  if (logits.ndim() == 2) {
    return fused_cross_entropy(contiguous(logits), contiguous(target), weight, dtype, options);
  }
  const int64_t axis = class_axis(logits);
  const auto as_rows = [&](const Tensor& x) {
    return contiguous(reshape(movedim(x, axis, -1), {-1, logits.size(axis)}));
  };
  const Tensor loss = fused_cross_entropy(
      as_rows(logits), target.is_floating_point() ? as_rows(target) : contiguous(flatten(target)),
      weight, dtype, options);
  if (options.reduction != Reduction::none) return loss;
  Shape shape = shape_of(logits);
  shape.erase(axis);
  return reshape(loss, shape);
}

Tensor against_classes(const Tensor& logits, const Tensor& target, DType dtype,
                       const CrossEntropyOptions& options) {
  if (has_fused_form(logits, target, options)) {
    return cross_entropy_by_rows(logits, target, dtype, options);
  }
  const auto steps = [ignored = options.ignore_index, reduction = options.reduction,
                      smoothing = options.label_smoothing](
                         const Tensor& logits, const Tensor& target, const Tensor& weight) {
    const int64_t axis = class_axis(logits);
    // An ignored row may hold NaN or be all -inf, and must still get a gradient of 0.
    const Tensor counted = where(unsqueeze(target, axis) != ignored, logits, 0);
    return negative_log_likelihood("cross_entropy", log_softmax(counted, axis), target,
                                   {weight, ignored, reduction}, smoothing);
  };
  return with_halves_widened("cross_entropy", dtype, steps, logits, target, options.weight);
}

Tensor against_probabilities(const Tensor& logits, const Tensor& target, DType dtype,
                             const CrossEntropyOptions& options) {
  if (options.ignore_index >= 0) {
    fail("cross_entropy: ignore_index {} needs class indices, but the target holds probabilities",
         options.ignore_index);
  }
  dtype = promote_types(dtype, target.dtype());
  if (has_fused_form(logits, target, options)) {
    return cross_entropy_by_rows(logits, target, dtype, options);
  }
  const auto steps = [reduction = options.reduction, smoothing = options.label_smoothing](
                         const Tensor& logits, Tensor target, const Tensor& weight) {
    const int64_t axis = class_axis(logits);
    if (smoothing > 0) {
      target = target * (1 - smoothing) + smoothing / static_cast<double>(logits.size(axis));
    }
    Tensor terms = movedim(log_softmax(logits, axis) * target, axis, -1);
    if (weight.defined()) terms = terms * weight;
    return reduced(-sum(terms, -1), reduction);
  };
  return with_halves_widened("cross_entropy", dtype, steps, logits, target, options.weight);
}

constexpr unsigned wide_both = uses_a | uses_b | uses_float32;
constexpr unsigned wide_all = wide_both | uses_c;

/// A loss of input - target, whose derivative by that is `Slope`. Halves give float32.
template <class Loss, class Grad, Tensor (*Slope)(Tensor error, const Values& v)>
constexpr Pointwise difference_loss(const char* name) {
  return pointwise<Loss>(
      name, Typing::widened,
      {wide_all, [](Tensor g, const Values& v) { return std::move(g) * Slope(v.a - v.b, v); },
       &fused_op<Grad>},
      {wide_all | uses_swapped,
       [](Tensor g, const Values& v) { return std::move(g) * Slope(v.b - v.a, v); },
       &fused_op<Grad>});
}

Tensor mse_slope(Tensor error, const Values& /*v*/) { return std::move(error) * 2; }
Tensor l1_slope(Tensor error, const Values& /*v*/) { return sign(std::move(error)); }
Tensor huber_slope(Tensor error, const Values& v) {
  return clamp(std::move(error), -v.c.scalar().to<double>(), v.c.scalar());
}

constexpr Pointwise mse_op =
    difference_loss<formula::SquaredError, formula::SquaredErrorGrad, mse_slope>("mse_loss");
constexpr Pointwise l1_op =
    difference_loss<formula::AbsoluteError, formula::AbsoluteErrorGrad, l1_slope>("l1_loss");
constexpr Pointwise huber_op =
    difference_loss<formula::Huber, formula::HuberGrad, huber_slope>("huber_loss");

/// Returns the dtype of the loss.
DType check_pair(const char* op, const Tensor& input, const Tensor& target) {
  const Shape& a = shape_of(input);
  const Shape& b = shape_of(target);
  if (!broadcasts_to(a, b) && !broadcasts_to(b, a)) {
    fail("{}: the input has shape {} and the target {}; reshape one to match the other", op, a, b);
  }
  if (!target.is_floating_point()) check_floating(op, input);
  return result_type(std::array{address_of(input), address_of(target)});
}

template <class... Parameters>
Tensor loss_of_difference(const Pointwise& op, const Tensor& input, const Tensor& target,
                          Reduction reduction, Parameters... parameters) {
  const DType dtype = check_pair(op.name, input, target);
  return to(reduced(evaluate(op, input, target, parameters...), reduction), dtype);
}

/// The operands are the logits, the target and the weight of a positive one.
constexpr Pointwise logistic_op = pointwise<formula::LogisticLoss>(
    "binary_cross_entropy_with_logits", Typing::widened,
    {wide_all,
     [](Tensor g, const Values& v) {
       return std::move(g) * ((1 - v.b) * sigmoid(v.x) - v.b * v.c * sigmoid(-v.x));
     },
     &fused_op<formula::LogisticLossGrad>},
    {wide_all,
     [](Tensor g, const Values& v) {
       return std::move(g) * (v.c * logaddexp(-v.x, 0) - logaddexp(v.x, 0));
     }},
    {wide_all, [](Tensor g, const Values& v) { return std::move(g) * v.b * logaddexp(-v.x, 0); }});

void check_same_shape(const char* op, const Tensor& input, const Tensor& target) {
  if (shape_of(input) == shape_of(target)) return;
  fail("{}: the input has shape {} and the target {}; reshape one to match the other", op,
       shape_of(input), shape_of(target));
}

void check_fits(const char* op, const char* name, const Tensor& weight, const Tensor& input) {
  if (weight.defined() && !broadcasts_to(shape_of(weight), shape_of(input))) {
    fail("{}: {} of shape {} does not broadcast to the input's, {}", op, name, shape_of(weight),
         shape_of(input));
  }
}

Tensor clamped_log(Tensor logarithm) { return clamp_min(std::move(logarithm), -100); }

/// The input's gradient is not that of the clamped logarithms, so that a prediction of exactly 0 or
/// 1 can still learn.
Tensor binary_entropies(const Tensor& input, const Tensor& target) {
  const Tensor x = input.detach();
  const Tensor y = target.detach();
  const Tensor losses = (y - 1) * clamped_log(log1p(-x)) - y * clamped_log(log(x));
  return record("binary_cross_entropy", losses, {input, target}, saved(input, target),
                [](const Tensor& grad, Wanted wanted, const Tensor& x, const Tensor& y) {
                  Gradients grads(2);
                  if (wanted[0]) grads[0] = grad * (x - y) / clamp_min((1 - x) * x, 1e-12);
                  if (wanted[1]) grads[1] = grad * (clamped_log(log1p(-x)) - clamped_log(log(x)));
                  return grads;
                });
}

void check_probabilities(const char* name, const Tensor& given) {
  if (given.numel() == 0) return;
  for (const Tensor& extreme : {amin(given.detach()), amax(given.detach())}) {
    if (const auto value = extreme.item<double>(); value < 0 || value > 1) {
      fail(
          "binary_cross_entropy: the {} holds {}, but must be from 0 to 1; for logits use "
          "binary_cross_entropy_with_logits",
          name, value);
    }
  }
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options) {
  const CalledOp called("cross_entropy");
  check_scores("cross_entropy", logits, options.weight);
  check_reduction(options.reduction);
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail("cross_entropy: label_smoothing is {}; it must be from 0 to 1", options.label_smoothing);
  }
  // Halves are read as they are, since a float32 copy of the logits could be the largest tensor.
  const DType dtype = promote_types(
      logits.dtype(), autocast_target("cross_entropy", {logits}).value_or(logits.dtype()));
  if (target.is_floating_point() && shape_of(target) == shape_of(logits)) {
    return against_probabilities(logits, target, dtype, options);
  }
  check_classes("cross_entropy", logits, target);
  return to(against_classes(logits, to(target, int64), dtype, options), dtype);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                const NllLossOptions& options) {
  const CalledOp called("nll_loss");
  if (autocasts()) return autocast("nll_loss", nll_loss, log_probabilities, target, options);
  check_scores("nll_loss", log_probabilities, options.weight);
  check_classes("nll_loss", log_probabilities, target);
  return to(negative_log_likelihood("nll_loss", log_probabilities, to(target, int64), options, 0),
            log_probabilities.dtype());
}

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  const CalledOp called("mse_loss");
  if (autocasts()) return autocast("mse_loss", mse_loss, input, target, reduction);
  return loss_of_difference(mse_op, input, target, reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  const CalledOp called("l1_loss");
  if (autocasts()) return autocast("l1_loss", l1_loss, input, target, reduction);
  return loss_of_difference(l1_op, input, target, reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, Reduction reduction, double delta) {
  const CalledOp called("huber_loss");
  if (autocasts()) return autocast("huber_loss", huber_loss, input, target, reduction, delta);
  if (!(delta > 0)) fail("huber_loss: delta is {}; it must be positive", delta);
  return loss_of_difference(huber_op, input, target, reduction, delta);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, Reduction reduction, double beta) {
  const CalledOp called("smooth_l1_loss");
  if (autocasts())
    return autocast("smooth_l1_loss", smooth_l1_loss, input, target, reduction, beta);
  if (!(beta >= 0)) fail("smooth_l1_loss: beta is {}; it must not be negative", beta);
  if (beta == 0) return l1_loss(input, target, reduction);
  const DType dtype = check_pair("smooth_l1_loss", input, target);
  return to(reduced(evaluate(huber_op, input, target, beta), reduction) / beta, dtype);
}

Tensor kl_div(const Tensor& input, const Tensor& target, Reduction reduction, Flag log_target) {
  const CalledOp called("kl_div");
  if (autocasts()) return autocast("kl_div", kl_div, input, target, reduction, log_target);
  check_floating("kl_div", input);
  check_floating("kl_div", target);
  const DType dtype = check_pair("kl_div", input, target);
  const auto steps = [reduction, log_target](const Tensor& x, const Tensor& y) {
    // A masked class has a log-probability of minus infinity in both.
    const Tensor is_impossible = y == (log_target ? -std::numeric_limits<double>::infinity() : 0);
    const Tensor log_y = log_target ? y : log(where(is_impossible, 1, y));
    Tensor terms = (log_target ? exp(y) : y) * where(is_impossible, 0, log_y - x);
    if (reduction != Reduction::batchmean) return reduced(std::move(terms), reduction);
    return sum(terms) / (terms.ndim() > 0 ? terms.size(0) : 1);
  };
  return with_halves_widened("kl_div", dtype, steps, input, target);
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const Tensor& weight,
                            Reduction reduction) {
  constexpr const char* op = "binary_cross_entropy";
  const CalledOp called("binary_cross_entropy");
  if (autocasts()) return autocast(op, binary_cross_entropy, input, target, weight, reduction);
  check_floating(op, input);
  check_not_complex(op, target.dtype());
  if (weight.defined()) check_not_complex(op, weight.dtype());
  check_same_shape(op, input, target);
  check_fits(op, "a weight", weight, input);
  check_probabilities("input", input);
  check_probabilities("target", target);
  const auto steps = [reduction](const Tensor& x, const Tensor& y, const Tensor& weight) {
    Tensor losses = binary_entropies(x, to(y, x.dtype()));
    return reduced(weight.defined() ? std::move(losses) * weight : std::move(losses), reduction);
  };
  return with_halves_widened(op, input.dtype(), steps, input, target, weight);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  const CalledOp called("binary_cross_entropy_with_logits");
  if (autocasts())
    return autocast("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits, input,
                    target, options);
  constexpr const char* op = "binary_cross_entropy_with_logits";
  check_floating(op, input);
  check_same_shape(op, input, target);
  check_fits(op, "a weight", options.weight, input);
  check_fits(op, "a pos_weight", options.pos_weight, input);
  const Tensor y =
      target.dtype() == input.dtype() ? target : to(target, compute_type(input.dtype()));
  Tensor losses = options.pos_weight.defined() ? evaluate(logistic_op, input, y, options.pos_weight)
                                               : evaluate(logistic_op, input, y, 1);
  if (options.weight.defined()) losses = std::move(losses) * options.weight;
  return to(reduced(std::move(losses), options.reduction), input.dtype());
}

}  // namespace spool
