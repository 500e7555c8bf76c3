#pragma once

// What nn::NoInit does to the ops that give a weight its first values: they leave it unset.

#include <spool/tensor/tensor.h>

namespace spool::detail {

/// Whether this thread is in a NoInit scope.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local bool skips_init;

/// Makes any read of the storage of `x` an error that names NoInit, and returns `x`.
Tensor leave_unset(Tensor x);

/// For an initialiser that writes in place. Under NoInit it leaves `x` unset and returns true,
/// unless `x` is only a part of a tensor that has values.
bool skip_init(const Tensor& x);

/// For an elementwise op or a copy under NoInit, such as the product in `randn(shape) * 0.02`. If
/// it would read an unset tensor or write a part of one, it leaves the whole storage of `out` unset
/// and returns true.
bool skip_init(const Tensor& out, TensorList inputs);

/// Whether a write to `x` replaces its whole storage.
bool spans_storage(const Tensor& x);

}  // namespace spool::detail
