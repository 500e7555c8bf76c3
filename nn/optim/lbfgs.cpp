// L-BFGS works on one real vector that holds all of the parameters.
//
// With an L1 penalty it is orthant-wise (Andrew and Gao, "Scalable training of L1-regularized
// log-linear models"): a move stops each penalised element at zero, so the loss is smooth along it.

#include <spool/nn/optim/flattening.h>
#include <spool/nn/optim/lbfgs.h>
#include <spool/nn/optim/line_search.h>
#include <spool/nn/state_reader.h>
#include <spool/ops/autocast.h>
#include <spool/ops/check_elements.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/linalg/products.h>

#include <algorithm>
#include <deque>

namespace spool::optim {

using namespace detail;

namespace {

using Slot = OptimizerCore::Slot;

double inner(const Tensor& a, const Tensor& b) { return dot(a, b).item<double>(); }
double largest(const Tensor& x) { return x.numel() > 0 ? abs(x).amax().item<double>() : 0; }

/// One move, and how the gradient changed over it.
struct Correction {
  Tensor move;
  Tensor change;
  double curvature = inner(move, change);
};
using History = std::deque<Correction>;

/// The estimate of the inverse Hessian times `v`, by the two-loop recursion.
Tensor times_inverse_hessian(const History& history, Tensor v) {
  // The shares stay tensors, so that a GPU is not waited for.
  std::vector<Tensor> shares(history.size());
  for (size_t i = history.size(); i-- > 0;) {
    shares[i] = dot(history[i].move, v) / history[i].curvature;
    v -= shares[i] * history[i].change;
  }
  v *= history.back().curvature / dot(history.back().change, history.back().change);
  for (size_t i = 0; i < history.size(); ++i) {
    v += (shares[i] - dot(history[i].change, v) / history[i].curvature) * history[i].move;
  }
  return v;
}

std::vector<double> to_settings(const LBFGSOptions& options) {
  return {options.lr,
          static_cast<double>(options.max_iter),
          static_cast<double>(options.max_eval.value_or(0)),
          options.tolerance_grad,
          options.tolerance_change,
          static_cast<double>(options.history_size),
          static_cast<double>(options.line_search_fn)};
}

double checked_amount(const char* name, double value) {
  if (value >= 0 && std::isfinite(value)) return value;
  fail("LBFGS: {} is {}; it must be 0 or more, and finite", name, value);
}

int64_t checked_count(const char* name, double value) {
  if (!(value >= 1)) fail("LBFGS: {} is {}; it must be 1 or more", name, value);
  return static_cast<int64_t>(std::min(value, 0x1p62));
}

LBFGSOptions from_settings(const std::vector<double>& values) {
  return {checked_amount("lr", values[0]),
          checked_count("max_iter", values[1]),
          values[2] == 0 ? std::nullopt : std::optional(checked_count("max_eval", values[2])),
          checked_amount("tolerance_grad", values[3]),
          checked_amount("tolerance_change", values[4]),
          checked_count("history_size", values[5]),
          values[6] == 0 ? LineSearch::none : LineSearch::strong_wolfe};
}

struct LBFGSCore final : OptimizerCore {
  const char* name() const override { return "LBFGS"; }
  bool needs_closure() const override { return true; }
  double& lr(size_t) override { return options.lr; }
  double* momentum(size_t) override { return nullptr; }
  std::vector<double> settings(size_t) const override { return to_settings(options); }
  void set_settings(size_t, const std::vector<double>& values) override {
    options = from_settings(values);
  }
  // An empty plan has no state for each parameter, so only the options are left to check.
  StepPlan plan_from(const std::vector<double>& values) const override {
    from_settings(values);
    return {};
  }
  StepPlan step_plan(size_t, int64_t) const override { return {}; }

  LBFGSOptions options;
  /// Oldest first. Its tensors are never written, so a state dict can share them.
  History history;
  /// The strength of the L1 penalty for each element, if there is one. It is never written either.
  Tensor l1;
};

LBFGSCore& typed(OptimizerCore& core) { return static_cast<LBFGSCore&>(core); }

/// What the closure gave for some values of the parameters.
struct Point {
  Tensor position;
  Tensor loss;
  /// The loss with the penalty.
  double value = 0;
  /// Each parameter's own gradient, and all of them as one vector.
  std::vector<Tensor> grads = {};
  Tensor gradient = {};
  /// The gradient with the penalty's: where that has a kink, the subgradient of least norm.
  Tensor steepest = {};
};

/// One call of `step`.
class Descent {
 public:
  Descent(LBFGSCore& core, const Closure& closure)
      : options_(core.options),
        history_(core.history),
        slots_(core.groups.front().slots),
        flattening_(slots_),
        closure_(closure),
        l1_(core.l1.defined() ? flattening_.converted(core.l1) : Tensor()) {
    // The parameters may have gone to another dtype or device since the last step.
    for (Correction& each : history_) {
      each.move = flattening_.converted(each.move);
      each.change = flattening_.converted(each.change);
    }
  }

  Tensor run() {
    point_ = evaluate();
    check_start();
    Tensor first_loss = point_.loss;
    const int64_t max_eval = options_.max_eval.value_or(options_.max_iter + options_.max_iter / 4);
    try {
      for (int64_t i = 0; i < options_.max_iter; ++i) {
        if (largest(point_.steepest) <= options_.tolerance_grad) break;
        if (!iterate() || evaluations_ >= max_eval) break;
      }
    } catch (...) {
      settle();
      throw;
    }
    settle();
    return first_loss;
  }

 private:
  Tensor call_closure() const {
    const GradMode recording(true);
    const Autocast as_outside(outer_autocast_);
    return closure_();
  }

  Point evaluate() {
    ++evaluations_;
    for (const Slot& slot : slots_) slot.parameter.set_grad({});
    // Reading the parameters back gives the position as their dtypes have rounded it.
    Point point = {flattening_.read(), call_closure()};
    if (!point.loss.defined() || point.loss.numel() != 1 || point.loss.is_complex()) {
      fail("step: the closure returned {}; it must return the loss, as one real number",
           point.loss.defined() ? format_message("{} {}", point.loss.dtype(), point.loss.shape())
                                : "an undefined tensor");
    }
    point.value = point.loss.item<double>();
    for (const Slot& slot : slots_) {
      check_gradient_is_complete("step", slot.parameter);
      point.grads.push_back(slot.parameter.grad());
    }
    point.steepest = point.gradient = flattening_.joined(point.grads);
    if (l1_.defined()) {
      const Tensor& x = point.position;
      const Tensor& g = point.gradient;
      point.value += inner(l1_, abs(x));
      point.steepest = g + where(x != 0, l1_ * sign(x), -clamp(g, -l1_, l1_));
    }
    return point;
  }

  void check_start() const {
    const double steepest = largest(point_.gradient);
    if (!std::isfinite(point_.value) || !std::isfinite(steepest)) {
      fail(
          "step: the loss is {} and its gradient reaches {} before any move; start LBFGS from "
          "parameters at which both are finite",
          point_.value, steepest);
    }
    if (point_.loss.requires_grad() && std::ranges::none_of(point_.grads, &Tensor::defined)) {
      fail("step: the closure gave no parameter a gradient; call backward() on the loss in it");
    }
  }

  /// Writes the parameters that have a gradient at the current point.
  void move_to(const Tensor& position) {
    has_moved_ = true;
    flattening_.write(position, point_.grads);
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (point_.grads[i].defined()) mark_stepped(slots_[i].parameter);
    }
  }

  /// Leaves the parameters and their gradients at the current point, and not at the last trial.
  void settle() {
    if (has_moved_) move_to(point_.position);
    for (size_t i = 0; i < slots_.size(); ++i) slots_[i].parameter.set_grad(point_.grads[i]);
  }

  /// `v` with zeros where the penalised elements of `position` are zero.
  Tensor without_zeroed(const Tensor& v, const Tensor& position) const {
    return l1_.defined() ? where((position == 0) & (l1_ > 0), 0, v) : v;
  }

  Tensor direction() const {
    const Tensor& steepest = point_.steepest;
    // With no curvature to go by, the first move has a 1-norm of at most 1.
    Tensor direction = history_.empty() ? -steepest / abs(steepest).sum().clamp_min(1)
                                        : times_inverse_hessian(history_, -steepest);
    Assignments zeros;
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (!point_.grads[i].defined()) zeros.fill(flattening_.part(direction, i), 0);
    }
    zeros.launch("step");
    if (!l1_.defined()) return direction;
    // An element leaves zero only downhill.
    return where(direction * steepest < 0, direction, without_zeroed(direction, point_.position));
  }

  /// The next point along `direction`, if one is better.
  std::optional<Point> search(const Tensor& direction) {
    const Trial start = {0, point_.value, inner(point_.steepest, direction)};
    if (!start.is_finite() || start.slope >= 0) return {};
    Point latest;
    std::optional<Point> best;
    const auto trial_at = [&](double length) -> Trial {
      Tensor position = point_.position + length * direction;
      if (l1_.defined()) position.masked_fill_(position * sign(point_.position) * l1_ < 0, 0);
      if (!std::isfinite(largest(position))) return {length, INFINITY};
      move_to(position);
      latest = evaluate();
      // The loss may hold a graph that backward did not reach.
      latest.loss = latest.loss.detach();
      if (!std::isfinite(largest(latest.position))) return {length, INFINITY};
      return {length, latest.value, inner(latest.steepest, without_zeroed(direction, position))};
    };
    const LineFunction line = {trial_at, [&] { best = latest; }};
    if (options_.line_search_fn == LineSearch::none) {
      search_finite(line, options_.lr);
    } else {
      const double rounding = std::ldexp(point_.value, -dtype_traits(point_.loss.dtype()).digits);
      search_strong_wolfe(line, start, options_.lr,
                          std::max(options_.tolerance_change / largest(direction),
                                   std::abs(rounding / start.slope)));
    }
    return best;
  }

  /// Returns whether it made enough progress for another iteration.
  bool iterate() {
    std::optional<Point> next = search(direction());
    if (!next && !history_.empty()) {
      history_.clear();
      next = search(direction());
    }
    if (!next) return false;

    const Tensor move = next->position - point_.position;
    // Elements that stay at zero are no part of the problem whose curvature is wanted.
    const Correction correction = {move, without_zeroed(next->gradient - point_.gradient, move)};
    // Only a curvature that is clearly positive keeps the estimate positive definite.
    if (correction.curvature > 1e-10 * std::abs(inner(point_.steepest, move))) {
      history_.push_back(correction);
      if (std::ssize(history_) > options_.history_size) history_.pop_front();
    }
    for (size_t i = 0; i < slots_.size(); ++i) slots_[i].steps += point_.grads[i].defined() ? 1 : 0;
    const double gain = std::abs(next->value - point_.value);
    point_ = std::move(*next);
    return gain >= options_.tolerance_change && largest(move) > options_.tolerance_change;
  }

  const LBFGSOptions options_;
  History& history_;
  std::vector<Slot>& slots_;
  const Flattening flattening_;
  const Closure closure_;
  const Tensor l1_;
  // Only the closure runs in a narrow dtype.
  const std::optional<DType> outer_autocast_ = autocast_dtype();
  const Autocast no_autocast_{std::nullopt};
  Point point_;
  int64_t evaluations_ = 0;
  bool has_moved_ = false;
};

constexpr const char* l1_key = "l1_penalty";
constexpr const char* history_length_key = "history.length";
std::string history_key(int64_t index, const char* name) {
  return format_message("history.{}.{}", index, name);
}

}  // namespace

LBFGS::LBFGS(const std::vector<Tensor>& parameters, const LBFGSOptions& options)
    : Optimizer(std::make_shared<LBFGSCore>()) {
  if (parameters.empty()) fail("LBFGS: the list of parameters is empty");
  // The settings would take 0 for unset.
  if (options.max_eval) checked_count("max_eval", static_cast<double>(*options.max_eval));
  core().set_settings(0, to_settings(options));
  core().add_group(parameters);
}

const LBFGSOptions& LBFGS::options() const { return typed(core()).options; }

void LBFGS::set_l1_penalty(const std::vector<Tensor>& strengths) {
  constexpr const char* op = "set_l1_penalty";
  const std::vector<Slot>& slots = core().groups.front().slots;
  if (strengths.size() != slots.size()) {
    fail("{}: there are {} strengths for {} parameters; give one tensor for each", op,
         strengths.size(), slots.size());
  }
  std::vector<Tensor> parts = strengths;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].defined()) continue;
    const Tensor& parameter = slots[i].parameter;
    if (!broadcasts_to(shape_of(parts[i]), shape_of(parameter))) {
      fail("{}: strength {} has shape {}; it must broadcast to its parameter's, {}", op, i,
           shape_of(parts[i]), shape_of(parameter));
    }
    check_not_negative(op, "an L1 strength", parts[i]);
    if (parameter.is_complex()) parts[i] = parts[i].unsqueeze(-1);
  }
  const bool has_penalty = std::ranges::any_of(parts, &Tensor::defined);
  typed(core()).l1 = has_penalty ? Flattening(slots).joined(parts) : Tensor();
}

Tensor LBFGS::step_with(const Closure& closure) {
  const NoGrad no_grad;
  return Descent(typed(core()), closure).run();
}

TensorMap LBFGS::state_dict() const {
  TensorMap state = Optimizer::state_dict();
  const History& history = typed(core()).history;
  state.insert(history_length_key, tensor(std::ssize(history), {.device = Device::cpu()}));
  for (int64_t i = 0; i < std::ssize(history); ++i) {
    state.insert(history_key(i, "move"), history[i].move);
    state.insert(history_key(i, "gradient_change"), history[i].change);
  }
  if (const Tensor& l1 = typed(core()).l1; l1.defined()) state.insert(l1_key, l1);
  return state;
}

void LBFGS::load_state_dict(const TensorMap& state) {
  const NoGrad no_grad;
  const Autocast no_autocast(std::nullopt);
  const Flattening flattening(core().groups.front().slots);
  StateReader reader(state, "optimiser");
  TensorMap rest = state;
  const auto take = [&](const std::string& key) {
    rest.erase(key);
    return flattening.converted(reader.take(key, {flattening.size()}, true)).clone();
  };
  History history;
  for (int64_t i = 0, length = reader.take_count(history_length_key); i < length; ++i) {
    history.push_back({take(history_key(i, "move")), take(history_key(i, "gradient_change"))});
  }
  rest.erase(history_length_key);
  const Tensor l1 = state.contains(l1_key) ? take(l1_key) : Tensor();
  if (l1.defined()) check_not_negative("load_state_dict", "an L1 strength", l1);
  Optimizer::load_state_dict(rest);
  typed(core()).l1 = l1;
  typed(core()).history = std::move(history);
}

}  // namespace spool::optim
