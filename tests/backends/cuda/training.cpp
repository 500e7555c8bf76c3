#include <spool/spool.h>

#include "tests/backends/cuda/compare.h"

using namespace spool;
using namespace spool::test;

namespace {

constexpr int64_t batch = 16;
constexpr int64_t classes = 4;

/// Uses every fused kernel that training has.
struct Net {
  Tensor kernel = (sample({8, 2, 3, 3}) * 0.3).requires_grad_(true);
  Tensor gain = ones({8}).requires_grad_(true);
  Tensor running_mean = zeros({8});
  Tensor running_var = ones({8});
  Tensor positions = sample({9, 8}).requires_grad_(true);
  nn::Linear head{72, classes};

  Tensor operator()(const Tensor& images) const {
    Tensor x = batch_norm(conv2d(images, kernel, {}, {.padding = 1}), running_mean, running_var,
                          gain, {}, {.training = true});
    x = max_pool2d(gelu(x), 2).flatten(2).transpose(1, 2);
    x = layer_norm(x + embedding(arange(9, {.device = x.device()}), positions), {8}, gain);
    x = x + scaled_dot_product_attention(x, x, x, {.is_causal = true});
    return head(dropout(x.flatten(1), 0.1));
  }

  void visit(nn::Visitor& v) {
    v("kernel", kernel);
    v("gain", gain);
    v.buffer("running_mean", running_mean);
    v.buffer("running_var", running_var);
    v("positions", positions);
    v("head", head);
  }
};

struct Data {
  Tensor images = sample({batch, 2, 6, 6});
  Tensor labels = arange(batch) % classes;
};

/// The loss at each step.
template <class Optimizer>
Tensor train(Net& net, Optimizer optimizer, const Data& data, Device device, int steps) {
  manual_seed(1);
  Tensors losses;
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(net(data.images.to(device)), data.labels.to(device));
    loss.backward();
    optimizer.step();
    losses.push_back(loss.detach());
  }
  return stack(losses);
}

template <class Optimizer, class Options>
void check_optimizer(const Options& options) {
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    const auto step_thrice = [&](const Tensors& x) {
      const Tensor parameter = x[0].requires_grad_(true);
      Optimizer optimizer({parameter}, options);
      for (int64_t step = 0; step < 3; ++step) {
        optimizer.zero_grad();
        parameter.backward(x[1][step]);
        optimizer.step();
      }
      return parameter.detach();
    };
    check_against_cpu(step_thrice, {sample({1027}, dtype), sample({3, 1027}, dtype)},
                      4 * epsilon_of(dtype));
  }
}

}  // namespace

TEST_CASE("training: a network learns as it does on the CPU") {
  Net here;
  Net there = nn::clone(here);
  nn::to(there, gpu);
  const Data data;
  const optim::SGDOptions options = {.lr = 0.02, .momentum = 0.9};
  const Tensor expected =
      train(here, optim::SGD(nn::parameters(here), options), data, Device::cpu(), 15);
  const Tensor got = train(there, optim::SGD(nn::parameters(there), options), data, gpu, 15);
  check_same(got, expected, 1e-3);
  check_same(there.running_var, here.running_var, 1e-3);
  CHECK(got[-1].item<double>() < got[0].item<double>() / 4);
}

TEST_CASE("training: steps neither wait for the GPU nor hold on to memory") {
  Net net;
  nn::to(net, gpu);
  const Data data;
  const auto run = [&] { train(net, optim::AdamW(nn::parameters(net)), data, gpu, 2); };
  run();
  const int64_t held = memory_stats(gpu).allocated_bytes;
  // Any wait, or any copy to the host, would throw this fault.
  index_select(net.running_mean, 0, tensor({99}).to(gpu));
  CHECK(error_from(run).empty());
  CHECK_MENTIONS(error_from(wait_all), "index 99");
  CHECK(memory_stats(gpu).allocated_bytes == held);
}

TEST_CASE("training: every optimiser steps as on the CPU") {
  check_optimizer<optim::SGD>(optim::SGDOptions{.lr = 0.1, .weight_decay = 0.1});
  check_optimizer<optim::SGD>(optim::SGDOptions{.lr = 0.1, .momentum = 0.9, .nesterov = true});
  check_optimizer<optim::Adagrad>(optim::AdagradOptions{});
  check_optimizer<optim::Adadelta>(optim::AdadeltaOptions{});
  check_optimizer<optim::RMSprop>(optim::RMSpropOptions{});
  check_optimizer<optim::RMSprop>(optim::RMSpropOptions{.momentum = 0.5});
  check_optimizer<optim::RMSprop>(optim::RMSpropOptions{.centered = true});
  check_optimizer<optim::AdamW>(optim::AdamWOptions{.lr = 0.1});
  check_optimizer<optim::Adam>(optim::AdamOptions{.lr = 0.1, .amsgrad = true});
}
