#include <doctest/doctest.h>
#include <spool/spool.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "tests/support/device.h"

using namespace spool;

namespace {

nn::Sequential lazy_net() {
  return {nn::LazyConv2d(4, 3, {.groups = 2}),
          nn::GroupNorm(2, 4),
          nn::PReLU(4),
          nn::Dropout2d(0.25),
          nn::Flatten(),
          nn::LazyLinear(3),
          nn::RMSNorm(3)};
}

bool same(const TensorMap& a, const TensorMap& b) {
  return std::ranges::equal(
      a, b, [](auto& x, auto& y) { return x.first == y.first && equal(x.second, y.second); });
}

struct Run {
  void step() {
    optimizer.zero_grad();
    net(randn({2, 6, 4, 5})).select(1, 0).sum().backward();
    optimizer.step();
    average.update();
  }
  std::vector<nn::CheckpointPart> parts() {
    return {{"optimizer", optimizer}, {"average", average}};
  }

  nn::Sequential net = lazy_net();
  optim::Adam optimizer{nn::parameters(net)};
  nn::WeightAverage average{net, {.decay = 0.5}};
};

}  // namespace

TEST_CASE("a lazy layer starts as the ordinary one would, and an earlier optimiser trains it") {
  nn::LazyLinear lazy = [] {
    const nn::NoInit no_init;
    return nn::LazyLinear(3);
  }();
  optim::SGD optimizer(nn::parameters(lazy), {.lr = 1});
  nn::to(lazy, test::test_device(), float64);
  const nn::LazyLinear other = nn::clone(lazy);
  manual_seed(1);
  nn::Linear plain(5, 3);
  nn::to(plain, test::test_device(), float64);
  manual_seed(1);
  lazy(ones({1, 5}, {float64, test::test_device()})).sum().backward();
  CHECK(same(nn::state_dict(lazy), nn::state_dict(plain)));
  optimizer.step();
  CHECK(equal(lazy.weight, plain.weight - 1));

  CHECK_THROWS_WITH(nn::load_state_dict(other, nn::state_dict(nn::Linear(5, 4))),
                    doctest::Contains("[3, -1]"));
  nn::load_state_dict(other, nn::state_dict(plain), {.assign = true});
  CHECK(same(nn::state_dict(other), nn::state_dict(plain)));
}

TEST_CASE("a lazy layer is initialised or quantized only once it has its shape") {
  nn::LazyLinear lazy(3);
  CHECK_THROWS_WITH_AS(nn::init::zeros_(lazy.bias), doctest::Contains("lazy layer"), Error);
  CHECK_THROWS_WITH_AS(nn::init::xavier_normal_(lazy.weight), doctest::Contains("lazy"), Error);
  const nn::Sequential net{nn::LazyConv2d(2, 1), nn::Linear(2, 2), nn::LazyLinear(3)};
  CHECK_THROWS_WITH_AS(nn::quantize(net), doctest::Contains("\"2.weight\" belongs to a lazy"),
                       Error);
  CHECK(nn::buffers(net).empty());
  nn::quantize(net, {.exclude = {"2"}});
  CHECK(nn::buffers(net).size() == 2);

  const Tensor x = ones({1, 5});
  const Tensor before = lazy(x);
  nn::quantize(lazy);
  CHECK(!lazy.weight.defined());
  CHECK(allclose(lazy(x), before, {.atol = 0.02}));
}

TEST_CASE("a run with lazy layers and an average resumes exactly") {
  const DeviceScope device(test::test_device());
  const std::string path = std::filesystem::temp_directory_path() /
                           ("spool_lazy_" + std::to_string(getpid()) + ".safetensors");
  Run first;
  first.step();
  nn::save_checkpoint(path, first.net, first.parts());
  first.step();

  Run second;
  CHECK_THROWS(nn::load_checkpoint(path, second.net, {{"optimizer", second.average}}));
  CHECK(second.net.at<nn::LazyConv2d>(0).weight.numel() == 0);
  nn::load_checkpoint(path, second.net, second.parts());
  std::filesystem::remove(path);
  second.step();
  CHECK(same(nn::state_dict(second.net), nn::state_dict(first.net)));
  CHECK(same(second.average.state_dict(), first.average.state_dict()));
}

TEST_CASE("an average does not go on with weights that quantize has replaced") {
  nn::Linear layer(4, 2);
  const nn::Linear copy = layer;  // NOLINT(performance-unnecessary-copy-initialization)
  nn::WeightAverage applied(layer);
  nn::WeightAverage idle(layer);
  applied.update();
  nn::quantize(nn::clone(layer));
  idle.update();
  applied.apply();
  nn::quantize(layer);
  const doctest::Contains reason("after quantize replaced \"weight\"");
  CHECK_THROWS_WITH_AS(applied.restore(), reason, Error);
  CHECK_THROWS_WITH_AS(idle.update(), reason, Error);
  CHECK_THROWS_WITH_AS(idle.apply(), reason, Error);
  CHECK(same(idle.weights(), nn::state_dict(copy)));

  for (const nn::Linear& module : {layer, copy}) {
    nn::WeightAverage later(module);
    later.update();
    CHECK(same(later.weights(), nn::state_dict(module)));
  }
}

TEST_CASE("an average keeps small updates of halves, and can be applied and taken back") {
  const DeviceScope device(test::test_device());
  const NoGrad no_grad;
  nn::BatchNorm1d norm(1);
  nn::to(norm, bfloat16);
  nn::WeightAverage slow(norm);
  nn::WeightAverage even(norm, {.decay = none, .use_buffers = true});
  CHECK_THROWS_WITH(slow.apply(), doctest::Contains("update first"));
  TensorMap early;
  for (const int value : {1, 2, 6}) {
    for (const auto& entry : nn::state_dict(norm)) entry.second.fill_(value);
    slow.update();
    even.update();
    if (early.empty()) early = even.weights();
  }
  CHECK(early.at("weight").item<double>() == 1);
  CHECK(slow.weights().at("weight").item<double>() == doctest::Approx(1.005999).epsilon(1e-6));
  CHECK(slow.weights().at("running_mean").item<double>() == 6);
  even.apply();
  CHECK(norm.weight.item<double>() == 3);
  CHECK(norm.running_mean.item<double>() == doctest::Approx(3));
  CHECK(norm.num_batches_tracked.item<int64_t>() == 6);
  CHECK_THROWS_WITH(even.update(), doctest::Contains("restore first"));
  even.restore();
  CHECK(norm.weight.item<double>() == 6);
}
