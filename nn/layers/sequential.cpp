#include <spool/nn/inventory.h>
#include <spool/nn/layers/layers.h>
#include <spool/nn/layers/sequential.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/linalg/fused_product.h>
#include <spool/ops/nn/fused_convolution.h>
#include <spool/runtime/stages.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/errors/context.h>
#include <spool/tensor/fail.h>

namespace spool::nn {

using detail::fail;

Sequential::Sequential(const Sequential& other) : Sequential(other.slice(0, other.size())) {}

Sequential Sequential::slice(int64_t start, int64_t stop) const {
  const int64_t first = start < 0 ? start + size() : start;
  const int64_t last = stop < 0 ? stop + size() : stop;
  if (first < 0 || first > last || last > size()) {
    fail("Sequential: the slice from {} to {} is outside its {} layers", start, stop, size());
  }
  Sequential part;
  for (int64_t i = first; i < last; ++i) {
    part.layers_.push_back({layers_[i].name, layers_[i].layer->copy()});
  }
  return part;
}

Tensor Sequential::operator()(Tensor x) const {
  // A layer and a ReLU as one kernel, or else an undefined tensor.
  const auto rectified = [&x](const AnyLayer& any) -> Tensor {
    if (any.type() == typeid(Linear)) {
      const detail::CalledOp called("Linear");
      const Linear& layer = static_cast<const Holder<Linear>&>(any).layer;
      if (!layer.weight.defined()) return {};
      return detail::fused_linear(x, layer.weight, layer.bias, true);
    }
    if (any.type() == typeid(Conv2d)) {
      const detail::CalledOp called("Conv2d");
      const Conv2d& layer = static_cast<const Holder<Conv2d>&>(any).layer;
      return detail::rectified_convolution(2, x, layer.weight, layer.bias, layer.options);
    }
    if (any.type() == typeid(Conv1d)) {
      const detail::CalledOp called("Conv1d");
      const Conv1d& layer = static_cast<const Holder<Conv1d>&>(any).layer;
      return detail::rectified_convolution(1, x, layer.weight, layer.bias, layer.options);
    }
    return {};
  };
  for (size_t i = 0; i < layers_.size(); ++i) {
    const NamedLayer& each = layers_[i];
    try {
      // The NaN guard, the profiler and autocast are to see each op.
      const bool may_fuse = i + 1 < layers_.size() &&
                            layers_[i + 1].layer->type() == typeid(ReLU) &&
                            !detail::any_stage_is_active() && !detail::autocasts();
      if (Tensor y = may_fuse ? rectified(*each.layer) : Tensor(); y.defined()) {
        x = std::move(y);
        ++i;
      } else {
        x = each.layer->call(std::move(x));
      }
    } catch (Error& error) {
      const std::type_info& type = each.layer->type();
      detail::add_layer(error, each.name, detail::type_name(type), type == typeid(Sequential));
      throw;
    }
  }
  return x;
}

void Sequential::visit(Visitor& v) {
  for (const NamedLayer& each : layers_) each.layer->visit(each.name, v);
}

Sequential::AnyLayer& Sequential::checked(int64_t position, const std::type_info& type) {
  if (position < -size() || position >= size()) {
    fail("Sequential: position {} is outside its {} layers", position, size());
  }
  AnyLayer& layer = *layers_[position < 0 ? position + size() : position].layer;
  if (layer.type() != type) {
    fail("Sequential: layer {} is a {} and not a {}", position, detail::type_name(layer.type()),
         detail::type_name(type));
  }
  return layer;
}

}  // namespace spool::nn
