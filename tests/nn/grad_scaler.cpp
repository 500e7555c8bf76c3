#include <doctest/doctest.h>
#include <spool/spool.h>
#include <unistd.h>

#include <filesystem>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/device.h"

namespace spool::test {
namespace {

using doctest::Contains;
using optim::GradScaler;

constexpr double overflow = std::numeric_limits<double>::infinity();

Tensor zero_parameter(DType dtype = float32) {
  return zeros({3}, {dtype, test_device()}).requires_grad_();
}

double first_of(const Tensor& x) { return x[0].item<double>(); }

/// An iteration in which each element of `w` has the gradient `slope`. It says whether it stepped.
bool iterate(GradScaler& scaler, optim::Optimizer& opt, const Tensor& w, double slope) {
  opt.zero_grad();
  scaler.scale((w * slope).sum()).backward();
  const bool stepped = scaler.step(opt);
  scaler.update();
  return stepped;
}

}  // namespace

TEST_CASE("GradScaler: it grows, backs off, and skips a step whose gradient is not finite") {
  const Tensor w = zero_parameter();
  optim::SGD opt({w}, {.lr = 1});
  GradScaler scaler({.init_scale = 8, .growth_factor = 4, .growth_interval = 2});
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const std::vector<std::pair<double, double>> slopes_and_scales = {
      {1, 8}, {1, 32}, {1, 32}, {overflow, 16}, {1, 16}, {nan, 8}, {-overflow, 4}, {1, 4}, {1, 16}};
  for (const auto& each : slopes_and_scales) {
    CHECK(iterate(scaler, opt, w, each.first) == (each.first == 1));
    CHECK(scaler.get_scale() == each.second);
  }
  CHECK(first_of(w) == -6);

  scaler.update(0x1p-126);
  iterate(scaler, opt, w, nan);
  CHECK(scaler.get_scale() == 0x1p-126);
  scaler.update(0x1p126);
  scaler.set_growth_interval(1);
  CHECK(iterate(scaler, opt, w, 1));
  CHECK(scaler.get_scale() == 0x1p126);
  CHECK(first_of(w) == -7);
}

TEST_CASE("GradScaler: it keeps a gradient that float16 would lose") {
  for (const bool enabled : {false, true}) {
    const Tensor w = zero_parameter();
    optim::SGD opt({w}, {.lr = 1});
    GradScaler scaler({.enabled = enabled});
    const Autocast scope(float16);
    scaler.scale(linear(ones_like(w), w).to(float32) * 0x1p-30).backward();
    CHECK(scaler.step(opt));
    scaler.update();
    CHECK(first_of(w) == (enabled ? -0x1p-30 : 0));
    CHECK(scaler.get_scale() == (enabled ? 65536 : 1));
  }
  CHECK(GradScaler().scale(ones({}, {.dtype = float16})).item<double>() == 65536);
}

TEST_CASE("GradScaler: accumulation and clipping see the true gradients") {
  for (const DType dtype : {float32, float64, bfloat16}) {
    const Tensor w = zero_parameter(dtype);
    optim::SGD opt({w}, {.lr = 1});
    GradScaler scaler;
    for (const int slope : {1, 3}) scaler.scale(w[0] * slope).backward();
    scaler.unscale_(opt);
    CHECK(optim::clip_grad_norm_({w}, 2).item<double>() == 4);
    CHECK(scaler.step(opt));
    CHECK(first_of(w) == doctest::Approx(-2));
  }
}

TEST_CASE("GradScaler: each optimiser skips by itself, and a shared gradient is unscaled once") {
  const Tensor shared = zero_parameter();
  const Tensor own = zero_parameter();
  optim::SGD first({shared}, {.lr = 1});
  optim::SGD second({shared, own}, {.lr = 1});
  GradScaler scaler({.init_scale = 8});
  for (const double slope : {1.0, overflow}) {
    second.zero_grad();
    scaler.scale((shared + own * slope).sum()).backward();
    CHECK(scaler.step(first));
    CHECK(scaler.step(second) == (slope == 1));
    scaler.update();
  }
  CHECK(first_of(shared) == -3);
  CHECK(first_of(own) == -1);
  CHECK(scaler.get_scale() == 4);

  second.zero_grad();
  scaler.scale(shared.sum()).backward();
  scaler.step(first);
  scaler.scale(shared.sum()).backward();
  CHECK_THROWS_WITH_AS(scaler.step(second), Contains("call zero_grad"), Error);
  second.zero_grad();
  scaler.scale(shared.sum()).backward();
  scaler.step(second);
  CHECK(first_of(shared) == -5);
}

TEST_CASE("GradScaler: misuse is refused, and changes no gradient") {
  for (const optim::GradScalerOptions& options :
       std::vector<optim::GradScalerOptions>{{.init_scale = 0},
                                             {.init_scale = overflow},
                                             {.growth_factor = 1},
                                             {.backoff_factor = 1},
                                             {.growth_interval = 0}}) {
    CHECK_THROWS_AS(GradScaler{options}, Error);
  }
  const Tensor w = zero_parameter();
  optim::SGD opt({w}, {.lr = 1});
  GradScaler scaler({.init_scale = 8});
  CHECK_THROWS_WITH_AS(scaler.step(opt), Contains("no loss was scaled"), Error);
  scaler.scale(w.sum()).backward();
  CHECK_THROWS_WITH_AS(scaler.update(), Contains("no gradient was checked"), Error);
  CHECK_THROWS_WITH_AS(scaler.update(-1), Contains("the scale is -1"), Error);

  const Tensor half = zero_parameter(float16);
  optim::SGD with_half({w, half});
  scaler.scale(half.sum()).backward();
  CHECK_THROWS_WITH_AS(scaler.unscale_(with_half), Contains("float16"), Error);

  scaler.unscale_(opt);
  CHECK_THROWS_WITH_AS(scaler.unscale_(opt), Contains("unscaled already"), Error);
  CHECK_THROWS_WITH_AS(scaler.scale(w.sum()).backward(), Contains("has unscaled"), Error);
  scaler.step(opt);
  CHECK_THROWS_WITH_AS(scaler.step(opt), Contains("its step already"), Error);
  CHECK(first_of(w) == -1);

  TensorMap state = scaler.state_dict();
  state.at("backoff_factor").fill_(2);
  CHECK_THROWS_WITH_AS(scaler.load_state_dict(state), Contains("backoff_factor is 2"), Error);
  CHECK_THROWS_AS(scaler.load_state_dict(opt.state_dict()), Error);
  CHECK(scaler.get_backoff_factor() == 0.5);
}

TEST_CASE("GradScaler: a run resumes exactly from a checkpoint, before or after update") {
  const std::string path = std::filesystem::temp_directory_path() /
                           ("spool_scaler_" + std::to_string(getpid()) + ".safetensors");
  // A run that does not start at step 0 starts from the checkpoint.
  const auto run = [&](int first_step, int saved_step, bool saves_early) {
    manual_seed(3);
    const nn::Linear net(4, 2);
    nn::to(net, test_device());
    optim::Adam opt(nn::parameters(net), {.lr = 0.1});
    optim::ExponentialLR schedule(opt, 0.9);
    GradScaler scaler;
    const std::vector<nn::CheckpointPart> parts = {
        {"opt", opt}, {"schedule", schedule}, {"scaler", scaler}};
    if (first_step > 0) {
      nn::load_checkpoint(path, net, parts);
    } else {
      scaler = GradScaler({.init_scale = 0x1p18, .backoff_factor = 0.3, .growth_interval = 3});
    }
    std::vector<double> trace;
    for (int step = first_step; step < 16; ++step) {
      opt.zero_grad();
      const Tensor x = randn({8, 4}).to(test_device());
      const Autocast scope(float16);
      scaler.scale(mse_loss(net(x), x.narrow(1, 0, 2) * 3)).backward();
      const bool stepped = scaler.step(opt);
      if (stepped) schedule.step();
      if (step == saved_step && saves_early) nn::save_checkpoint(path, net, parts);
      scaler.update();
      if (step == saved_step && !saves_early) nn::save_checkpoint(path, net, parts);
      if (step > 4) trace.insert(trace.end(), {scaler.get_scale(), first_of(net.bias)});
      if (step == 0) CHECK(!stepped);
    }
    return trace;
  };
  for (const bool saves_early : {false, true}) {
    const std::vector<double> whole = run(0, 4, saves_early);
    CHECK(whole[1] != whole.back());
    CHECK(run(5, -1, false) == whole);
  }
  std::filesystem::remove(path);
}

}  // namespace spool::test
