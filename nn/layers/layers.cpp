#include <spool/nn/filter_layout.h>
#include <spool/nn/init.h>
#include <spool/nn/layers/layers.h>
#include <spool/nn/layers/new_parameter.h>
#include <spool/nn/quantizable.h>
#include <spool/ops/derivatives/checkpoint.h>
#include <spool/ops/index/indexing.h>
#include <spool/ops/linalg/products.h>
#include <spool/ops/linalg/quantized.h>
#include <spool/ops/nn/normalization.h>
#include <spool/ops/nn/sliding.h>
#include <spool/ops/random/random.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/moved_from.h>

namespace spool::detail {

void WeightAndBias::visit(nn::Visitor& v) {
  v("weight", weight);
  v("bias", bias);
}

BatchNormBase::BatchNormBase(int64_t num_features, const nn::BatchNormLayerOptions& options)
    : options(options) {
  if (options.affine) {
    weight = constant_parameter("BatchNorm", num_features, 1);
    bias = constant_parameter("BatchNorm", num_features, 0);
  }
  if (options.track_running_stats) {
    running_mean = nn::init::zeros_(empty(num_features));
    running_var = nn::init::ones_(empty(num_features));
    num_batches_tracked = zeros({}, {.dtype = int64});
  }
}

void BatchNormBase::visit(nn::Visitor& v) {
  WeightAndBias::visit(v);
  v.running_statistic("running_mean", running_mean);
  v.running_statistic("running_var", running_var);
  v.buffer("num_batches_tracked", num_batches_tracked);
  v.mode(training);
}

Tensor BatchNormBase::normalize(const Tensor& x) const {
  // Each tensor is optional, so without them the op would go on with the batch's statistics.
  const bool had_tensors = options.affine || options.track_running_stats;
  if (had_tensors && !weight.defined() && !bias.defined() && !running_mean.defined()) {
    refuse_moved_from("BatchNorm");
  }
  const bool tracks = training && running_mean.defined();
  double momentum = options.momentum.value_or(0);
  if (tracks && !options.momentum) momentum = 1 / (num_batches_tracked.item<double>() + 1);
  Tensor y = batch_norm(x, running_mean, running_var, weight, bias,
                        {training || !running_mean.defined(), momentum, options.eps});
  if (tracks && !is_recomputing()) num_batches_tracked.add_(1);
  return y;
}

}  // namespace spool::detail

namespace spool::nn {
namespace {

using namespace detail;

/// The weight is [out, in / groups, kernel...], or [in, out / groups, kernel...] if transposed.
template <class Options>
WeightAndBias conv_parameters(const char* layer, int64_t axes, int64_t in, int64_t out,
                              const Shape& kernel_size, const Options& options) {
  const int64_t groups = options.groups;
  const auto [first, second] =
      std::same_as<Options, ConvLayerOptions> ? std::pair(out, in) : std::pair(in, out);
  if (groups < 1 || first % groups != 0 || second % groups != 0) {
    fail("{}: groups is {}, but it must be positive and divide the channel counts {} and {}", layer,
         groups, first, second);
  }
  Shape shape = per_axis(layer, axes, "the kernel size", kernel_size, 0);
  shape.insert(0, second / groups);
  const int64_t fan_in = checked_numel(layer, shape);
  shape.insert(0, first);
  const Tensor weight = in_filter_layout(uniform_parameter(layer, shape, fan_in).detach());
  return {weight.detach().requires_grad_(),
          options.bias ? uniform_parameter(layer, out, fan_in) : Tensor()};
}

ConvOptions op_options(const ConvLayerOptions& o) {
  return {o.stride, o.padding, o.dilation, o.groups, o.padding_mode};
}

ConvTransposeOptions op_options(const ConvTransposeLayerOptions& o) {
  return {o.stride, o.padding, o.output_padding, o.groups, o.dilation};
}

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, Flag with_bias) {
  weight = uniform_parameter("Linear", {out_features, in_features}, in_features);
  if (with_bias) bias = uniform_parameter("Linear", out_features, in_features);
}

Tensor Linear::operator()(const Tensor& x) const {
  const CalledOp called("Linear");
  if (weight.defined() || !quantized.values.defined()) return linear(x, weight, bias);
  return quantized_linear("Linear", x, {quantized.values, quantized.scales}, bias);
}

void Linear::visit(Visitor& v) {
  Quantizable{&weight, &quantized}.visit(v);
  v("bias", bias);
}

Conv1d::Conv1d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size,
               const ConvLayerOptions& options)
    : WeightAndBias(conv_parameters("Conv1d", 1, in_channels, out_channels, kernel_size, options)),
      options(op_options(options)) {}

Tensor Conv1d::operator()(const Tensor& x) const {
  const CalledOp called("Conv1d");
  return conv1d(x, weight, bias, options);
}

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size,
               const ConvLayerOptions& options)
    : WeightAndBias(conv_parameters("Conv2d", 2, in_channels, out_channels, kernel_size, options)),
      options(op_options(options)) {}

Tensor Conv2d::operator()(const Tensor& x) const {
  const CalledOp called("Conv2d");
  return conv2d(x, weight, bias, options);
}

Conv3d::Conv3d(int64_t in_channels, int64_t out_channels, const Shape& kernel_size,
               const ConvLayerOptions& options)
    : WeightAndBias(conv_parameters("Conv3d", 3, in_channels, out_channels, kernel_size, options)),
      options(op_options(options)) {}

Tensor Conv3d::operator()(const Tensor& x) const {
  const CalledOp called("Conv3d");
  return conv3d(x, weight, bias, options);
}

ConvTranspose1d::ConvTranspose1d(int64_t in_channels, int64_t out_channels,
                                 const Shape& kernel_size, const ConvTransposeLayerOptions& options)
    : WeightAndBias(
          conv_parameters("ConvTranspose1d", 1, in_channels, out_channels, kernel_size, options)),
      options(op_options(options)) {}

Tensor ConvTranspose1d::operator()(const Tensor& x) const {
  const CalledOp called("ConvTranspose1d");
  return conv_transpose1d(x, weight, bias, options);
}

ConvTranspose2d::ConvTranspose2d(int64_t in_channels, int64_t out_channels,
                                 const Shape& kernel_size, const ConvTransposeLayerOptions& options)
    : WeightAndBias(
          conv_parameters("ConvTranspose2d", 2, in_channels, out_channels, kernel_size, options)),
      options(op_options(options)) {}

Tensor ConvTranspose2d::operator()(const Tensor& x) const {
  const CalledOp called("ConvTranspose2d");
  return conv_transpose2d(x, weight, bias, options);
}

ConvTranspose3d::ConvTranspose3d(int64_t in_channels, int64_t out_channels,
                                 const Shape& kernel_size, const ConvTransposeLayerOptions& options)
    : WeightAndBias(
          conv_parameters("ConvTranspose3d", 3, in_channels, out_channels, kernel_size, options)),
      options(op_options(options)) {}

Tensor ConvTranspose3d::operator()(const Tensor& x) const {
  const CalledOp called("ConvTranspose3d");
  return conv_transpose3d(x, weight, bias, options);
}

Tensor BatchNorm1d::operator()(const Tensor& x) const {
  const CalledOp called("BatchNorm1d");
  if (x.ndim() != 2 && x.ndim() != 3) {
    fail("BatchNorm1d: the input must be [N, C] or [N, C, L], but it is {}", x.shape());
  }
  return normalize(x);
}

Tensor BatchNorm2d::operator()(const Tensor& x) const {
  const CalledOp called("BatchNorm2d");
  if (x.ndim() != 4) fail("BatchNorm2d: the input must be [N, C, H, W], but it is {}", x.shape());
  return normalize(x);
}

Tensor BatchNorm3d::operator()(const Tensor& x) const {
  const CalledOp called("BatchNorm3d");
  if (x.ndim() != 5) {
    fail("BatchNorm3d: the input must be [N, C, D, H, W], but it is {}", x.shape());
  }
  return normalize(x);
}

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : normalized_shape(normalized_shape), eps(options.eps) {
  if (!options.elementwise_affine) return;
  weight = constant_parameter("LayerNorm", normalized_shape, 1);
  if (options.bias) bias = constant_parameter("LayerNorm", normalized_shape, 0);
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  const CalledOp called("LayerNorm");
  return layer_norm(x, normalized_shape, weight, bias, eps);
}

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim,
                     std::optional<int64_t> padding_idx)
    : padding_idx(padding_idx) {
  checked_numel("Embedding", {num_embeddings, embedding_dim});
  if (padding_idx && (*padding_idx < -num_embeddings || *padding_idx >= num_embeddings)) {
    fail("Embedding: padding_idx {} is outside the {} rows", *padding_idx, num_embeddings);
  }
  weight = randn({num_embeddings, embedding_dim});
  if (padding_idx) init::zeros_(weight.select(0, *padding_idx));
  weight.requires_grad_();
}

Tensor Embedding::operator()(const Tensor& ids) const {
  const CalledOp called("Embedding");
  if (weight.defined() || !quantized.values.defined()) return embedding(ids, weight, padding_idx);
  if (!ids.defined()) fail("Embedding: the ids are an undefined tensor");
  return dequantize_rows("Embedding", {quantized.values, quantized.scales}, ids,
                         dtype_holder_.defined() ? dtype_holder_.dtype() : float32);
}

void Embedding::visit(Visitor& v) { Quantizable{&weight, &quantized, &dtype_holder_}.visit(v); }

Dropout::Dropout(double p) : p(checked_probability("Dropout", p)) {}

Tensor Dropout::operator()(const Tensor& x) const {
  const CalledOp called("Dropout");
  return dropout(x, p, training);
}

Tensor MaxPool1d::operator()(const Tensor& x) const {
  const CalledOp called("MaxPool1d");
  return max_pool1d(x, kernel_size, options);
}

Tensor MaxPool2d::operator()(const Tensor& x) const {
  const CalledOp called("MaxPool2d");
  return max_pool2d(x, kernel_size, options);
}

Tensor MaxPool3d::operator()(const Tensor& x) const {
  const CalledOp called("MaxPool3d");
  return max_pool3d(x, kernel_size, options);
}

Tensor AvgPool1d::operator()(const Tensor& x) const {
  const CalledOp called("AvgPool1d");
  return avg_pool1d(x, kernel_size, options);
}

Tensor AvgPool2d::operator()(const Tensor& x) const {
  const CalledOp called("AvgPool2d");
  return avg_pool2d(x, kernel_size, options);
}

Tensor AvgPool3d::operator()(const Tensor& x) const {
  const CalledOp called("AvgPool3d");
  return avg_pool3d(x, kernel_size, options);
}

Tensor AdaptiveAvgPool1d::operator()(const Tensor& x) const {
  const CalledOp called("AdaptiveAvgPool1d");
  return adaptive_avg_pool1d(x, output_size);
}

Tensor AdaptiveAvgPool2d::operator()(const Tensor& x) const {
  const CalledOp called("AdaptiveAvgPool2d");
  return adaptive_avg_pool2d(x, output_size);
}

Tensor AdaptiveAvgPool3d::operator()(const Tensor& x) const {
  const CalledOp called("AdaptiveAvgPool3d");
  return adaptive_avg_pool3d(x, output_size);
}

Tensor AdaptiveMaxPool1d::operator()(const Tensor& x) const {
  const CalledOp called("AdaptiveMaxPool1d");
  return adaptive_max_pool1d(x, output_size);
}

Tensor AdaptiveMaxPool2d::operator()(const Tensor& x) const {
  const CalledOp called("AdaptiveMaxPool2d");
  return adaptive_max_pool2d(x, output_size);
}

Tensor AdaptiveMaxPool3d::operator()(const Tensor& x) const {
  const CalledOp called("AdaptiveMaxPool3d");
  return adaptive_max_pool3d(x, output_size);
}

Tensor Flatten::operator()(const Tensor& x) const {
  const CalledOp called("Flatten");
  return x.flatten(start_dim, end_dim);
}

Tensor ReLU::operator()(Tensor x) const {
  const CalledOp called("ReLU");
  return relu(std::move(x));
}

Tensor Sigmoid::operator()(Tensor x) const {
  const CalledOp called("Sigmoid");
  return sigmoid(std::move(x));
}

Tensor Tanh::operator()(Tensor x) const {
  const CalledOp called("Tanh");
  return tanh(std::move(x));
}

Tensor SiLU::operator()(Tensor x) const {
  const CalledOp called("SiLU");
  return silu(std::move(x));
}

Tensor GELU::operator()(Tensor x) const {
  const CalledOp called("GELU");
  return gelu(std::move(x), approximate);
}

Tensor LeakyReLU::operator()(Tensor x) const {
  const CalledOp called("LeakyReLU");
  return leaky_relu(std::move(x), negative_slope);
}

Tensor ELU::operator()(Tensor x) const {
  const CalledOp called("ELU");
  return elu(std::move(x), alpha);
}

Tensor Softmax::operator()(const Tensor& x) const {
  const CalledOp called("Softmax");
  return x.softmax(dim);
}

Tensor LogSoftmax::operator()(const Tensor& x) const {
  const CalledOp called("LogSoftmax");
  return x.log_softmax(dim);
}

}  // namespace spool::nn
