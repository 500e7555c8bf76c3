// The optim group: one step of each optimiser. libtorch uses its fused kernel where it has one.

#include <memory>

#include "../harness.h"

namespace bench {
namespace {

using Update = std::function<void()>;
constexpr double lr = 0.01;

#ifdef BENCH_LIBTORCH

/// What a fused kernel takes: the gradients, two states, and each parameter's count of steps.
struct State {
  explicit State(const Tensors& parameters) : grads(grads_of(parameters)) {
    for (const Tensor& p : parameters) {
      first.push_back(torch::zeros_like(p));
      second.push_back(torch::zeros_like(p));
    }
    steps.assign(parameters.size(), placed(torch::zeros({})));
  }
  const Tensors& next_step() const {
    steps[0].add_(1);
    return steps;
  }
  Tensors grads, first, second, steps;
};

Update sgd(const Tensors& p) {
  return [p, s = State(p)] { at::_fused_sgd_(p, s.grads, {}, 0, 0, lr, 0, false, false, false); };
}
Update momentum(const Tensors& p) {
  return [p, s = State(p)] {
    at::_fused_sgd_(p, s.grads, s.first, 0, 0.9, lr, 0, false, false, false);
  };
}
Update adagrad(const Tensors& p) {
  return [p, s = State(p)] {
    at::_fused_adagrad_(p, s.grads, s.first, s.next_step(), lr, 0, 0, 1e-10, false);
  };
}
Update adam(const Tensors& p) {
  return [p, s = State(p)] {
    at::_fused_adam_(p, s.grads, s.first, s.second, {}, s.next_step(), lr, 0.9, 0.999, 0, 1e-8,
                     false, false);
  };
}
Update adamw(const Tensors& p) {
  return [p, s = State(p)] {
    at::_fused_adamw_(p, s.grads, s.first, s.second, {}, s.next_step(), lr, 0.9, 0.999, 1e-2, 1e-8,
                      false, false);
  };
}
Update rmsprop(const Tensors& p) {
  return [optimizer = std::make_shared<torch::optim::RMSprop>(p, lr)] { optimizer->step(); };
}
// libtorch's C++ API has no Adadelta.
Update adadelta(const Tensors& p) {
  return [p, s = State(p)] {
    for (size_t i = 0; i < p.size(); ++i) {
      const Tensor& g = s.grads[i];
      s.first[i].mul_(0.9).addcmul_(g, g, 0.1);
      const Tensor change = (s.second[i] + 1e-6).sqrt_().div_((s.first[i] + 1e-6).sqrt_()).mul_(g);
      s.second[i].mul_(0.9).addcmul_(change, change, 0.1);
      p[i].sub_(change);
    }
  };
}

#else

namespace optim = spool::optim;

template <class Optimizer>
Update stepping(Optimizer optimizer) {
  return [shared = std::make_shared<Optimizer>(std::move(optimizer))] { shared->step(); };
}

Update sgd(const Tensors& p) { return stepping(optim::SGD(p, {.lr = lr})); }
Update momentum(const Tensors& p) { return stepping(optim::SGD(p, {.lr = lr, .momentum = 0.9})); }
Update adagrad(const Tensors& p) { return stepping(optim::Adagrad(p, {.lr = lr})); }
Update adam(const Tensors& p) { return stepping(optim::Adam(p, {.lr = lr})); }
Update adamw(const Tensors& p) { return stepping(optim::AdamW(p, {.lr = lr})); }
Update rmsprop(const Tensors& p) { return stepping(optim::RMSprop(p, {.lr = lr})); }
Update adadelta(const Tensors& p) { return stepping(optim::Adadelta(p)); }

#endif

void add_optimizer(const std::string& name, Update (*make)(const Tensors&)) {
  const auto add = [&](const char* sizes, int count, int64_t side) {
    add_case_of_many("optim/" + name + '/' + sizes, [=] {
      Tensors parameters;
      for (int i = 0; i < count; ++i) {
        // Small, so that the check sees the update and not the parameter.
        Tensor p = input({sized(side), sized(side)}, 1e-3).requires_grad_(true);
        const Tensor grad = input({sized(side), sized(side)});
        EITHER(p.set_grad(grad), p.mutable_grad() = grad);
        parameters.push_back(p);
      }
      return [parameters, update = make(parameters)] {
        const NoGrad no_grad;
        update();
        return parameters;
      };
    });
  };
  add("4 of 1000 x 1000", 4, 1000);
  add("100 of 64 x 64", 100, 64);
}

}  // namespace

void add_optimizer_cases() {
  add_optimizer("SGD", sgd);
  add_optimizer("SGD with momentum", momentum);
  add_optimizer("Adagrad", adagrad);
  add_optimizer("Adam", adam);
  add_optimizer("AdamW", adamw);
  add_optimizer("RMSprop", rmsprop);
  add_optimizer("Adadelta", adadelta);
}

}  // namespace bench
