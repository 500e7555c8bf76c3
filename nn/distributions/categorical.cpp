// Bernoulli and Categorical. Their parameters are {probs, logits}, of which one is undefined.

#include <spool/nn/distributions/formulas.h>

namespace spool::distributions {

using namespace detail;

namespace {

/// Probabilities with their logarithms, each computed from the parameter that was given.
struct Masses {
  Tensor probs;
  Tensor logs;
};

/// `log_of(x)`, which is -infinity at `pole`. A gradient of 0 stays 0 there.
Tensor log_with_pole(Tensor (*log_of)(Tensor), const Tensor& x, double pole) {
  const Tensor at_pole = x == pole;
  return where(at_pole, -INFINITY, log_of(where(at_pole, 1, x)));
}

Tensor finite_logs(const Masses& p) { return where(isinf(p.logs), 0, p.logs); }

Tensor entropy_terms(const Masses& p) { return 0 - p.probs * finite_logs(p); }

Tensor divergence_terms(const Masses& p, const Masses& q) {
  return where(isinf(q.logs) & ~isinf(p.logs), INFINITY,
               p.probs * (finite_logs(p) - finite_logs(q)));
}

DistributionState state_of(const Formulas& kind, const ProbsOrLogits& given, int64_t event_axes) {
  if (given.probs.has_value() == given.logits.has_value()) {
    fail("{}: {} of probs and logits are set; give exactly one", kind.name,
         given.probs ? "both" : "neither");
  }
  return {kind,
          {given.probs ? &*given.probs : nullptr, given.logits ? &*given.logits : nullptr},
          {event_axes, event_axes}};
}

/// Past this, softplus(x) is x in float64 too.
constexpr double softplus_threshold = 40;

Tensor prob_of_one(const Parameters& p) { return p[0].defined() ? p[0] : sigmoid(p[1]); }
Tensor prob_of_zero(const Parameters& p) { return p[0].defined() ? 1 - p[0] : sigmoid(-p[1]); }

Tensor log_of_one(const Parameters& p) {
  return p[0].defined() ? log_with_pole(log, p[0], 0) : -softplus(-p[1], 1, softplus_threshold);
}

Tensor log_of_zero(const Parameters& p) {
  return p[0].defined() ? log_with_pole(log1p, -p[0], -1) : -softplus(p[1], 1, softplus_threshold);
}

Masses one_of(const Parameters& p) { return {prob_of_one(p), log_of_one(p)}; }
Masses zero_of(const Parameters& p) { return {prob_of_zero(p), log_of_zero(p)}; }

constexpr Formulas bernoulli_formulas = {
    .name = "Bernoulli",
    .values = Values::counts,
    .check_support =
        [](const char* op, const Parameters&, const Tensor& value) {
          check_elements(op, "the value", value, (value == 0) | (value == 1), "0 or 1");
        },
    .mean = prob_of_one,
    .variance = [](const Parameters& p) { return prob_of_one(p) * prob_of_zero(p); },
    .entropy =
        [](const Parameters& p) { return entropy_terms(one_of(p)) + entropy_terms(zero_of(p)); },
    .sample =
        [](const Parameters& p, const Draw& draw) {
          return bernoulli(prob_of_one(p).expand(draw.shape), draw.generator);
        },
    .log_prob = [](const Parameters& p,
                   const Tensor& x) { return where(x == 1, log_of_one(p), log_of_zero(p)); },
    .kl_divergence =
        [](const Parameters& p, const Parameters& q) {
          return divergence_terms(one_of(p), one_of(q)) + divergence_terms(zero_of(p), zero_of(q));
        }};

int64_t class_count(const Parameters& p) { return (p[0].defined() ? p[0] : p[1]).size(-1); }

/// The classes of a row that are +infinity share all of its probability.
Tensor bounded(const Tensor& logits) {
  const Tensor is_certain = logits == INFINITY;
  if (!is_true(is_certain.any())) return logits;
  return where(is_certain, 0, where(is_certain.any(-1, true), -INFINITY, logits));
}

Tensor class_probs(const Parameters& p) {
  return p[0].defined() ? p[0] / p[0].sum(-1, true) : bounded(p[1]).softmax(-1);
}

Tensor class_logs(const Parameters& p) {
  return p[0].defined() ? log_with_pole(log, class_probs(p), 0) : bounded(p[1]).log_softmax(-1);
}

Masses classes_of(const Parameters& p) { return {class_probs(p), class_logs(p)}; }

Tensor positions_like(const Tensor& probs) { return arange(probs.size(-1), probs.options()); }

constexpr Formulas categorical_formulas = {
    .name = "Categorical",
    .values = Values::positions,
    .check_support =
        [](const char* op, const Parameters& p, const Tensor& value) {
          const Tensor x = value.to(int64);
          check_elements(op, "the value", value, (x >= 0) & (x < class_count(p)) & (x == value),
                         format_message("a whole number from 0 to {}", class_count(p) - 1));
        },
    .mean =
        [](const Parameters& p) {
          const Tensor probs = class_probs(p);
          return (probs * positions_like(probs)).sum(-1);
        },
    .variance =
        [](const Parameters& p) {
          const Tensor probs = class_probs(p);
          const Tensor positions = positions_like(probs);
          return (probs * square(positions - (probs * positions).sum(-1, true))).sum(-1);
        },
    .entropy = [](const Parameters& p) { return entropy_terms(classes_of(p)).sum(-1); },
    .sample =
        [](const Parameters& p, const Draw& draw) {
          const Tensor rows = class_probs(p).reshape({-1, class_count(p)});
          const int64_t count = checked_numel("sample", draw.shape);
          if (count == 0) return empty(draw.shape, {int64, rows.device()});
          const Tensor draws = multinomial(rows, count / rows.size(0), true, draw.generator);
          return draws.t().contiguous().view(draw.shape);
        },
    .log_prob =
        [](const Parameters& p, const Tensor& x) {
          // Flat positions spare the gradient a copy of all the classes for each value.
          const Tensor logs = class_logs(p);
          const Tensor row_starts = arange(0, logs.numel(), logs.size(-1), {int64, logs.device()});
          const Tensor flat = row_starts.view(logs.select(-1, 0).shape()) + x.to(int64);
          return logs.flatten().index_select(0, flat.flatten()).view(flat.shape());
        },
    .kl_divergence =
        [](const Parameters& p, const Parameters& q) {
          if (class_count(p) != class_count(q)) {
            fail("kl_divergence: p has {} classes and q has {}; they must have the same",
                 class_count(p), class_count(q));
          }
          return divergence_terms(classes_of(p), classes_of(q)).sum(-1);
        }};

void check_logits(const char* op, const Tensor& logits) {
  check_elements(op, "a logit", logits, ~isnan(logits), "a number");
}

}  // namespace

Bernoulli::Bernoulli(const Operand& probs) : Bernoulli(ProbsOrLogits{.probs = probs}) {}

Bernoulli::Bernoulli(const ProbsOrLogits& given)
    : Distribution(state_of(bernoulli_formulas, given, 0)) {
  const auto& [probs, logits] = state().parameters;
  if (probs.defined()) {
    check_unit_interval("Bernoulli", "a probability", probs);
  } else {
    check_logits("Bernoulli", logits);
  }
}

Tensor Bernoulli::probs() const { return state().evaluate("probs", prob_of_one); }

Tensor Bernoulli::logits() const {
  return state().evaluate("logits", [](const Parameters& p) {
    return p[1].defined() ? p[1] : log_of_one(p) - log_of_zero(p);
  });
}

Categorical::Categorical(const Tensor& probs) : Categorical(ProbsOrLogits{.probs = probs}) {}

Categorical::Categorical(const ProbsOrLogits& given)
    : Distribution(state_of(categorical_formulas, given, 1)) {
  constexpr const char* op = "Categorical";
  const NoGrad no_grad;
  const auto [probs, logits] = state().converted(compute_type(state().dtype), state().device);
  if (probs.defined()) {
    check_not_negative(op, "a probability", probs);
    check_positive(op, "the sum of the probabilities", probs.sum(-1));
  } else {
    check_logits(op, logits);
    const Tensor highest = logits.amax(-1);
    check_elements(op, "the highest logit", highest, highest > -INFINITY, "above -inf");
  }
}

Tensor Categorical::probs() const {
  return state().evaluate("probs", class_probs, class_count(state().parameters));
}

Tensor Categorical::logits() const {
  return state().evaluate("logits", class_logs, class_count(state().parameters));
}

}  // namespace spool::distributions
