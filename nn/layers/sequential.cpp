#include <spool/nn/inventory.h>
#include <spool/nn/layers/sequential.h>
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
  for (const NamedLayer& each : layers_) {
    try {
      x = each.layer->call(std::move(x));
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
