#pragma once

// A GPU convolves with weights that have their channels last in memory, and gives their gradients
// so. Convolution layers keep their weights that way there, and so never transpose them.

#include <spool/tensor/tensor.h>

#include <typeinfo>

namespace spool::detail {

bool is_convolution_layer(const std::type_info& type);

/// A convolution's weight in the layout that its device takes. Any other parameter of such a layer
/// is returned as it is.
Tensor in_filter_layout(const Tensor& parameter);

}  // namespace spool::detail
