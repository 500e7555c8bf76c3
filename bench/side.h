#pragma once

// The spellings that differ between spool and libtorch, beyond those of the op table.

#include "tests/ops/table/library.h"

#ifndef BENCH_LIBTORCH
#include <spool/runtime/fusion/fusion.h>
#include <spool/tensor/tensor_impl.h>
#endif

namespace bench {

using table::bfloat16;
using table::float16;
using table::float32;
using table::float64;
using table::int64;
using table::Tensor;
using table::Tensors;
using table::uint8;
using NoGrad = EITHER(spool::NoGrad, torch::NoGradGuard);
using Sgd = EITHER(spool::optim::SGD, torch::optim::SGD);

inline Sgd make_sgd(const Tensors& parameters, double lr) {
  return EITHER(Sgd(parameters, {.lr = lr}), Sgd(parameters, lr));
}

inline Tensor cross_entropy(const Tensor& logits, const Tensor& target) {
  return EITHER(spool::cross_entropy, torch::cross_entropy_loss)(logits, target);
}

/// Makes sure that `x` has been computed. Work on a GPU is launched, and waited for after the last
/// step.
inline void force([[maybe_unused]] const Tensor& x) {
#ifndef BENCH_LIBTORCH
  if (x.is_cuda()) {
    spool::detail::fusion::prepare_to_read("force", *spool::detail::impl_of(x).storage);
  } else {
    x.wait_to_read();
  }
#endif
}

}  // namespace bench
