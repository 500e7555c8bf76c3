#pragma once

// Layers that take the size of their input from their first call, or from `load_state_dict`. Until
// then their parameters are empty. These keep their identity, so an optimiser may be made earlier.

#include <spool/nn/layers/layers.h>

namespace spool::nn {

/// A Linear without `in_features`.
struct LazyLinear : Linear {
  explicit LazyLinear(int64_t out_features, Flag with_bias = true);
  LazyLinear(int64_t out_features, LinearOptions options)
      : LazyLinear(out_features, options.bias) {}
  Tensor operator()(const Tensor& x) const;
  void visit(Visitor& v);

 private:
  Shape weight_shape_;
};

/// A Conv2d without `in_channels`.
struct LazyConv2d : Conv2d {
  LazyConv2d(int64_t out_channels, const Shape& kernel_size,
             const ConvLayerOptions& layer_options = {});
  Tensor operator()(const Tensor& x) const;
  void visit(Visitor& v);

 private:
  Shape weight_shape_;
};

}  // namespace spool::nn
