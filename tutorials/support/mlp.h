#pragma once

#include <spool/spool.h>

/// A network with one hidden layer. It is a plain struct: `visit` names its parts.
struct Mlp {
  spool::nn::Linear hidden;
  spool::nn::Linear output;

  Mlp(int64_t inputs, int64_t width, int64_t outputs)
      : hidden(inputs, width), output(width, outputs) {}

  spool::Tensor operator()(const spool::Tensor& x) { return output(spool::relu(hidden(x))); }

  void visit(spool::nn::Visitor& v) {
    v("hidden", hidden);
    v("output", output);
  }
};

/// The share of rows whose highest score is at their class.
inline double accuracy(const spool::Tensor& scores, const spool::Tensor& classes) {
  return (scores.argmax(1) == classes).to(spool::float64).mean().item<double>();
}
