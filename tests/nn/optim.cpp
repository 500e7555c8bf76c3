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

void descend(Optimizer& optimizer, const Tensor& x, int first = 0, int last = 20,
             LRScheduler* schedule = nullptr) {
  for (int step = first; step < last; ++step) {
    x.set_grad(x.detach() + sin(x.detach() + step));
    optimizer.step();
    if (schedule != nullptr) schedule->step();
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
  refuses("AdamW.version", tensor(2), "version 2");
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

TEST_CASE("groups have their own options, and a parameter without a gradient stays") {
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

TEST_CASE("a step counts as a write to a saved parameter") {
  const Tensor x = ones({2}, {.requires_grad = true});
  SGD optimizer({x});
  const Tensor loss = (x * x).sum();
  loss.backward({}, {.retain_graph = true});
  optimizer.step();
  CHECK_THROWS_WITH_AS(loss.backward(), Contains("mul"), Error);
}

TEST_CASE("schedules follow PyTorch, and resume") {
  const std::map<std::string, std::function<LRScheduler(Optimizer&)>> schedules = {
      {"step", [](Optimizer& o) { return StepLR(o, 6, 0.5); }},
      {"linear", [](Optimizer& o) { return LinearLR(o); }},
      {"cosine", [](Optimizer& o) { return CosineAnnealingLR(o, 16, 0.01); }}};
  for (const auto& entry : schedules) {
    CAPTURE(entry.first);
    const Tensor x = start().requires_grad_();
    SGD first({x}, {.lr = 0.1});
    LRScheduler early = entry.second(first);
    descend(first, x, 0, 8, &early);

    SGD second({x}, {.lr = 7});
    LRScheduler late = entry.second(second);
    late.load_state_dict(early.state_dict());
    descend(second, x, 8, 20, &late);
    CHECK(follows_pytorch(entry.first, x));
  }
}

TEST_CASE("a cosine schedule can warm up") {
  SGD optimizer({ones({1})}, {.lr = 3});
  CosineAnnealingLR schedule(optimizer, 4, 1, 2);
  for (const double expected : {1, 2, 3, 2, 1}) {
    CHECK(optimizer.lr() == doctest::Approx(expected));
    schedule.step();
  }
  LambdaLR falling(optimizer, [](int64_t step) { return 1.0 - 2.0 * static_cast<double>(step); });
  CHECK_THROWS_WITH_AS(falling.step(), Contains("the rate at step 1"), Error);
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
  CHECK_THROWS_WITH_AS(StepLR(optimizer, 0), Contains("step_size"), Error);
  CHECK_THROWS_WITH_AS(CosineAnnealingLR(optimizer, 0), Contains("CosineAnnealingLR"), Error);
  CHECK_THROWS_WITH_AS(clip_grad_norm({x}, -1), Contains("max_norm"), Error);
}
