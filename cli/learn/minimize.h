#pragma once

#include <spool/spool.h>

#include <functional>

namespace spool::cli {

struct ValueAndGradient {
  double value;
  Tensor gradient;
};

struct MinimizeOptions {
  /// Each element's magnitude times this is added to the function. Undefined adds nothing.
  Tensor l1;
  /// An estimate of the diagonal of the Hessian.
  Tensor curvature;
  /// The search ends when Newton's step under `curvature` would gain less.
  double tolerance;
};

/// Minimises a smooth convex function plus an L1 penalty by orthant-wise L-BFGS (OWL-QN).
Tensor minimize(const std::function<ValueAndGradient(const Tensor&)>& function, const Tensor& start,
                const MinimizeOptions& options);

}  // namespace spool::cli
