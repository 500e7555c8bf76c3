#pragma once

#include <spool/backends/kernels/mixed_precision.h>
#include <spool/runtime/launch.h>

namespace spool::detail {

/// Whether the kernels for `x` take the forms that `kernel::MixedPrecision` lists.
inline bool mixes_precisions(const Tensor& x) {
  return has_kernel<kernel::MixedPrecision>(x.device(), x.dtype());
}

}  // namespace spool::detail
