#pragma once

#include <spool/ops/linalg/launch_product.h>

namespace spool::detail {

/// `launch_product` for complex operands, by one real product.
Tensor launch_complex_product(const char* op, const Factor& a, const Factor& b, const Tensor& bias);

}  // namespace spool::detail
