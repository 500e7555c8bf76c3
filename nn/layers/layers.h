#pragma once

// Layers, with PyTorch's keys, weight shapes and initialisation. They start as float32 on the
// default device; `nn::to` changes that. A copy of a layer shares its weights.

#include <spool/nn/quantize.h>
#include <spool/nn/visitor.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/nn/convolution.h>
#include <spool/ops/nn/pooling.h>

#include <optional>
#include <utility>

namespace spool::nn {

struct LinearOptions {
  bool bias = true;
};

struct ConvLayerOptions {
  Shape stride = 1;
  Shape padding = 0;
  Shape dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  PadMode padding_mode = PadMode::constant;
};

struct ConvTransposeLayerOptions {
  Shape stride = 1;
  Shape padding = 0;
  Shape output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Shape dilation = 1;
};

struct BatchNormLayerOptions {
  double eps = 1e-5;
  /// With `none` the running statistics are the plain average of all batches.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

}  // namespace spool::nn

namespace spool::detail {

struct WeightAndBias {
  void visit(nn::Visitor& v);

  Tensor weight;
  /// Undefined in a layer that has none.
  Tensor bias;
};

struct Stateless {
  void visit(nn::Visitor& /*v*/) {}
};

struct BatchNormBase : WeightAndBias {
  explicit BatchNormBase(int64_t num_features, const nn::BatchNormLayerOptions& options = {});
  void visit(nn::Visitor& v);

  Tensor running_mean;
  Tensor running_var;
  Tensor num_batches_tracked;
  nn::BatchNormLayerOptions options;
  bool training = true;

 protected:
  Tensor normalize(const Tensor& x) const;
};

template <class Options>
struct PoolLayer : Stateless {
  explicit PoolLayer(Shape size, Options pool_options = {})
      : kernel_size(std::move(size)), options(std::move(pool_options)) {}

  Shape kernel_size;
  Options options;
};

struct AdaptivePoolLayer : Stateless {
  explicit AdaptivePoolLayer(Shape size) : output_size(std::move(size)) {}
  explicit AdaptivePoolLayer(std::initializer_list<AnyInteger> size) : output_size(size) {}

  Shape output_size;
};

}  // namespace spool::detail

namespace spool::nn {

/// x @ weight^T + bias, with a weight of [out_features, in_features].
struct Linear : detail::WeightAndBias {
  Linear(int64_t in_features, int64_t out_features, Flag with_bias = true);
  Linear(int64_t in_features, int64_t out_features, LinearOptions options)
      : Linear(in_features, out_features, options.bias) {}
  Tensor operator()(const Tensor& x) const;
  void visit(Visitor& v);

  /// Used where `weight` is undefined: see `quantize`.
  QuantizedWeight quantized;
};

/// See `conv1d`.
struct Conv1d : detail::WeightAndBias {
  Conv1d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size,
         const ConvLayerOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  ConvOptions options;
};

/// See `conv2d`.
struct Conv2d : detail::WeightAndBias {
  Conv2d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size,
         const ConvLayerOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  ConvOptions options;
};

/// See `conv3d`.
struct Conv3d : detail::WeightAndBias {
  Conv3d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size,
         const ConvLayerOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  ConvOptions options;
};

/// See `conv_transpose1d`.
struct ConvTranspose1d : detail::WeightAndBias {
  ConvTranspose1d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size,
                  const ConvTransposeLayerOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  ConvTransposeOptions options;
};

/// See `conv_transpose2d`.
struct ConvTranspose2d : detail::WeightAndBias {
  ConvTranspose2d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size,
                  const ConvTransposeLayerOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  ConvTransposeOptions options;
};

/// See `conv_transpose3d`.
struct ConvTranspose3d : detail::WeightAndBias {
  ConvTranspose3d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size,
                  const ConvTransposeLayerOptions& options = {});
  Tensor operator()(const Tensor& x) const;

  ConvTransposeOptions options;
};

/// Batch norm of [N, C] or [N, C, L].
struct BatchNorm1d : detail::BatchNormBase {
  using BatchNormBase::BatchNormBase;
  Tensor operator()(const Tensor& x) const;
};

/// Batch norm of [N, C, H, W].
struct BatchNorm2d : detail::BatchNormBase {
  using BatchNormBase::BatchNormBase;
  Tensor operator()(const Tensor& x) const;
};

/// Batch norm of [N, C, D, H, W].
struct BatchNorm3d : detail::BatchNormBase {
  using BatchNormBase::BatchNormBase;
  Tensor operator()(const Tensor& x) const;
};

/// See `layer_norm`.
struct LayerNorm : detail::WeightAndBias {
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});
  /// So that `LayerNorm norm{{4, 8}}` is read as a shape and not as a copy.
  explicit LayerNorm(std::initializer_list<detail::AnyInteger> shape) : LayerNorm(Shape(shape)) {}
  Tensor operator()(const Tensor& x) const;

  Shape normalized_shape;
  double eps;
};

/// A table of rows to look up. Row `padding_idx` starts as zeros and gets no gradient.
struct Embedding {
  Embedding(int64_t num_embeddings, int64_t embedding_dim, std::optional<int64_t> padding_idx = {});
  Tensor operator()(const Tensor& ids) const;
  void visit(Visitor& v);

  Tensor weight;
  std::optional<int64_t> padding_idx;
  /// Used where `weight` is undefined: see `quantize`.
  QuantizedWeight quantized;

 private:
  /// Beside `quantized`, an empty tensor with the results' dtype, which `to` and loading change.
  Tensor dtype_holder_;
};

/// Zeroes elements with probability `p` while training.
struct Dropout {
  Dropout() = default;
  explicit Dropout(double p);
  Tensor operator()(const Tensor& x) const;
  void visit(Visitor& v) { v.mode(training); }

  double p = 0.5;
  bool training = true;
};

// These take a kernel size and the options of the op of that name.
struct MaxPool1d : detail::PoolLayer<MaxPoolOptions> {
  using PoolLayer::PoolLayer;
  Tensor operator()(const Tensor& x) const;
};
struct MaxPool2d : detail::PoolLayer<MaxPoolOptions> {
  using PoolLayer::PoolLayer;
  Tensor operator()(const Tensor& x) const;
};
struct MaxPool3d : detail::PoolLayer<MaxPoolOptions> {
  using PoolLayer::PoolLayer;
  Tensor operator()(const Tensor& x) const;
};
struct AvgPool1d : detail::PoolLayer<AvgPoolOptions> {
  using PoolLayer::PoolLayer;
  Tensor operator()(const Tensor& x) const;
};
struct AvgPool2d : detail::PoolLayer<AvgPoolOptions> {
  using PoolLayer::PoolLayer;
  Tensor operator()(const Tensor& x) const;
};
struct AvgPool3d : detail::PoolLayer<AvgPoolOptions> {
  using PoolLayer::PoolLayer;
  Tensor operator()(const Tensor& x) const;
};

// These take the output size of the op of that name.
struct AdaptiveAvgPool1d : detail::AdaptivePoolLayer {
  using AdaptivePoolLayer::AdaptivePoolLayer;
  Tensor operator()(const Tensor& x) const;
};
struct AdaptiveAvgPool2d : detail::AdaptivePoolLayer {
  using AdaptivePoolLayer::AdaptivePoolLayer;
  Tensor operator()(const Tensor& x) const;
};
struct AdaptiveAvgPool3d : detail::AdaptivePoolLayer {
  using AdaptivePoolLayer::AdaptivePoolLayer;
  Tensor operator()(const Tensor& x) const;
};
struct AdaptiveMaxPool1d : detail::AdaptivePoolLayer {
  using AdaptivePoolLayer::AdaptivePoolLayer;
  Tensor operator()(const Tensor& x) const;
};
struct AdaptiveMaxPool2d : detail::AdaptivePoolLayer {
  using AdaptivePoolLayer::AdaptivePoolLayer;
  Tensor operator()(const Tensor& x) const;
};
struct AdaptiveMaxPool3d : detail::AdaptivePoolLayer {
  using AdaptivePoolLayer::AdaptivePoolLayer;
  Tensor operator()(const Tensor& x) const;
};

/// Merges axes; by default all but the batch.
struct Flatten : detail::Stateless {
  Flatten() = default;
  explicit Flatten(int64_t start, int64_t end = -1) : start_dim(start), end_dim(end) {}
  Tensor operator()(const Tensor& x) const;

  int64_t start_dim = 1;
  int64_t end_dim = -1;
};

// Activations take their input by value, so that they can reuse the memory of a temporary.

struct Identity : detail::Stateless {
  Tensor operator()(Tensor x) const { return x; }
};
struct ReLU : detail::Stateless {
  Tensor operator()(Tensor x) const;
};
struct Sigmoid : detail::Stateless {
  Tensor operator()(Tensor x) const;
};
struct Tanh : detail::Stateless {
  Tensor operator()(Tensor x) const;
};
struct SiLU : detail::Stateless {
  Tensor operator()(Tensor x) const;
};

struct GELU : detail::Stateless {
  GELU() = default;
  explicit GELU(GeluApproximation approximation) : approximate(approximation) {}
  Tensor operator()(Tensor x) const;

  GeluApproximation approximate = GeluApproximation::none;
};

struct LeakyReLU : detail::Stateless {
  LeakyReLU() = default;
  explicit LeakyReLU(double slope) : negative_slope(slope) {}
  Tensor operator()(Tensor x) const;

  double negative_slope = 0.01;
};

struct ELU : detail::Stateless {
  ELU() = default;
  explicit ELU(double scale) : alpha(scale) {}
  Tensor operator()(Tensor x) const;

  double alpha = 1;
};

struct Softmax : detail::Stateless {
  explicit Softmax(int64_t axis) : dim(axis) {}
  Tensor operator()(const Tensor& x) const;

  int64_t dim;
};

struct LogSoftmax : detail::Stateless {
  explicit LogSoftmax(int64_t axis) : dim(axis) {}
  Tensor operator()(const Tensor& x) const;

  int64_t dim;
};

}  // namespace spool::nn
