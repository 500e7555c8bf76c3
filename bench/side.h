#pragma once

// The spellings that differ between spool and libtorch, beyond those of the op table.

#include "runner.h"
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
using table::placed;
using table::Tensor;
using table::Tensors;
using table::uint8;
using NoGrad = EITHER(spool::NoGrad, torch::NoGradGuard);

#ifdef BENCH_LIBTORCH

inline Tensors grads_of(const Tensors& parameters) {
  Tensors grads;
  for (const Tensor& p : parameters) grads.push_back(p.grad());
  return grads;
}

/// libtorch's optimisers launch kernels for each parameter, where Python's launch a few in all. So
/// on a GPU a training step calls the fused kernel.
struct Sgd : torch::optim::SGD {
  using SGD::SGD;

  Tensor step(LossClosure closure = nullptr) override {
    if (!is_gpu_run()) return SGD::step(closure);
    const NoGrad no_grad;
    const Tensors& p = param_groups()[0].params();
    at::_fused_sgd_(p, grads_of(p), {}, 0, 0, defaults().get_lr(), 0, false, false, false);
    return {};
  }
};

#else

using Sgd = spool::optim::SGD;

#endif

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
