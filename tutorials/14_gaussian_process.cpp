// Chapter 14. A Gaussian process, fitted by L-BFGS
//
// A Gaussian process says that the values of a function at any points are jointly normal, and that
// near points have near values. It has only three numbers to learn, it needs no formula for the
// curve, and each prediction comes with an error bar.

#include "support/book.h"

namespace {

using sp::distributions::MultivariateNormal;
using sp::distributions::Normal;

constexpr sp::TensorOptions wide = {.dtype = sp::float64};
constexpr double true_noise = 0.2;

sp::Tensor hidden_curve(const sp::Tensor& x) { return sp::sin(x) + 0.5 * sp::cos(2.5 * x); }

struct Examples {
  sp::Tensor x;
  sp::Tensor y;
};

/// The three numbers are kept as logarithms, so that no step can make one negative.
struct GaussianProcess {
  sp::Tensor log_length = sp::zeros({}, wide).requires_grad_();
  sp::Tensor log_height = sp::zeros({}, wide).requires_grad_();
  sp::Tensor log_noise = sp::zeros({}, wide).requires_grad_();

  /// The covariance of the function's value at each of `a` with that at each of `b`.
  sp::Tensor kernel(const sp::Tensor& a, const sp::Tensor& b) const {
    const sp::Tensor squared_distances = sp::square(a.unsqueeze(1) - b);
    return sp::exp(2 * log_height - squared_distances * (sp::exp(-2 * log_length) / 2));
  }

  /// The distribution of noisy measurements at `x`, before any is seen. The small constant keeps
  /// the covariance positive definite, however little noise a trial step proposes.
  MultivariateNormal prior(const sp::Tensor& x) const {
    const sp::Tensor noise = sp::exp(2 * log_noise) + 1e-8 * sp::exp(2 * log_height);
    return {sp::zeros_like(x), kernel(x, x) + noise * sp::eye(x.size(0), wide)};
  }

  /// The distribution of the function's value at each of `x`, given the examples.
  Normal posterior(const Examples& seen, const sp::Tensor& x) const {
    const sp::Tensor L = prior(seen.x).scale_tril();
    const sp::Tensor V = sp::linalg::solve_triangular(L, kernel(seen.x, x), {.upper = false});
    const sp::Tensor w = sp::linalg::solve_triangular(L, seen.y.unsqueeze(1), {.upper = false});
    return {(V * w).sum(0), sp::sqrt(sp::exp(2 * log_height) - sp::square(V).sum(0))};
  }
};

Examples measure(int64_t count) {
  // Points from 0 to 10, with none between 5 and 7.
  const sp::Tensor draws = 8 * sp::rand({count}, wide);
  const sp::Tensor x = sp::where(draws < 5, draws, draws + 2);
  return {x, Normal(hidden_curve(x), true_noise).sample()};
}

void distributions() {
  section("Distributions");
  say("A distribution draws values, and says how likely a value is. Its parameters are numbers or "
      "tensors, and gradients flow to them.");
  RUN(const Normal normal(1, 2));
  SHOW(normal.sample({10000}).std()).is(2, 0.05);
  SHOW(normal.log_prob(1)).is(-1.6121);
  SHOW(normal.cdf(3) - normal.cdf(-1)).is(0.6827);
  REFUSED(Normal(1, -2), "scale is -2");

  say("The elements of a multivariate normal move together, so a pair that agrees is far more "
      "likely than one that does not.");
  RUN(const MultivariateNormal pair(sp::zeros({2}), sp::tensor({{1.0, 0.9}, {0.9, 1.0}})));
  SHOW(pair.log_prob(sp::tensor({{1, 1}, {1, -1}}))).is({-1.5338, -11.0075});
}

void fit(const GaussianProcess& process, const Examples& seen) {
  section("Fitting");
  say("We measure a hidden curve with a noise of 0.2. The process takes all the measurements as "
      "one draw from a multivariate normal. Its covariance has three unknowns: the length over "
      "which the curve bends, its height, and the noise. We look for the values that make the draw "
      "most likely.");
  SHOW(seen.x.size(0));
  say("With few parameters and an exact gradient, L-BFGS needs no learning rate and few "
      "iterations. It tries several points in one step, so it takes the loss as a closure.");
  sp::LossCurve curve({.title = "A Gaussian process",
                       .x_label = "call of the closure",
                       .y_label = "negative log likelihood"});
  sp::optim::LBFGS optimizer({process.log_length, process.log_height, process.log_noise},
                             {.max_iter = 50, .tolerance_grad = 1e-5});
  int calls = 0;
  optimizer.step([&] {
    optimizer.zero_grad();
    sp::Tensor loss = -process.prior(seen.x).log_prob(seen.y) / seen.y.size(0);
    loss.backward();
    curve.add("mean over the points", ++calls, loss);
    fmt::print("call {:2}  loss {:.6f}\n", calls, loss.item<double>());
    return loss;
  });

  say("It has found how noisy the measurements are, and a length that suits the curve's faster "
      "wave.");
  SHOW(sp::exp(process.log_noise)).is(true_noise, 0.03);
  SHOW(sp::exp(process.log_length)).is(1, 0.3);
  book::save(curve);
}

/// Prints a line for each of `x`, with a bar of two standard deviations to each side of the mean.
void draw_error_bars(const sp::Tensor& x, const Normal& predicted) {
  const sp::Tensor mean = predicted.mean();
  const sp::Tensor margin = 2 * predicted.stddev();
  const auto column = [](const sp::Tensor& value) {
    return sp::round(25 + 10 * value).clamp(0, 50).item<size_t>();
  };
  for (int64_t i = 0; i < x.size(0); ++i) {
    std::string bar(column(mean[i] - margin[i]), ' ');
    bar.resize(column(mean[i] + margin[i]) + 1, '-');
    bar.resize(51, ' ');
    bar[column(hidden_curve(x[i]))] = '*';
    fmt::print("x {:4.1f}  {:5.2f} ± {:.2f} |{}|\n", x[i].item<double>(), mean[i].item<double>(),
               margin[i].item<double>(), bar);
  }
}

void predict(const GaussianProcess& process, const Examples& seen) {
  section("Predicting, with error bars");
  say("Given the measurements, the curve's value anywhere else is normal too. Computing its mean "
      "and variance takes a Cholesky factor and two triangular solves. A star marks the hidden "
      "curve, and each bar below should hold its star 95 times in 100.");
  const sp::NoGrad no_grad;
  const sp::Tensor x = sp::linspace(0, 12, 25, wide);
  const Normal predicted = process.posterior(seen, x);
  draw_error_bars(x, predicted);

  say("The bars widen in the gap from 5 to 7, where nothing was measured. Past 10 they grow to the "
      "curve's whole height, since the measurements say nothing about it there.");
  const sp::Tensor spread = predicted.stddev();
  CHECK((spread[12] > 2 * spread[5]).item<bool>());
  SHOW(spread[-1] / sp::exp(process.log_height)).is(1, 0.1);

  say("With the noise added, the bars predict new measurements. This share of 1,000 falls inside:");
  const Examples fresh = measure(1000);
  const Normal curve = process.posterior(seen, fresh.x);
  const Normal measured(curve.mean(), sp::hypot(curve.stddev(), sp::exp(process.log_noise)));
  const sp::Tensor inside = (fresh.y > measured.icdf(0.025)) & (fresh.y < measured.icdf(0.975));
  SHOW(inside.to(sp::float32).mean()).is(0.95, 0.04);
}

void chapter() {
  distributions();
  const Examples seen = measure(book::quick() ? 200 : 1000);
  const GaussianProcess process;
  fit(process, seen);
  predict(process, seen);

  section("Exercises");
  exercise(
      "Fit the process to 20 measurements. What happens to the error bars, and to the noise that "
      "it finds?");
  exercise("Change the 2.5 in hidden_curve to 5. Does the fitted length grow or shrink?");
  exercise("Fit with Adam in place of L-BFGS. How many steps does it take to reach the same loss?");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter); }
