#pragma once

// Weight initialisers. Each overwrites `weight` under NoGrad, and returns it.
// A weight is [out, in, ...]: its fan in is `in` times the other axes, and its fan out likewise.

#include <spool/tensor/tensor.h>

namespace spool::nn {

/// For building a module that is about to be loaded. Until the end of the scope, weights made on
/// this thread get no values: none is drawn, and their memory is not touched. Reading one before it
/// is loaded is an error.
///
/// That covers the layers, the initialisers below, `empty`, uniform and normal draws, and `zeros`,
/// `ones` and `full` with `.requires_grad`. Other tensors, such as masks, are computed as usual.
class NoInit {
 public:
  [[nodiscard]] NoInit();
  ~NoInit();
  NoInit(const NoInit&) = delete;
  NoInit& operator=(const NoInit&) = delete;

 private:
  bool previous_;
};

}  // namespace spool::nn

namespace spool::nn::init {

Tensor uniform_(const Tensor& weight, double from = 0, double to = 1);
Tensor normal_(const Tensor& weight, double mean = 0, double std = 1);
Tensor constant_(const Tensor& weight, double value);
Tensor zeros_(const Tensor& weight);
Tensor ones_(const Tensor& weight);

enum class Nonlinearity { linear, sigmoid, tanh, relu, leaky_relu, selu };
/// The factor that keeps the variance steady through a nonlinearity.
double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

/// With the variance gain^2 * 2 / (fan in + fan out).
Tensor xavier_uniform_(const Tensor& weight, double gain = 1);
Tensor xavier_normal_(const Tensor& weight, double gain = 1);

enum class FanMode { fan_in, fan_out };
struct KaimingOptions {
  /// The negative slope of leaky_relu.
  double a = 0;
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};
/// With the variance gain^2 / fan.
Tensor kaiming_uniform_(const Tensor& weight, const KaimingOptions& options = {});
Tensor kaiming_normal_(const Tensor& weight, const KaimingOptions& options = {});

}  // namespace spool::nn::init
