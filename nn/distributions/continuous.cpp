// The distributions that shift and scale one standard draw: Normal, Uniform and Exponential.

#include <spool/nn/distributions/formulas.h>

#include <limits>
#include <numbers>

namespace spool::distributions {

using namespace detail;
using std::numbers::sqrt2;

namespace {

Tensor standard_cdf(const Tensor& z) { return erfc(z / -sqrt2) / 2; }

/// Where 2 p - 1 would lose the digits of p: Newton's method on log(cdf), from its asymptote.
Tensor standard_icdf_in_tail(const Tensor& p) {
  const Tensor target = log(clamp_min(p, std::numeric_limits<double>::min()));
  Tensor z = -sqrt(-2 * target - log(-2 * target) - log_two_pi);
  for (int i = 0; i < 3; ++i) {
    const Tensor log_cdf = log(standard_cdf(z));
    z = z - (log_cdf - target) * exp(log_cdf + (square(z) + log_two_pi) / 2);
  }
  return z;
}

Tensor standard_icdf(const Tensor& p) {
  const Tensor z = piecewise(p.to(float64), (p > 0) & (p < 1e-3), 1e-3, standard_icdf_in_tail,
                             [](const Tensor& x) { return sqrt2 * erfinv(2 * x - 1); });
  return z.to(p.dtype());
}

/// r - 1 - log(r), from log(r). It keeps its digits near r = 1.
Tensor excess_over_log(const Tensor& log_ratio) { return expm1(log_ratio) - log_ratio; }

constexpr Formulas normal_formulas = {
    .name = "Normal",
    .check_support = check_not_nan,
    .mean = first_parameter,
    .stddev = second_parameter,
    .entropy = [](const Parameters& p) { return log(p[1]) + (1 + log_two_pi) / 2; },
    .sample =
        [](const Parameters& p, const Draw& draw) {
          const auto& [loc, scale] = p;
          return randn(draw.shape, draw.generator, loc.options()) * scale + loc;
        },
    .log_prob =
        [](const Parameters& p, const Tensor& x) {
          const auto& [loc, scale] = p;
          return -0.5 * square((x - loc) / scale) - (log(scale) + log_two_pi / 2);
        },
    .cdf = [](const Parameters& p, const Tensor& x) { return standard_cdf((x - p[0]) / p[1]); },
    .icdf = [](const Parameters& p, const Tensor& x) { return standard_icdf(x) * p[1] + p[0]; },
    .kl_divergence =
        [](const Parameters& p, const Parameters& q) {
          return (excess_over_log(2 * (log(p[1]) - log(q[1]))) + square((p[0] - q[0]) / q[1])) / 2;
        }};

Tensor width_of(const Parameters& p) { return p[1] - p[0]; }

constexpr Formulas uniform_formulas = {
    .name = "Uniform",
    .check_support =
        [](const char* op, const Parameters& p, const Tensor& value) {
          const Tensor x = value.to(p[0].dtype());
          check_elements(op, "the value", x, (x >= p[0]) & (x <= p[1]), "from low to high");
        },
    .mean = [](const Parameters& p) { return p[0] + width_of(p) / 2; },
    .variance = [](const Parameters& p) { return square(width_of(p)) / 12; },
    .stddev = [](const Parameters& p) { return width_of(p) / std::sqrt(12); },
    .entropy = [](const Parameters& p) { return log(width_of(p)); },
    .sample =
        [](const Parameters& p, const Draw& draw) {
          const auto& [low, high] = p;
          const Tensor x = rand(draw.shape, draw.generator, low.options()) * width_of(p) + low;
          // As in uniform_, a draw that rounds up to `high` wraps round to `low`.
          return where(x.to(draw.dtype) < high.to(draw.dtype), x, low);
        },
    .log_prob = [](const Parameters& p,
                   const Tensor& x) { return where(x < p[1], -log(width_of(p)), -INFINITY); },
    .cdf = [](const Parameters& p, const Tensor& x) { return (x - p[0]) / width_of(p); },
    .icdf = [](const Parameters& p, const Tensor& x) { return lerp(p[0], p[1], x); },
    .kl_divergence =
        [](const Parameters& p, const Parameters& q) {
          return where((q[0] <= p[0]) & (p[1] <= q[1]), log(width_of(q) / width_of(p)), INFINITY);
        }};

Tensor mean_wait(const Parameters& p) { return reciprocal(p[0]); }

constexpr Formulas exponential_formulas = {
    .name = "Exponential",
    .check_support =
        [](const char* op, const Parameters&, const Tensor& value) {
          check_elements(op, "the value", value, value >= 0, "0 or more");
        },
    .mean = mean_wait,
    .stddev = mean_wait,
    .entropy = [](const Parameters& p) { return 1 - log(p[0]); },
    .sample =
        [](const Parameters& p, const Draw& draw) {
          // The 24 bits of a float32 would cut off the tail, and often give exactly 0.
          const Tensor u = rand(draw.shape, draw.generator, {float64, p[0].device()});
          return log1p(-u).to(p[0].dtype()) / -p[0];
        },
    .log_prob = [](const Parameters& p, const Tensor& x) { return log(p[0]) - p[0] * x; },
    .cdf = [](const Parameters& p, const Tensor& x) { return -expm1(-p[0] * x); },
    .icdf = [](const Parameters& p, const Tensor& x) { return log1p(-x) / -p[0]; },
    .kl_divergence = [](const Parameters& p,
                        const Parameters& q) { return excess_over_log(log(q[0]) - log(p[0])); }};

}  // namespace

Normal::Normal(const Operand& loc, const Operand& scale)
    : Distribution({normal_formulas, &loc, &scale}) {
  const Parameters p = state().rounded();
  check_finite("Normal", "loc", p[0]);
  check_positive("Normal", "scale", p[1]);
}

Tensor Normal::loc() const { return state().evaluate("loc", first_parameter); }
Tensor Normal::scale() const { return state().evaluate("scale", second_parameter); }

Uniform::Uniform(const Operand& low, const Operand& high)
    : Distribution({uniform_formulas, &low, &high}) {
  const NoGrad no_grad;
  const Parameters p = state().converted(compute_type(state().dtype), state().device);
  check_finite("Uniform", "low", p[0]);
  check_finite("Uniform", "high", p[1]);
  check_positive("Uniform", "high - low", width_of(p));
}

Tensor Uniform::low() const { return state().evaluate("low", first_parameter); }
Tensor Uniform::high() const { return state().evaluate("high", second_parameter); }

Exponential::Exponential(const Operand& rate) : Distribution({exponential_formulas, &rate}) {
  check_positive("Exponential", "rate", state().rounded()[0]);
}

Tensor Exponential::rate() const { return state().evaluate("rate", first_parameter); }

}  // namespace spool::distributions
