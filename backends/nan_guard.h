#pragma once

#include <spool/tensor/tensor.h>

namespace spool::detail {

/// While this is set, `launch` throws when a kernel makes a NaN from inputs that hold none.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local bool launches_refuse_nan;

/// Waits for the values. Undefined tensors hold no NaN.
bool contains_nan(TensorList tensors);

}  // namespace spool::detail
