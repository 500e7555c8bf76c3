#pragma once

// A small network that learns what the linear model leaves unexplained.

#include <spool/spool.h>

#include "cli/learn/encoding.h"
#include "cli/learn/objective.h"

namespace spool::cli {

/// Two hidden layers. Its output is a correction to the linear model's scores.
struct Network {
  /// Multiplies each row of `input`. A penalty on it switches off the features that do not help.
  Tensor gates;
  Tensor input;
  nn::Linear hidden;
  nn::Linear output;
  /// The size of the linear model's errors, which the output is measured in.
  Tensor unit;

  Network(int64_t features, int64_t outputs);
  /// From float32 features to float64 scores.
  Tensor operator()(const Features& features);
  void visit(nn::Visitor& v);
};

class NetworkTrainer {
 public:
  /// `scores` are the linear model's.
  NetworkTrainer(Features features, Tensor scores, Tensor targets, const Objective& objective);

  /// Goes on until it has taken this many steps in all.
  void train_until(int64_t steps);
  /// The average over the latest steps, which settles without a schedule for the rate.
  Network& average() { return average_; }

 private:
  Features features_;
  Tensor scores_;
  Tensor targets_;
  Objective objective_;
  Network network_;
  Network average_;
  optim::AdamW optimizer_;
  int64_t steps_ = 0;
};

}  // namespace spool::cli
