#include <map>

#include "tests/ops/pytorch/replay.h"

using namespace spool;
using namespace spool::distributions;
using namespace spool::test;

namespace {

// clang-format off
#define MAKER(name, ...) {#name, [](const Arguments& a) -> Distribution { return __VA_ARGS__; }}
// clang-format on

/// From the names in tests/fixtures/groups/distributions.py.
Distribution made(const Argument& kind, const Argument& parameters) {
  static const std::map<std::string, Distribution (*)(const Arguments&)> makers = {
      MAKER(Normal, Normal(O(0), O(1))),
      MAKER(Uniform, Uniform(O(0), O(1))),
      MAKER(Exponential, Exponential(X)),
      MAKER(Bernoulli, Bernoulli(X)),
      MAKER(BernoulliLogits, Bernoulli({.logits = X})),
      MAKER(Categorical, distributions::Categorical(X)),
      MAKER(CategoricalLogits, distributions::Categorical({.logits = X})),
      MAKER(Poisson, Poisson(X)),
      MAKER(Gamma, Gamma(O(0), O(1))),
      MAKER(Beta, Beta(O(0), O(1))),
      MAKER(Dirichlet, Dirichlet(X)),
      MAKER(Covariance, MultivariateNormal(X, T(1))),
      MAKER(Precision, MultivariateNormal(X, {.precision_matrix = T(1)})),
      MAKER(ScaleTril, MultivariateNormal(X, {.scale_tril = T(1)}))};
  return makers.at(kind.word)(parameters.items);
}

Tensors moments(const Distribution& d) { return {d.mean(), d.variance(), d.stddev()}; }

// clang-format off
const Replay replays[] = {
    OP(log_prob, made(a[0], a[1]).log_prob(T(2)))
    OP(moments, moments(made(a[0], a[1])))
    OP(entropy, made(a[0], a[1]).entropy())
    OP(cdf, made(a[0], a[1]).cdf(T(2)))
    OP(icdf, made(a[0], a[1]).icdf(T(2)))
    OP(kl_divergence, kl_divergence(made(a[0], a[1]), made(a[0], a[2])))
};
// clang-format on

}  // namespace

TEST_CASE("distributions give PyTorch's answers") { check_fixtures("distributions", replays); }
