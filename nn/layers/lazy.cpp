#include <spool/nn/filter_layout.h>
#include <spool/nn/init.h>
#include <spool/nn/inventory.h>
#include <spool/nn/layers/lazy.h>
#include <spool/nn/layers/new_parameter.h>
#include <spool/nn/quantizable.h>
#include <spool/ops/random/generator.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/errors/called_op.h>

#include <utility>

namespace spool::nn {
namespace {

using namespace detail;

/// The layer's own checks and options, with no random draw.
template <class Layer, class... Arguments>
Layer without_inputs(const Arguments&... arguments) {
  const NoInit no_init;
  return Layer(0, arguments...);
}

/// Returns the shape that the weight is to have, with -1 for the inputs.
Shape make_lazy(const char* name, WeightAndBias& layer) {
  Shape shape = layer.weight.shape();
  shape[1] = -1;
  for (Tensor* parameter : {&layer.weight, &layer.bias}) {
    if (!parameter->defined()) continue;
    *parameter = allocate(name, 0, parameter->dtype(), parameter->device()).requires_grad_();
  }
  return shape;
}

void visit_lazily(Visitor& v, WeightAndBias& layer, const Shape& weight_shape) {
  v.lazy_parameter("weight", layer.weight, weight_shape);
  v.lazy_parameter("bias", layer.bias, weight_shape[0]);
}

bool has_lazy_parameter(const WeightAndBias& layer) {
  return is_placeholder(layer.weight) || is_placeholder(layer.bias);
}

void initialize(const char* name, const WeightAndBias& layer, Shape shape, int64_t inputs) {
  // A checkpointed function will not make these draws again.
  const DrawScope not_replayed(nullptr);
  shape[1] = inputs;
  const int64_t outputs = std::exchange(shape[0], 1);
  const int64_t fan_in = checked_numel(name, shape);
  shape[0] = outputs;
  std::vector<Replacement> replacements;
  const auto draw = [&](const Tensor& parameter, const Shape& own_shape) {
    if (!is_placeholder(parameter)) return;
    const Tensor values = uniform_parameter(name, own_shape, fan_in).detach();
    replacements.push_back({parameter, in_filter_layout(values.type_as(parameter)).detach()});
  };
  draw(layer.weight, shape);
  draw(layer.bias, outputs);
  replace_leaves(replacements);
}

}  // namespace

LazyLinear::LazyLinear(int64_t out_features, Flag with_bias)
    : Linear(without_inputs<Linear>(out_features, with_bias)),
      weight_shape_(make_lazy("LazyLinear", *this)) {}

Tensor LazyLinear::operator()(const Tensor& x) const {
  const CalledOp called("LazyLinear");
  if (has_lazy_parameter(*this)) {
    if (x.ndim() == 0) fail("LazyLinear: the input must be [..., in_features], but it is []");
    initialize("LazyLinear", *this, weight_shape_, x.size(-1));
  }
  return Linear::operator()(x);
}

void LazyLinear::visit(Visitor& v) {
  if (!has_lazy_parameter(*this)) return Linear::visit(v);
  Quantizable{.weight = &weight, .quantized = &quantized, .is_lazy = true}.announce(v);
  visit_lazily(v, *this, weight_shape_);
}

LazyConv2d::LazyConv2d(int64_t out_channels, const Shape& kernel_size,
                       const ConvLayerOptions& layer_options)
    : Conv2d(without_inputs<Conv2d>(out_channels, kernel_size, layer_options)),
      weight_shape_(make_lazy("LazyConv2d", *this)) {}

Tensor LazyConv2d::operator()(const Tensor& x) const {
  const CalledOp called("LazyConv2d");
  if (has_lazy_parameter(*this)) {
    if ((x.ndim() != 3 && x.ndim() != 4) || x.size(-3) % options.groups != 0) {
      fail(
          "LazyConv2d: the input must be [N, C, H, W] or [C, H, W] with C a multiple of {}, but it "
          "is {}",
          options.groups, x.shape());
    }
    initialize("LazyConv2d", *this, weight_shape_, x.size(-3) / options.groups);
  }
  return Conv2d::operator()(x);
}

void LazyConv2d::visit(Visitor& v) { visit_lazily(v, *this, weight_shape_); }

}  // namespace spool::nn
