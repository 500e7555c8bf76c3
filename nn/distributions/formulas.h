#pragma once

// Each kind of distribution is a table of formulas. Distribution checks shapes, brings the operands
// to one dtype and device, calls a formula, and broadcasts and rounds its result.

#include <spool/nn/distributions/distributions.h>
#include <spool/ops/check_elements.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <array>
#include <cmath>

namespace spool::detail {

/// In the constructor's order. One that a distribution lacks is undefined.
using Parameters = std::array<Tensor, 2>;

struct Draw {
  /// That of the whole result.
  Shape shape;
  /// The dtype of the result, in which it must lie in the support.
  DType dtype;
  Generator& generator;
};

enum class Values { continuous, counts, positions };

struct Formulas {
  using Statistic = Tensor (*)(const Parameters&);
  using OfValue = Tensor (*)(const Parameters&, const Tensor& value);

  const char* name;
  /// Positions are passed and returned as they are, and other values in the parameters' dtype.
  Values values = Values::continuous;
  /// Set where terms that cancel would leave float32 with no digits.
  bool needs_float64 = false;
  /// Throws if `value` is outside the support.
  void (*check_support)(const char* op, const Parameters&, const Tensor& value);

  Statistic mean;
  // Either of these two gives the other.
  Statistic variance = nullptr;
  Statistic stddev = nullptr;
  Statistic entropy;
  Tensor (*sample)(const Parameters&, const Draw&);
  OfValue log_prob;
  OfValue cdf = nullptr;
  OfValue icdf = nullptr;
  Tensor (*kl_divergence)(const Parameters& p, const Parameters& q);
};

struct DistributionState {
  /// For parameters that have only batch axes. Either may be null.
  DistributionState(const Formulas& kind, const Operand* first, const Operand* second = nullptr);
  /// For parameters whose last `event_axes` are no part of the batch.
  DistributionState(const Formulas& kind, const std::array<const Operand*, 2>& given,
                    const std::array<int64_t, 2>& event_axes);

  /// The parameters in `wanted`. One of no axes goes to `target` too.
  Parameters converted(DType wanted, Device target) const;
  /// The parameters as results see them, for a constructor to check.
  Parameters rounded() const;
  /// `formula`, with the batch's axes and then `trailing`.
  Tensor evaluate(const char* op, Formulas::Statistic formula, const Shape& trailing = {}) const;

  const Formulas* formulas;
  /// As given, so that a later write to one shows, and each call records a graph of its own.
  Parameters parameters;
  DType dtype = float32;
  Device device;
  Shape batch_shape;
  Shape event_shape;
};

inline Tensor first_parameter(const Parameters& p) { return p[0]; }
inline Tensor second_parameter(const Parameters& p) { return p[1]; }

inline constexpr double log_two_pi = 1.8378770664093454836;

/// The support of a distribution over all real numbers.
void check_not_nan(const char* op, const Parameters&, const Tensor& value);

/// `weight` * log(`x`), which is 0 with a finite gradient where both are 0.
Tensor times_log(const Tensor& weight, const Tensor& x);

/// `inside(x)` where `mask` holds and `outside(x)` elsewhere. Each sees `safe` in place of the
/// other's elements, so that its overflow there cannot reach the gradient.
Tensor piecewise(const Tensor& x, const Tensor& mask, double safe, Tensor (*inside)(const Tensor&),
                 Tensor (*outside)(const Tensor&));

}  // namespace spool::detail
