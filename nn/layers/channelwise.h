#pragma once

// Layers with one random draw or one parameter for each channel.

#include <spool/nn/layers/layers.h>

namespace spool::nn {

/// See `dropout1d`.
struct Dropout1d : Dropout {
  using Dropout::Dropout;
  Tensor operator()(const Tensor& x) const;
};

/// See `dropout2d`.
struct Dropout2d : Dropout {
  using Dropout::Dropout;
  Tensor operator()(const Tensor& x) const;
};

/// See `dropout3d`.
struct Dropout3d : Dropout {
  using Dropout::Dropout;
  Tensor operator()(const Tensor& x) const;
};

/// See `prelu`.
struct PReLU {
  PReLU() : PReLU(1) {}
  explicit PReLU(int64_t num_parameters, double init = 0.25);
  Tensor operator()(const Tensor& x) const;
  void visit(Visitor& v) { v("weight", weight); }

  Tensor weight;
};

}  // namespace spool::nn
