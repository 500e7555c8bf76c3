#include <spool/nn/filter_layout.h>
#include <spool/nn/layers/layers.h>
#include <spool/nn/layers/lazy.h>
#include <spool/ops/nn/sliding.h>
#include <spool/runtime/launch.h>

namespace spool::detail {

bool is_convolution_layer(const std::type_info& type) {
  using namespace nn;
  return type == typeid(Conv1d) || type == typeid(Conv2d) || type == typeid(Conv3d) ||
         type == typeid(ConvTranspose1d) || type == typeid(ConvTranspose2d) ||
         type == typeid(ConvTranspose3d) || type == typeid(LazyConv2d);
}

Tensor in_filter_layout(const Tensor& parameter) {
  if (parameter.ndim() < 3) return parameter;
  if (!backend_for(parameter.device()).takes_channels_last_weights()) return parameter.contiguous();
  if (parameter.ndim() != 5) return channels_last(parameter);
  // In a convolution of volumes the kernel's depth joins the channels, outside them.
  return parameter.permute({0, 3, 4, 2, 1}).contiguous().permute({0, 4, 3, 1, 2});
}

}  // namespace spool::detail
