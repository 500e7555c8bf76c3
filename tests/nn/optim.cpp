#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "tests/support/array.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::optim;
using namespace spool::test;
using doctest::Contains;

namespace {

const std::map<std::string, std::vector<double>> pytorch = {
#include "tests/nn/optim_expected.inc"
};

using Maker = std::function<std::unique_ptr<Optimizer>(const Tensor&)>;

template <class Options>
Maker with(const Options& options) {
  return [=](const Tensor& x) {
    return std::make_unique<OptimizerWith<Options>>(Tensors{x}, options);
  };
}

const std::map<std::string, Maker> optimizers = {
    {"sgd", with<SGDOptions>({.lr = 0.1})},
    {"momentum",
     with<SGDOptions>({.lr = 0.05, .momentum = 0.9, .dampening = 0.2, .weight_decay = 0.1})},
    {"nesterov", with<SGDOptions>({.lr = 0.05, .momentum = 0.8, .nesterov = true})},
    {"adagrad", with<AdagradOptions>({})},
    {"adagrad_decay",
     with<AdagradOptions>(
         {.lr = 0.3, .lr_decay = 0.1, .weight_decay = 0.1, .initial_accumulator_value = 0.5})},
    {"rmsprop", with<RMSpropOptions>({})},
    {"rmsprop_momentum", with<RMSpropOptions>({.weight_decay = 0.1, .momentum = 0.5})},
    {"rmsprop_centered",
     with<RMSpropOptions>({.alpha = 0.9, .eps = 0.01, .momentum = 0.5, .centered = true})},
    {"adadelta", with<AdadeltaOptions>({})},
    {"adadelta_decay",
     with<AdadeltaOptions>({.lr = 0.5, .rho = 0.8, .eps = 0.01, .weight_decay = 0.1})},
    {"adam", with<AdamOptions>({})},
    {"amsgrad",
     with<AdamOptions>(
         {.lr = 0.1, .betas = {0.8, 0.5}, .eps = 0.01, .weight_decay = 0.1, .amsgrad = true})},
    {"adamw", with<AdamWOptions>({.lr = 0.1})}};

/// `rows` copies of the starting point.
Tensor start(DType dtype = float64, int64_t rows = 1) {
  return tensor({1.0, -2.0, 0.5}, {dtype, test_device()}).repeat({rows, 1});
}

void descend(Optimizer& optimizer, const Tensor& x, int first = 0, int last = 20) {
  for (int step = first; step < last; ++step) {
    x.set_grad(x.detach() + sin(x.detach() + step));
    optimizer.step();
  }
}

bool follows_pytorch(const std::string& name, const Tensor& x, double tolerance = 1e-12) {
  const Tensor expected = tensor(pytorch.at(name), {.device = x.device()});
  return (x.detach() - expected).abs().max().item<double>() < tolerance;
}

}  // namespace

TEST_CASE("each optimiser follows PyTorch for 20 steps") {
  for (const auto& entry : optimizers) {
    CAPTURE(entry.first);
    for (const DType dtype : {float32, float64}) {
      const Tensor x = start(dtype, 23).requires_grad_();
      descend(*entry.second(x), x);
      CHECK(follows_pytorch(entry.first, x, dtype == float32 ? 5e-6 : 1e-12));
    }
  }
}

TEST_CASE("an optimiser takes any size, layout and floating dtype") {
  const Tensor spaced = zeros({4, 6}, {float64, test_device()});
  const Tensor every_other = spaced[{Slice(), Slice(none, none, 2)}].copy_(start()).detach();
  for (const Tensor& x : {start(float64, 11'001), start(float64, 5).t().contiguous().t().detach(),
                          every_other, start(float16, 200)}) {
    x.requires_grad_();
    descend(*optimizers.at("amsgrad")(x), x);
    CHECK(follows_pytorch("amsgrad", x, x.dtype() == float16 ? 5e-3 : 1e-12));
  }
  CHECK_FALSE(spaced[{Slice(), Slice(1, none, 2)}].any().item<bool>());
}

TEST_CASE("each optimiser resumes exactly from its state") {
  for (const auto& entry : optimizers) {
    CAPTURE(entry.first);
    const Tensor x = start(float32).requires_grad_();
    const auto first = entry.second(x);
    first->set_lr(first->lr() / 3);
    descend(*first, x, 0, 10);

    const Tensor y = x.detach().clone().requires_grad_();
    const auto second = entry.second(y);
    second->load_state_dict(first->state_dict());
    descend(*first, x, 10, 20);
    descend(*second, y, 10, 20);
    CHECK(equal(x, y));
  }
}

TEST_CASE("a state that does not fit is refused and changes nothing") {
  const Tensor x = start().requires_grad_();
  AdamW optimizer({x}, {.lr = 0.1});
  descend(optimizer, x, 0, 10);

  const Tensor y = start().requires_grad_();
  AdamW other({y}, {.lr = 0.5});
  descend(other, y, 0, 3);
  const auto refuses = [&](const char* key, const Tensor& value, const char* words) {
    TensorMap state = other.state_dict();
    state.erase(key);
    if (value.defined()) state.insert(key, value);
    CHECK_THROWS_WITH_AS(optimizer.load_state_dict(state), Contains(words), Error);
  };
  refuses("AdamW.version", tensor(3), "version 3");
  refuses("initial_lrs", tensor({-1.0}), "holds -1");
  refuses("state.0.exp_avg_sq", {}, "\"state.0.exp_avg_sq\" is missing");
  refuses("state.0.exp_avg", zeros({2}), "of shape [1, 3]");
  refuses("state.0.step", tensor(-1), "no count");
  refuses("state.1.step", tensor(1), "belongs to none");
  refuses("param_groups.0", full({6}, -1.0), "lr is -1");
  CHECK_THROWS_WITH_AS(optimizer.load_state_dict(Adam({y}).state_dict()), Contains("same kind"),
                       Error);

  descend(optimizer, x, 10, 20);
  CHECK(follows_pytorch("adamw", x));
}

TEST_CASE("an optimiser's state follows a parameter that changes dtype") {
  nn::Linear layer(3, 1);
  {
    const NoGrad no_grad;
    layer.weight.copy_(start());
  }
  AdamW optimizer(nn::parameters(layer), {.lr = 0.1});
  descend(optimizer, layer.weight, 0, 10);
  nn::to(layer, float64);
  nn::to(layer, test_device());
  descend(optimizer, layer.weight, 10, 20);
  CHECK(optimizer.state_dict().at("state.0.exp_avg").dtype() == float64);
  CHECK(follows_pytorch("adamw", layer.weight, 5e-6));
}

TEST_CASE("groups have their own options, and a parameter without a gradient is unchanged") {
  const Tensor a = ones({2}, {.requires_grad = true});
  const Tensor b = ones({2}, {.requires_grad = true});
  const Tensor unused = ones({2}, {.requires_grad = true});
  SGD optimizer({a}, {.lr = 0.5});
  optimizer.add_param_group({b, unused}, {.lr = 1, .weight_decay = 1});
  optimizer.set_lr(1, 0.25);
  (a + b).sum().backward();
  optimizer.step();
  CHECK(equal(stack({a, b, unused}).select(1, 0), tensor({0.5, 0.5, 1.0})));
  CHECK(optimizer.options(1).lr == 0.25);
  optimizer.zero_grad();
  CHECK_FALSE(a.grad().defined());
  CHECK_FALSE(b.grad().defined());
}

TEST_CASE("a later group inherits the options that it does not name") {
  const auto leaf = [] { return Tensors{ones({1})}; };
  SGD sgd(leaf(), {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.5, .nesterov = true});
  const auto has = [&](size_t group, double lr, double momentum, double decay, bool nesterov) {
    const SGDOptions& o = sgd.options(group);
    return o.lr == lr && o.momentum == momentum && o.weight_decay == decay &&
           o.nesterov == nesterov;
  };
  sgd.set_lr(0, 7);
  sgd.add_param_group(leaf(), {.weight_decay = 0});
  CHECK(has(1, 0.1, 0.9, 0, true));
  sgd.add_param_group(leaf(), {.lr = 1e-3, .momentum = 0, .nesterov = false});
  CHECK(has(2, 1e-3, 0, 0.5, false));
  sgd.add_param_group(leaf());
  CHECK(has(3, 0.1, 0.9, 0.5, true));
  sgd.add_param_group(leaf(), SGDOptions{.lr = 2});
  CHECK(has(4, 2, 0, 0, false));
  sgd.set_options(1, {.lr = 3});
  CHECK(has(1, 3, 0.9, 0, true));
  CHECK_THROWS_WITH_AS(sgd.add_param_group(leaf(), {.momentum = 0}), Contains("nesterov"), Error);
  CHECK(sgd.num_groups() == 5);

  AdamW adam(leaf(), {.lr = 0.1, .betas = {0.5, 0.6}, .amsgrad = true});
  adam.add_param_group(leaf(), {.eps = 1});
  adam.add_param_group(leaf(), {.betas = {0.7, 0.8}});
  CHECK(adam.options(1).betas.second == 0.6);
  CHECK(adam.options(2).betas.second == 0.8);
  auto options = adam.options(1);
  options.betas = {0.9, 0.95};
  adam.set_options(2, options);
  CHECK(adam.state_dict().at("param_groups.2").to_vector<double>() ==
        std::vector<double>{0.1, 0.9, 0.95, 1, 0.01, 1});

  RMSprop rmsprop(leaf(), {1, 0.2, 3, 4, 5, true});
  rmsprop.add_param_group(leaf(), {.alpha = 0.5, .momentum = 6});
  CHECK(rmsprop.state_dict().at("param_groups.1").to_vector<double>() ==
        std::vector<double>{1, 0.5, 3, 4, 6, 1});
}

TEST_CASE("the state of a half parameter is float32") {
  for (const auto& entry : optimizers) {
    for (const DType dtype : {float16, bfloat16}) {
      INFO(entry.first, " ", dtype);
      nn::Linear half(700, 1), wide(700, 1);
      const auto on_half = entry.second(half.weight);
      const auto on_wide = entry.second(wide.weight);
      nn::to(wide, test_device());
      nn::to(half, test_device(), dtype);
      // In float16 the squares of the first underflow, and those of the last overflow.
      const Tensor grad = pow(2, linspace(-14, 14, 700)).view({1, 700}).to(test_device(), dtype);
      for (const int scale : {1, 0, -1}) {
        wide.weight.detach().copy_(half.weight.detach());
        half.weight.set_grad(grad * scale);
        wide.weight.set_grad(half.weight.grad().to(float32));
        on_half->step();
        on_wide->step();
        CHECK(equal(half.weight, wide.weight.to(dtype)));
      }
      const TensorMap expected = on_wide->state_dict();
      on_half->load_state_dict(on_half->state_dict());
      for (const auto& [key, state] : on_half->state_dict()) {
        CHECK(state.dtype() == expected.at(key).dtype());
        CHECK(equal(state, expected.at(key)));
      }
    }
  }

  const Tensor w = full({1}, 0.5, {float16, test_device()}).requires_grad_();
  Adam adam({w});
  for (const double grad : {1e-3, 0.0}) {
    w.set_grad(full_like(w, grad));
    adam.step();
  }
  CHECK(std::abs(w.item<double>() - 0.4983) < 1e-4);
}

TEST_CASE("a state dict is unchanged by later steps") {
  const Tensor x = start().requires_grad_();
  AdamW optimizer({x}, {.lr = 0.1});
  descend(optimizer, x, 0, 10);
  const TensorMap state = optimizer.state_dict();
  const Tensor then = x.detach().clone();
  descend(optimizer, x, 0, 5);
  optimizer.load_state_dict(state);
  x.detach().copy_(then);
  descend(optimizer, x, 10, 20);
  CHECK(follows_pytorch("adamw", x));
}

TEST_CASE("an optimiser that was moved from is an error") {
  SGD old({ones({1})});
  const SGD moved = std::move(old);
  const std::function<void(SGD&)> calls[] = {[](SGD& o) { o.step(); },
                                             [](SGD& o) { o.zero_grad(); },
                                             [](SGD& o) { o.num_groups(); },
                                             [](SGD& o) { o.lr(); },
                                             [](SGD& o) { o.set_lr(1); },
                                             [](SGD& o) { o.options(); },
                                             [](SGD& o) { o.set_options(0, SGDOptions{}); },
                                             [](SGD& o) { o.add_param_group({ones({1})}); },
                                             [](SGD& o) { o.state_dict(); },
                                             [&](SGD& o) { o.load_state_dict(moved.state_dict()); },
                                             [](SGD& o) { StepLR(o, 1).step(); }};
  // NOLINTNEXTLINE(bugprone-use-after-move)
  for (const auto& call : calls) CHECK_THROWS_WITH_AS(call(old), Contains("moved from"), Error);
}

TEST_CASE("a step counts as a write to a saved parameter") {
  const Tensor x = ones({2}, {.requires_grad = true});
  SGD optimizer({x});
  const Tensor loss = (x * x).sum();
  loss.backward({}, {.retain_graph = true});
  optimizer.step();
  CHECK_THROWS_WITH_AS(loss.backward(), Contains("mul"), Error);
}

TEST_CASE("clip_grad_norm scales all the gradients together") {
  const Tensor a = zeros({2}, {.device = test_device(), .requires_grad = true});
  const Tensor b = zeros({}, {.device = test_device(), .requires_grad = true});
  (a * tensor({3.0, -4.0}, {.device = test_device()})).sum().backward();
  (b * 12).backward();
  const Tensors parameters = {a, b, zeros({2})};
  CHECK(clip_grad_norm(parameters, 100).item<double>() == 13);
  CHECK(clip_grad_norm_(parameters, 100, INFINITY).item<double>() == 12);
  CHECK(clip_grad_norm(parameters, 6.5).item<double>() == 13);
  CHECK(allclose(a.grad().to(Device::cpu()), tensor({1.5, -2.0})));
  CHECK(b.grad().item<double>() == doctest::Approx(6));
  CHECK(clip_grad_norm({}, 1).item<double>() == 0);
}

TEST_CASE("clip_grad_norm works in float32 on half gradients, and scales each once") {
  for (const auto& [dtype, value] : {std::pair(float16, 0x1p15), std::pair(bfloat16, 0x1p60)}) {
    const Tensor x = zeros({4096}, {dtype, test_device()});
    x.set_grad(full_like(x, value));
    // In float16 the norm would be infinite, and the factor 0.
    CHECK(clip_grad_norm_({x, x}, 0x1p-5).item<double>() == 64 * value);
    CHECK(equal(x.grad(), full_like(x, 0x1p-11)));
  }
}

TEST_CASE("clip_grad_value_ clamps each element, and leaves a NaN") {
  const Tensor x = zeros({4}, {float64, test_device()});
  x.set_grad(tensor({-3.0, 0.5, HUGE_VAL, double{NAN}}, {float64, test_device()}));
  clip_grad_value_({x, zeros({2})}, 2);
  CHECK(nan_to_num(x.grad(), {.nan = 9}).to_vector<double>() == std::vector<double>{-2, 0.5, 2, 9});
  CHECK_THROWS_WITH_AS(clip_grad_value_({x}, -1), Contains("clip_value is -1"), Error);

  const Tensor z = zeros({1}, {complex64, test_device()});
  z.set_grad(ones_like(z));
  CHECK_THROWS_WITH_AS(clip_grad_value_({x, z}, 0), Contains("complex64"), Error);
  CHECK(x.grad()[1].item<double>() == 0.5);
}

TEST_CASE("optimisers refuse bad parameters and options") {
  const Tensor x = ones({2}, {.requires_grad = true});
  SGD optimizer({x});

  CHECK_THROWS_WITH_AS(SGD(Tensors{}), Contains("empty"), Error);
  CHECK_THROWS_WITH_AS(SGD({x, x}), Contains("listed twice"), Error);
  CHECK_THROWS_WITH_AS(optimizer.add_param_group({x}, {}), Contains("listed twice"), Error);
  CHECK_THROWS_WITH_AS(SGD({x * 2}), Contains("result of an op"), Error);
  CHECK_THROWS_WITH_AS(SGD({arange(2)}), Contains("int64"), Error);
  CHECK_THROWS_WITH_AS(SGD({x}, {.lr = -1}), Contains("SGD: lr is -1"), Error);
  CHECK_THROWS_WITH_AS(SGD({x}, {.nesterov = true}), Contains("nesterov needs a momentum"), Error);
  CHECK_THROWS_WITH_AS(Adam({x}, {.betas = {0.9, 1}}), Contains("the second beta is 1"), Error);
  CHECK_THROWS_WITH_AS(optimizer.set_lr(NAN), Contains("lr is nan"), Error);
  CHECK_THROWS_WITH_AS(optimizer.lr(1), Contains("no group 1"), Error);
  CHECK_THROWS_WITH_AS(clip_grad_norm({x}, -1), Contains("max_norm"), Error);
}
