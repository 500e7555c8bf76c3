// The distributions whose densities hold the gamma function: Gamma, Dirichlet, Beta and Poisson.
//
// For a large concentration a, the textbook formulas subtract terms of size a log(a). So all four
// are written with the three functions below, each of which switches to Stirling's series.

#include <spool/nn/distributions/formulas.h>
#include <spool/ops/random/variates.h>
#include <spool/ops/shape/shaping.h>

#include <limits>

namespace spool::distributions {

using namespace detail;

namespace {

/// From here on, the terms that the series leave out are below the rounding of float64.
constexpr double large = 1e4;

Tensor gamma_log_density(const Tensor& a, const Tensor& rate, const Tensor& x) {
  const Tensor z = rate * x;
  const Tensor log_rate = log(rate);
  Tensor direct = times_log(a - 1, x) - z + (a * log_rate - lgamma(a));
  if (!is_true((a > large).any())) return direct;
  const Tensor cancels = (a > large) & (abs(z - a) < a / 2);
  const Tensor b = where(cancels, a, large);
  const Tensor excess = where(cancels, z, large) - b;
  const Tensor series =
      (b - 1) * log1p(excess / b) - excess - (log(b) + log_two_pi) / 2 - 1 / (12 * b);
  return where(cancels, series + log_rate, direct);
}

/// For a rate of 1.
Tensor gamma_entropy(const Tensor& concentration) {
  return piecewise(
      concentration, concentration > large, large,
      [](const Tensor& a) {
        return (log(a) + 1 + log_two_pi) / 2 - (1.0 / 3 + (1.0 / 12 + 1 / (90 * a)) / a) / a;
      },
      [](const Tensor& a) { return a + lgamma(a) + (1 - a) * digamma(a); });
}

/// The mean of the logarithm of a gamma draw, less the logarithm of its mean.
Tensor log_bias(const Tensor& concentration) {
  return piecewise(
      concentration, concentration > large, large,
      [](const Tensor& a) { return (-0.5 - 1 / (12 * a)) / a; },
      [](const Tensor& a) { return digamma(a) - log(a); });
}

// Draws stay inside the support as `dtype` rounds them, so that their log_prob is finite.

double least_positive(DType dtype) {
  return dtype == float64   ? std::numeric_limits<double>::min()
         : dtype == float16 ? 0x1p-24
                            : std::numeric_limits<float>::min();
}

double rounding_of(DType dtype) { return std::ldexp(1, -dtype_traits(dtype).digits); }

Tensor as_share(Tensor x, DType dtype) {
  return clamp(std::move(x), least_positive(dtype), 1 - rounding_of(dtype));
}

constexpr Formulas gamma_formulas = {
    .name = "Gamma",
    .needs_float64 = true,
    .check_support = [](const char* op, const Parameters&,
                        const Tensor& value) { check_not_negative(op, "the value", value); },
    .mean = [](const Parameters& p) { return p[0] / p[1]; },
    .variance = [](const Parameters& p) { return p[0] / p[1] / p[1]; },
    .entropy = [](const Parameters& p) { return gamma_entropy(p[0]) - log(p[1]); },
    .sample =
        [](const Parameters& p, const Draw& draw) {
          const auto& [concentration, rate] = p;
          const Tensor logs = log_gamma_draws(concentration, draw.shape, draw.generator);
          return clamp_min(exp(logs - log(rate)), least_positive(draw.dtype));
        },
    .log_prob = [](const Parameters& p,
                   const Tensor& x) { return gamma_log_density(p[0], p[1], x); },
    // A log density is linear in x and log(x), so its mean is its value at the mean, plus a bias.
    .kl_divergence =
        [](const Parameters& p, const Parameters& q) {
          const Tensor mean = p[0] / p[1];
          return gamma_log_density(p[0], p[1], mean) - gamma_log_density(q[0], q[1], mean) +
                 (p[0] - q[0]) * log_bias(p[0]);
        }};

/// The log density at 1 of the sum of gamma draws of rate `total`, whose concentrations add up to
/// `total`. Shares are such draws, given that their sum is 1.
Tensor log_density_of_sum(const Tensor& total) {
  return gamma_log_density(total, total, total.new_ones({}));
}

Tensor dirichlet_log_density(const Tensor& a, const Tensor& x) {
  const Tensor total = a.sum(-1);
  return gamma_log_density(a, total.unsqueeze(-1), x).sum(-1) - log_density_of_sum(total);
}

Tensor dirichlet_mean(const Parameters& p) { return p[0] / p[0].sum(-1, true); }

Tensor dirichlet_entropy(const Tensor& a) {
  const Tensor total = a.sum(-1);
  return gamma_entropy(a).sum(-1) - gamma_entropy(total) - (a.size(-1) - 1) * digamma(total);
}

Tensor dirichlet_divergence(const Tensor& p, const Tensor& q) {
  const Tensor total = p.sum(-1, true);
  const Tensor mean = p / total;
  return dirichlet_log_density(p, mean) - dirichlet_log_density(q, mean) +
         ((p - q) * (log_bias(p) - log_bias(total))).sum(-1);
}

void check_shares(const char* op, const Parameters&, const Tensor& value) {
  check_not_negative(op, "the value", value);
  const Tensor sum = value.detach().to(float64).sum(-1);
  const double rounding = value.is_floating_point() ? rounding_of(value.dtype()) : 0;
  check_elements(op, "the sum of the value", sum, abs(sum - 1) <= std::max(1e-5, 4 * rounding),
                 "1");
}

constexpr Formulas dirichlet_formulas = {
    .name = "Dirichlet",
    .needs_float64 = true,
    .check_support = check_shares,
    .mean = dirichlet_mean,
    .variance =
        [](const Parameters& p) {
          const Tensor total = p[0].sum(-1, true);
          return p[0] / total * ((total - p[0]) / total) / (total + 1);
        },
    .entropy = [](const Parameters& p) { return dirichlet_entropy(p[0]); },
    .sample =
        [](const Parameters& p, const Draw& draw) {
          const Tensor logs = log_gamma_draws(p[0], draw.shape, draw.generator);
          return as_share(logs.softmax(-1), draw.dtype);
        },
    .log_prob =
        [](const Parameters& p, const Tensor& x) {
          // The second term is 0. It gives the gradient off the simplex its usual (a - 1) / x.
          const Tensor sum = x.sum(-1);
          return dirichlet_log_density(p[0], x) + p[0].sum(-1) * (sum - sum.detach());
        },
    .kl_divergence = [](const Parameters& p,
                        const Parameters& q) { return dirichlet_divergence(p[0], q[0]); }};

/// Beta's parameters as those of a Dirichlet.
Tensor paired(const Parameters& p) {
  const Shape shape = broadcast_shapes("Beta", shape_of(p[0]), shape_of(p[1]));
  return stack({p[0].expand(shape), p[1].expand(shape)}, -1);
}

constexpr Formulas beta_formulas = {
    .name = "Beta",
    .needs_float64 = true,
    .check_support = [](const char* op, const Parameters&,
                        const Tensor& value) { check_unit_interval(op, "the value", value); },
    .mean = [](const Parameters& p) { return p[0] / (p[0] + p[1]); },
    .variance =
        [](const Parameters& p) {
          const Tensor total = p[0] + p[1];
          return p[0] / total * (p[1] / total) / (total + 1);
        },
    .entropy = [](const Parameters& p) { return dirichlet_entropy(paired(p)); },
    .sample =
        [](const Parameters& p, const Draw& draw) {
          const Tensor first = log_gamma_draws(p[0], draw.shape, draw.generator);
          const Tensor second = log_gamma_draws(p[1], draw.shape, draw.generator);
          return as_share(sigmoid(first - second), draw.dtype);
        },
    .log_prob =
        [](const Parameters& p, const Tensor& x) {
          const Tensor total = p[0] + p[1];
          return gamma_log_density(p[0], total, x) + gamma_log_density(p[1], total, 1 - x) -
                 log_density_of_sum(total);
        },
    .kl_divergence =
        [](const Parameters& p, const Parameters& q) {
          return dirichlet_divergence(paired(p), paired(q));
        }};

/// Poisson's entropy is a sum over the counts up to this rate, and an asymptotic series above it.
constexpr double largest_summed_rate = 50;

Tensor poisson_entropy_by_sum(const Tensor& rate) {
  // The coefficients of the mean of log(k!), as a polynomial in the rate.
  std::array<double, 128> coefficients = {};
  double factorial = 1;
  for (size_t k = 1; k < coefficients.size(); ++k) {
    factorial *= static_cast<double>(k);
    coefficients[k] = std::log(factorial) / factorial;
  }
  Tensor sum = zeros_like(rate);
  for (size_t k = coefficients.size(); k-- > 0;) sum = std::move(sum) * rate + coefficients[k];
  return rate - times_log(rate, rate) + exp(-rate) * sum;
}

Tensor poisson_entropy_by_series(const Tensor& rate) {
  Tensor sum = zeros_like(rate);
  for (const double term : {863.0 / 2520, 9.0 / 80, 19.0 / 360, 1.0 / 24, 1.0 / 12}) {
    sum = (std::move(sum) + term) / rate;
  }
  return (log(rate) + 1 + log_two_pi) / 2 - sum;
}

constexpr Formulas poisson_formulas = {
    .name = "Poisson",
    .values = Values::counts,
    .needs_float64 = true,
    .check_support =
        [](const char* op, const Parameters&, const Tensor& value) {
          const Tensor x = value.detach().to(float64);
          check_elements(op, "the value", value, (x >= 0) & isfinite(x) & (x == floor(x)),
                         "a whole number, 0 or more");
        },
    .mean = first_parameter,
    .variance = first_parameter,
    .entropy =
        [](const Parameters& p) {
          return piecewise(p[0], p[0] <= largest_summed_rate, largest_summed_rate,
                           poisson_entropy_by_sum, poisson_entropy_by_series);
        },
    .sample = [](const Parameters& p,
                 const Draw& draw) { return poisson(p[0].expand(draw.shape), draw.generator); },
    .log_prob = [](const Parameters& p,
                   const Tensor& x) { return gamma_log_density(x + 1, x.new_ones({}), p[0]); },
    .kl_divergence =
        [](const Parameters& p, const Parameters& q) {
          // Near equal rates, the difference of their logarithms would lose its digits.
          const Tensor excess = q[0] - p[0];
          const Tensor is_near = abs(excess) < p[0] / 2;
          const Tensor near = log1p(where(is_near, excess, 0) / where(is_near, p[0], 1));
          return excess +
                 where(is_near, -p[0] * near, times_log(p[0], p[0]) - times_log(p[0], q[0]));
        }};

DistributionState dirichlet_state(const Operand& concentration) {
  DistributionState state(dirichlet_formulas, {&concentration, nullptr}, {1, 0});
  state.event_shape = state.parameters[0].size(-1);
  return state;
}

}  // namespace

Gamma::Gamma(const Operand& concentration, const Operand& rate)
    : Distribution({gamma_formulas, &concentration, &rate}) {
  const Parameters p = state().rounded();
  check_positive("Gamma", "concentration", p[0]);
  check_positive("Gamma", "rate", p[1]);
}

Tensor Gamma::concentration() const { return state().evaluate("concentration", first_parameter); }
Tensor Gamma::rate() const { return state().evaluate("rate", second_parameter); }

Dirichlet::Dirichlet(const Tensor& concentration) : Distribution(dirichlet_state(concentration)) {
  check_positive("Dirichlet", "concentration", concentration);
}

Tensor Dirichlet::concentration() const {
  return state().evaluate("concentration", first_parameter, event_shape());
}

Beta::Beta(const Operand& concentration1, const Operand& concentration0)
    : Distribution({beta_formulas, &concentration1, &concentration0}) {
  const Parameters p = state().rounded();
  check_positive("Beta", "concentration1", p[0]);
  check_positive("Beta", "concentration0", p[1]);
}

Tensor Beta::concentration1() const { return state().evaluate("concentration1", first_parameter); }
Tensor Beta::concentration0() const { return state().evaluate("concentration0", second_parameter); }

Poisson::Poisson(const Operand& rate) : Distribution({poisson_formulas, &rate}) {
  check_not_negative("Poisson", "rate", state().rounded()[0]);
}

Tensor Poisson::rate() const { return state().evaluate("rate", first_parameter); }

}  // namespace spool::distributions
