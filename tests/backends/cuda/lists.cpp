// Work on all of a model's parameters at once: optimisers, clipping and unscaling.

#include <spool/spool.h>

#include <cmath>
#include <limits>

#include "tests/backends/cuda/compare.h"
#include "tests/backends/cuda/measure.h"

using namespace spool;
using namespace spool::test;

namespace {

constexpr double infinite = std::numeric_limits<double>::infinity();
constexpr Device host = Device::cpu();

/// The same values in one of four layouts: contiguous, transposed, with gaps, and unaligned.
Tensor laid_out(const Tensor& values, size_t layout, Device device) {
  const int64_t rows = values.size(0);
  const int64_t columns = values.size(1);
  const Tensor memory = zeros({2 * values.numel() + 1}, {values.dtype(), device});
  const Tensor layouts[] = {
      memory.narrow(0, 0, values.numel()).view({rows, columns}),
      memory.narrow(0, 0, values.numel()).view({columns, rows}).t(),
      memory.narrow(0, 1, 2 * values.numel()).view({rows, columns, 2}).select(2, 0),
      memory.narrow(0, 1, values.numel()).view({rows, columns})};
  return layouts[layout % 4].copy_(values).detach();
}

/// Parameters of many sizes and layouts, from an empty one to one of several tiles.
struct Model {
  Model(size_t count, Device device, const std::vector<DType>& dtypes = {float32}) {
    for (size_t i = 0; i < count; ++i) {
      const Shape shape = i == 6 ? Shape{131, 67} : Shape{(i + 1) % 7, 1 + i % 11};
      const Tensor values = draw(shape, dtypes[i % dtypes.size()]);
      parameters.push_back(laid_out(values, i / 3, device).requires_grad_(true));
    }
  }

  Tensor draw(const Shape& shape, DType dtype) { return randn(shape, generator, {.dtype = dtype}); }

  /// Some get none, and which they are depends on the step.
  void set_gradients(size_t step = 0) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Tensor& p = parameters[i];
      p.set_grad(laid_out(draw(p.shape(), p.dtype()), i / 2, p.device()));
      if ((i + step) % 5 == 4) p.set_grad({});
    }
  }

  Generator generator{3};
  Tensors parameters;
};

const std::vector<DType> mixed_dtypes = {float32, bfloat16, float64, float16, complex64};

void check_close(const Tensor& got, const Tensor& expected) {
  REQUIRE(got.defined() == expected.defined());
  if (!got.defined() || got.numel() == 0) return;
  if (got.is_complex()) return check_close(view_as_real(got), view_as_real(expected));
  // Even a float64 gradient is clipped by a factor that has float32's errors in it.
  check_same(got, expected, std::max(1e-6, 2 * epsilon_of(got.dtype())));
}

/// Checks that `work` leaves the CPU's parameters and gradients on a GPU.
void check_model(size_t count, const std::vector<DType>& dtypes,
                 const std::function<void(Model&)>& work) {
  Model here(count, host, dtypes);
  Model there(count, gpu, dtypes);
  work(here);
  work(there);
  for (size_t i = 0; i < count; ++i) {
    INFO("parameter ", i);
    check_close(there.parameters[i].detach(), here.parameters[i].detach());
    check_close(there.parameters[i].grad(), here.parameters[i].grad());
  }
}

/// A group for each parameter, with its own rate.
template <class Optimizer, class Options>
Optimizer in_groups(const Tensors& parameters, Options options) {
  Optimizer optimizer({parameters.front()}, options);
  for (size_t i = 1; i < parameters.size(); ++i) {
    options.lr *= 0.99;
    optimizer.add_param_group({parameters[i]}, options);
  }
  return optimizer;
}

template <class Optimizer, class Options>
void check_steps(const Options& options, size_t count = 15) {
  check_model(count, mixed_dtypes, [&](Model& model) {
    auto optimizer = in_groups<Optimizer>(model.parameters, options);
    TensorMap kept;
    for (size_t step = 0; step < 3; ++step) {
      model.set_gradients(step);
      optimizer.step();
      if (step == 0) kept = optimizer.state_dict();
    }
    // Later steps must have left it as it was.
    optimizer.load_state_dict(kept);
    optimizer.step();
  });
}

}  // namespace

TEST_CASE("lists: steps match the CPU's over dtypes, layouts, groups and missing gradients") {
  check_steps<optim::SGD>(optim::SGDOptions{.lr = 0.1, .weight_decay = 0.1});
  check_steps<optim::SGD>(optim::SGDOptions{.lr = 0.1, .momentum = 0.9, .dampening = 0.5});
  check_steps<optim::Adagrad>(optim::AdagradOptions{.lr_decay = 1, .initial_accumulator_value = 2});
  check_steps<optim::Adadelta>(optim::AdadeltaOptions{});
  check_steps<optim::RMSprop>(optim::RMSpropOptions{.momentum = 0.5, .centered = true});
  // Too many for the arguments of a launch.
  check_steps<optim::AdamW>(optim::AdamWOptions{.lr = 0.1, .amsgrad = true}, 160);
}

TEST_CASE("lists: L-BFGS, and steps in an AsyncScope, match the CPU's") {
  check_model(9, {float64}, [](Model& model) {
    optim::LBFGS optimizer(model.parameters, {.max_iter = 3});
    optimizer.step([&] {
      const Tensor loss = model.parameters[3].pow(4).sum() + model.parameters[7].cosh().sum();
      loss.backward();
      return loss;
    });
  });
  const AsyncScope async;
  check_steps<optim::Adam>(optim::AdamOptions{.lr = 0.1}, 30);
}

TEST_CASE("lists: clipping matches the CPU's") {
  for (const double p : {2.0, 1.0, 3.5, infinite}) {
    INFO("p is ", p);
    Tensors norms;
    check_model(15, p == 2 ? mixed_dtypes : std::vector{float16, float32}, [&](Model& model) {
      model.set_gradients();
      norms.push_back(optim::clip_grad_norm_(model.parameters, 0.5, p));
    });
    check_close(norms[1], norms[0]);
  }
  check_model(160, {float32, bfloat16}, [](Model& model) {
    model.set_gradients();
    optim::clip_grad_value_(model.parameters, 0.3);
  });
}

TEST_CASE("lists: a norm keeps its range, and one NaN or infinity is found") {
  const Tensor x = zeros({10000}, {float32, gpu, true});
  for (const double size : {1e30, 1e-30, 0.0}) {
    x.set_grad(full_like(x, size));
    check_same(optim::clip_grad_norm_({x}, infinite), full({}, 100 * size), 1e-6);
  }
  x.set_grad(full_like(x, 0.95));
  check_same(optim::clip_grad_norm_({x}, infinite, 200), full({}, 0.95 * std::pow(1e4, 0.005)),
             1e-6);
  for (const double spoiled : {-infinite, 0 * infinite}) {
    optim::SGD optimizer({x});
    optim::GradScaler scaler;
    optimizer.zero_grad();
    scaler.scale(x.sum()).backward();
    x.grad()[9001].fill_(spoiled);
    CHECK(!scaler.step(optimizer));
    check_same(optim::clip_grad_norm_({x}, 1), full({}, std::abs(spoiled)));
  }
}

TEST_CASE("lists: tensors that share memory are written in turn") {
  check_model(4, {float32}, [](Model& model) {
    const Tensor tied = model.parameters[3].detach().requires_grad_(true);
    model.set_gradients();
    tied.set_grad(model.parameters[3].grad());
    model.parameters[2].set_grad(model.parameters[2].detach().flip(0));
    Tensors all = model.parameters;
    all.push_back(tied);
    optim::clip_grad_norm_(all, 1);
    optim::SGD(all, {.lr = 0.5, .weight_decay = 1}).step();
  });
  // One parameter is the other's gradient, and so must be read before it is written.
  const Tensor a = ones({9}, {float32, gpu, true});
  const Tensor b = ones({9}, {float32, gpu, true});
  a.set_grad(b.detach());
  b.set_grad(ones_like(b));
  optim::SGD({a, b}, {.lr = 0.5}).step();
  check_same(a, full({9}, 0.5));
}

TEST_CASE("lists: each device's parameters go together") {
  Model model(8, gpu);
  Model rest(8, host);
  const Tensors all = {model.parameters[1], rest.parameters[1], model.parameters[2]};
  for (const Tensor& p : all) p.set_grad(ones_like(p));
  const Tensor before = all[2].detach().to(host);
  CHECK(optim::clip_grad_norm_(all, 8.5, 1).item<double>() == 4 + 4 + 9);
  optim::SGD(all, {.lr = 2}).step();
  check_same(all[2], before - 1, 1e-6);
  check_same(all[1], all[0].detach().to(host));
}

TEST_CASE("lists: the tape, DetectNan and the profiler see a step") {
  Model model(40, gpu);
  optim::SGD optimizer(model.parameters);
  model.set_gradients();
  const Tensor stale = model.parameters[38].square().sum();
  const Tensor untouched = model.parameters[39].square().sum();
  {
    const Profiler profiler;
    optimizer.step();
    REQUIRE(profiler.rows().size() == 1);
    CHECK(profiler.rows()[0].op == "step");
    CHECK(profiler.rows()[0].calls == 1);
    CHECK(profiler.rows()[0].bytes > 2 * 4 * 131 * 67);
  }
  CHECK_MENTIONS(error_from([&] { stale.backward(); }), "step");
  CHECK(error_from([&] { untouched.backward(); }).empty());

  model.parameters[2].grad().fill_(0 * infinite);
  const Tensor later = model.parameters[3].detach().clone();
  const DetectNan guard;
  CHECK_MENTIONS(error_from([&] { optimizer.step(); }), "holds a NaN");
  CHECK(equal(model.parameters[3], later));
}

TEST_CASE("lists: launches do not grow with the parameters" * doctest::skip(!is_emulated())) {
  for (const size_t count : {12, 300}) {
    INFO(count, " parameters");
    Model model(count, gpu, {float32, bfloat16});
    const Tensors& parameters = model.parameters;
    auto optimizer = in_groups<optim::AdamW>(parameters, optim::AdamWOptions{});
    const auto launches = [](const std::function<void()>& work) { return work_of(work).launches; };
    model.set_gradients();
    // One for each dtype, and at first one more to clear the states.
    CHECK(launches([&] { optimizer.step(); }) == 3);
    model.set_gradients(1);
    CHECK(launches([&] { optimizer.step(); }) == 3);
    CHECK(launches([&] { optimizer.step(); }) == 2);
    CHECK(launches([&] { optim::clip_grad_value_(parameters, 1); }) == 2);
    CHECK(launches([&] { optim::clip_grad_norm_(parameters, 1); }) <= 9);
    optim::GradScaler scaler;
    scaler.scale(parameters[0].sum());
    CHECK(launches([&] { scaler.unscale_(optimizer); }) <= 6);
    CHECK(launches([&] { optimizer.zero_grad(); }) == 0);
  }
}

TEST_CASE("lists: only a scaler's step waits, and nothing is copied") {
  Model model(12, gpu, {bfloat16});
  optim::AdamW optimizer(model.parameters);
  optim::GradScaler scaler;
  model.set_gradients();
  optimizer.step();
  const auto iterate = [&] {
    optim::clip_grad_norm_(model.parameters, 1);
    optim::clip_grad_value_(model.parameters, 1);
    optimizer.step();
  };
  CHECK(peak_bytes_of(iterate) < 2 * 131 * 67);

  scaler.scale(model.parameters[0].sum());
  // Any wait would throw this fault.
  index_select(model.parameters[0].detach(), 0, tensor({99}).to(gpu));
  CHECK(error_from([&] { scaler.unscale_(optimizer); }).empty());
  CHECK(error_from(iterate).empty());
  CHECK_MENTIONS(error_from([&] { scaler.step(optimizer); }), "index 99");
}
