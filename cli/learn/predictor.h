#pragma once

#include <spool/spool.h>

#include <vector>

#include "cli/learn/encoding.h"
#include "cli/learn/linear.h"
#include "cli/learn/network.h"
#include "cli/learn/objective.h"

namespace spool::cli {

/// Everything that validation chooses.
struct Recipe {
  EncodingOptions encoding = {};
  ObjectiveOptions objective = {};
  Penalty penalty = {};
  /// 0 for no network.
  int64_t network_steps = 0;

  /// A network's features do not extrapolate: that is left to the linear model.
  EncodingOptions network_encoding() const {
    return {.tails = Tails::tamed, .seasons = encoding.seasons, .bounded = true};
  }
};

/// A linear model, and perhaps the mean of a few networks on top of it.
class Predictor {
 public:
  Predictor(const Examples& examples, const Recipe& recipe);
  /// A probability for each class, or a vector of amounts.
  Tensor operator()(const Tensor& x);

  TensorMap state();
  explicit Predictor(const TensorMap& state);

 private:
  Objective objective_;
  Encoding linear_encoding_;
  Tensor weights_;
  Encoding network_encoding_;
  std::vector<Network> networks_;
};

}  // namespace spool::cli
