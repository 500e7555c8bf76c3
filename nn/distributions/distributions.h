#pragma once

// Probability distributions. A parameter is a tensor or a number, and the parameters broadcast to a
// batch of distributions. A bad parameter, or a value outside the support, is an Error.

#include <spool/ops/random/random.h>
#include <spool/tensor/moved_from.h>
#include <spool/tensor/tensor.h>

#include <memory>
#include <optional>

namespace spool::detail {
struct DistributionState;
}  // namespace spool::detail

namespace spool::distributions {

/// Any of the distributions below. It shares the memory of its parameters, and copies are cheap.
class Distribution {
 public:
  /// The shape of the batch of independent distributions.
  Shape batch_shape() const;
  /// The shape of one value, which is empty for a number.
  Shape event_shape() const;

  Tensor mean() const;
  Tensor variance() const;
  Tensor stddev() const;
  /// The entropy of each in the batch, in nats.
  Tensor entropy() const;

  /// Draws without history, whose axes are `sample_shape`, the batch's and the event's.
  Tensor sample(const Shape& sample_shape = {}, Generator& generator = default_generator()) const;
  /// The same draws as differentiable functions of the parameters.
  Tensor rsample(const Shape& sample_shape = {}, Generator& generator = default_generator()) const;
  /// Whether it has `rsample`, as each continuous distribution does.
  bool has_rsample() const;

  /// The logarithm of the density or mass at `value`, which broadcasts with the batch.
  Tensor log_prob(const Operand& value) const;
  /// The probability of a draw up to `value`, for Normal, Uniform and Exponential.
  Tensor cdf(const Operand& value) const;
  /// The inverse of `cdf`.
  Tensor icdf(const Operand& probability) const;

 protected:
  explicit Distribution(detail::DistributionState state);
  const detail::DistributionState& state() const;

 private:
  friend Tensor kl_divergence(const Distribution& p, const Distribution& q);

  detail::CheckedPointer<std::shared_ptr<const detail::DistributionState>> state_;
};

/// The Kullback-Leibler divergence KL(`p` || `q`) of two distributions of one kind.
Tensor kl_divergence(const Distribution& p, const Distribution& q);

/// The normal distribution with mean `loc` and standard deviation `scale`.
class Normal : public Distribution {
 public:
  Normal(const Operand& loc, const Operand& scale);
  Tensor loc() const;
  Tensor scale() const;
};

/// Uniform from `low` up to but not including `high`.
class Uniform : public Distribution {
 public:
  Uniform(const Operand& low, const Operand& high);
  Tensor low() const;
  Tensor high() const;
};

/// The wait for an event that comes at `rate`.
class Exponential : public Distribution {
 public:
  explicit Exponential(const Operand& rate);
  Tensor rate() const;
};

/// Exactly one of these is set.
struct ProbsOrLogits {
  std::optional<Operand> probs = {};
  std::optional<Operand> logits = {};
};

/// 1 with the probability `probs`, which is the sigmoid of `logits`, and otherwise 0.
class Bernoulli : public Distribution {
 public:
  explicit Bernoulli(const Operand& probs);
  explicit Bernoulli(const ProbsOrLogits& given);
  Tensor probs() const;
  Tensor logits() const;
};

/// An int64 position along the last axis, in proportion to `probs` or to the exponential of
/// `logits`.
class Categorical : public Distribution {
 public:
  explicit Categorical(const Tensor& probs);
  explicit Categorical(const ProbsOrLogits& given);
  /// The probabilities, which add up to 1.
  Tensor probs() const;
  /// Their logarithms.
  Tensor logits() const;
};

/// The count of events, of which `rate` are expected.
class Poisson : public Distribution {
 public:
  explicit Poisson(const Operand& rate);
  Tensor rate() const;
};

/// The gamma distribution, whose mean is `concentration` / `rate`.
class Gamma : public Distribution {
 public:
  Gamma(const Operand& concentration, const Operand& rate);
  Tensor concentration() const;
  Tensor rate() const;
};

/// The beta distribution on 0 to 1, with alpha and beta as its two concentrations.
class Beta : public Distribution {
 public:
  Beta(const Operand& concentration1, const Operand& concentration0);
  Tensor concentration1() const;
  Tensor concentration0() const;
};

/// A vector of shares that add up to 1, with a `concentration` for each along the last axis.
class Dirichlet : public Distribution {
 public:
  explicit Dirichlet(const Tensor& concentration);
  Tensor concentration() const;
};

/// Exactly one of these is defined.
struct Covariance {
  Tensor covariance_matrix = {};
  /// Its inverse.
  Tensor precision_matrix = {};
  /// Its lower Cholesky factor.
  Tensor scale_tril = {};
};

/// A normal vector with mean `loc`. A covariance or precision is factored once, by the constructor.
class MultivariateNormal : public Distribution {
 public:
  MultivariateNormal(const Tensor& loc, const Tensor& covariance_matrix);
  MultivariateNormal(const Tensor& loc, const Covariance& given);
  Tensor loc() const;
  Tensor covariance_matrix() const;
  Tensor precision_matrix() const;
  Tensor scale_tril() const;
};

}  // namespace spool::distributions
