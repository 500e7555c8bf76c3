#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <memory>

#include "tests/support/device.h"

using namespace spool;
using doctest::Approx;
using doctest::Contains;

namespace {

using Names = std::vector<std::string>;

struct Net {
  Net() { head.weight = table.weight; }
  Tensor operator()(const Tensor& ids) const {
    Tensor x = drop(table(ids)) * scale;
    for (const nn::Linear& layer : layers) x = layer(x);
    return head(x);
  }
  void visit(nn::Visitor& v) {
    v("table", table);
    v("drop", drop);
    v("scale", scale);
    v("layers", layers);
    v("absent", absent);
    v("head", head);
    v.buffer("calls", calls);
    v.buffer("cache", cache, false);
  }

  nn::Embedding table{5, 3};
  nn::Dropout drop;
  Tensor scale = ones({3}, {.requires_grad = true});
  std::vector<nn::Linear> layers = {{3, 3, false}, {3, 3, false}};
  std::optional<nn::Linear> absent;
  nn::Linear head{3, 5};
  Tensor calls = tensor(0);
  Tensor cache = zeros({2});
};

bool same_state(const TensorMap& a, const TensorMap& b) {
  bool same = a.names() == b.names();
  for (const auto& [key, tensor] : a) same = same && equal(tensor, b.at(key));
  return same;
}

}  // namespace

TEST_CASE("a tied weight is one parameter with two keys") {
  const Net net;
  CHECK(nn::named_parameters(net).names() ==
        Names{"table.weight", "scale", "layers.0.weight", "layers.1.weight", "head.bias"});
  CHECK(nn::named_buffers(net).names() == Names{"calls", "cache"});
  CHECK(nn::state_dict(net).names() == Names{"table.weight", "scale", "layers.0.weight",
                                             "layers.1.weight", "head.weight", "head.bias",
                                             "calls"});
  TensorMap state = nn::state_dict(Net());
  state.erase("head.weight");
  nn::load_state_dict(net, state);
  CHECK(equal(net.head.weight, state.at("table.weight")));
}

TEST_CASE("the keys of a tied weight must agree") {
  const Net net;
  const Net before = nn::clone(net);
  TensorMap state = nn::state_dict(Net());
  state["head.weight"] = state["table.weight"] + 1;
  for (const bool strict : {true, false}) {
    CHECK_THROWS_WITH_AS(nn::load_state_dict(net, state, {.strict = strict}),
                         Contains("different values: table.weight and head.weight"), Error);
  }
  CHECK(same_state(nn::state_dict(net), nn::state_dict(before)));

  state["table.weight"][0] = NAN;
  state["head.weight"] = state["table.weight"].to(float64);
  nn::load_state_dict(net, state);
  CHECK(allclose(net.head.weight, state["table.weight"], {.equal_nan = true}));
}

TEST_CASE("a copy shares its weights and a clone does not") {
  const Net net;
  net.scale.requires_grad_(false);
  const Net copy = net;
  const Net cloned = nn::clone(net);
  CHECK(same_state(nn::state_dict(cloned), nn::state_dict(net)));
  CHECK(copy.head.bias.data_ptr() == net.head.bias.data_ptr());
  CHECK(cloned.head.bias.data_ptr() != net.head.bias.data_ptr());
  CHECK(nn::parameters(cloned).size() == 5);
  CHECK(cloned.head.weight.requires_grad());
  CHECK(!cloned.scale.requires_grad());

  struct Shared {
    std::shared_ptr<nn::Linear> layer = std::make_shared<nn::Linear>(1, 1);
    void visit(nn::Visitor& v) { v("layer", layer); }
  };
  CHECK_THROWS_WITH(nn::clone(Shared()), Contains("\"layer.weight\" through a pointer"));
}

TEST_CASE("an optimiser keeps working after to and load_state_dict, and skips frozen weights") {
  Net net;
  optim::Adam optimizer(nn::parameters(net), {.lr = 0.1});
  nn::requires_grad_(net.layers[0], false);
  nn::eval(net);
  const Tensor ids = tensor({1, 4});
  net(ids).sum().backward();
  optimizer.step();

  nn::to(net, test::test_device(), float64);
  CHECK(net.scale.grad().dtype() == float64);
  CHECK(net.calls.dtype() == int64);
  nn::load_state_dict(net, nn::state_dict(Net()));
  const Net before = nn::clone(net);
  nn::zero_grad(net);
  net(ids.to(test::test_device())).sum().backward();
  optimizer.step();
  CHECK(!equal(net.layers[1].weight, before.layers[1].weight));
  CHECK(equal(net.layers[0].weight, before.layers[0].weight));
}

TEST_CASE("load_state_dict lists every mismatch and changes nothing") {
  const Net net;
  const Net before = nn::clone(net);
  TensorMap state = nn::state_dict(Net());
  state.erase("scale");
  state["extra"] = zeros({1});
  const Tensor bias = std::exchange(state["head.bias"], zeros({1}));
  for (const char* fault : {"missing: scale", "unexpected: extra",
                            "misshapen: head.bias is [1] in the state and [5] in the module"}) {
    CHECK_THROWS_WITH(nn::load_state_dict(net, state), Contains(fault));
  }
  CHECK_THROWS_WITH(nn::load_state_dict(net, state, {.strict = false}), Contains("misshapen"));
  CHECK(same_state(nn::state_dict(net), nn::state_dict(before)));

  state["head.bias"] = bias;
  const auto [missing, unexpected] = nn::load_state_dict(net, state, {.strict = false});
  CHECK(missing == Names{"scale"});
  CHECK(unexpected == Names{"extra"});
  CHECK(equal(net.head.bias, bias));
}

TEST_CASE("load_state_dict renames keys and prefixes, even to swap a module's own weights") {
  const Net net;
  const Net before = nn::clone(net);
  nn::load_state_dict(
      net, nn::state_dict(net),
      {.rename = {{"layers.0.", "layers.1."}, {"layers.1.weight", "layers.0.weight"}}});
  CHECK(equal(net.layers[0].weight, before.layers[1].weight));
  CHECK(equal(net.layers[1].weight, before.layers[0].weight));
  CHECK_THROWS_WITH(nn::load_state_dict(net, nn::state_dict(net), {.rename = {{"calls", "scale"}}}),
                    Contains("both \"scale\""));
}

TEST_CASE("summary counts each parameter once") {
  const Net net;
  net.scale.requires_grad_(false);
  CHECK(nn::summary(net) ==
        "Net                 41  scale [3] (frozen)\n"
        "  table: Embedding  15  weight [5, 3]\n"
        "  drop: Dropout      0\n"
        "  layers.0: Linear   9  weight [3, 3]\n"
        "  layers.1: Linear   9  weight [3, 3]\n"
        "  head: Linear       5  weight [5, 3] (tied), bias [5]\n"
        "41 parameters, 38 trainable\n");
}

TEST_CASE("mistakes in visit are found") {
  const nn::Linear hidden(3, 7, false);
  const nn::Sequential net{nn::Linear(2, 3), [=](const Tensor& x) { return hidden(x); }};
  const Tensor x = ones({1, 2}, {.requires_grad = true});
  CHECK_THROWS_WITH(nn::check_parameters(net, net(x), {x}), Contains("[7, 3] that linear uses"));
  CHECK_NOTHROW(nn::check_parameters(net, net(x), {x, hidden.weight}));

  nn::Sequential twice;
  twice.push_back("fc", nn::Linear(1, 1));
  twice.push_back("fc", nn::Linear(1, 1));
  CHECK_THROWS_WITH(nn::parameters(twice), Contains("two tensors have the key \"fc.weight\""));
}

TEST_CASE("Sequential nests, takes functions, and passes the mode down") {
  nn::Sequential net{relu, nn::Sequential{nn::Dropout(1), nn::Linear(2, 2, false)}};
  CHECK(nn::state_dict(net).names() == Names{"1.1.weight"});
  const Tensor x = tensor({-1.0, 2.0});
  CHECK(equal(net(x), zeros({2})));
  nn::eval(net);
  nn::init::ones_(net.at<nn::Sequential>(1).at<nn::Linear>(-1).weight);
  CHECK(equal(net(x), tensor({2.0, 2.0})));
  CHECK(equal(net.slice(1, 2)(x), ones({2})));
  CHECK_THROWS_WITH(net.at<nn::Linear>(1), Contains("a Sequential and not a Linear"));
  CHECK_THROWS_WITH(net.at<nn::Linear>(2), Contains("outside its 2 layers"));
}

TEST_CASE("initial weights have the spread that their rule gives") {
  manual_seed(0);
  const auto check = [](const Tensor& weight, double variance, bool uniform) {
    CHECK(weight.square().mean().item<double>() / variance == Approx(1).epsilon(0.02));
    CHECK((weight.abs().max().item<double>() <= 1.0001 * std::sqrt(3 * variance)) == uniform);
  };
  const Tensor weight = nn::Conv2d(60, 90, 3, {.groups = 2}).weight;
  const double fan_in = 30 * 9;
  const double fan_out = 90 * 9;
  check(weight, 1 / (3 * fan_in), true);
  check(nn::init::xavier_uniform_(weight, 2), 8 / (fan_in + fan_out), true);
  check(nn::init::xavier_normal_(weight), 2 / (fan_in + fan_out), false);
  check(nn::init::kaiming_uniform_(weight, {.a = 1}), 1 / fan_in, true);
  check(nn::init::kaiming_normal_(weight, {.mode = nn::init::FanMode::fan_out}), 2 / fan_out,
        false);
  check(nn::Linear(200, 100).weight, 1 / 600.0, true);
  check(nn::GRU(200, 50).weights[0].weight_ih, 1 / 150.0, true);
  check(nn::MultiheadAttention(100, 4).in_proj_weight, 2 / 400.0, true);
  check(nn::Embedding(200, 100).weight, 1, false);
}

TEST_CASE("layers refuse bad arguments and inputs") {
  CHECK_THROWS_WITH(nn::Linear(-1, 2), Contains("Linear"));
  CHECK_THROWS_WITH(nn::Conv2d(3, 4, 1, {.groups = 2}), Contains("groups is 2"));
  CHECK_THROWS_WITH(nn::Dropout(1.5), Contains("from 0 to 1"));
  CHECK_THROWS_WITH(nn::MultiheadAttention(5, 2), Contains("multiple of num_heads"));
  CHECK_THROWS_WITH(nn::BatchNorm2d(2)(zeros({2, 2})), Contains("[N, C, H, W]"));
  CHECK_THROWS_WITH(nn::GRU(2, 3)(zeros({4, 2, 2}), zeros({1, 1, 3})),
                    Contains("must be [1, 2, 3]"));
}

TEST_CASE("batch norm in half precision keeps its running statistics in float32") {
  for (const DType dtype : {float16, bfloat16}) {
    nn::BatchNorm1d norm(1, {.momentum = 0.01});
    nn::to(norm, dtype);
    CHECK(norm.weight.dtype() == dtype);
    const Tensor x = tensor({{99.0}, {101.0}}).to(dtype);
    for (int step = 0; step < 1000; ++step) norm(x);
    CHECK(std::abs(norm.running_mean.item<double>() - 100) < 0.01);
    CHECK(std::abs(norm.running_var.item<double>() - 2) < 0.01);
    nn::eval(norm);
    CHECK(allclose(norm(x), tensor({{-0.707}, {0.707}}).to(dtype), {.atol = 0.01}));
    nn::to(norm, float64);
    CHECK(norm.running_mean.dtype() == float64);
  }
}
