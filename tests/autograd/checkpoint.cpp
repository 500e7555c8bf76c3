#include <doctest/doctest.h>
#include <spool/spool.h>

#include "tests/support/device.h"
#include "tests/support/peak_memory.h"

using namespace spool;

namespace {

using Tensors = std::vector<Tensor>;

bool all_equal(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](auto& x, auto& y) { return equal(x, y); });
}

/// Runs `block` with or without `checkpoint`.
Tensor run(bool checkpoints, const FunctionOfOne& block, const Tensor& x) {
  return checkpoints ? checkpoint(block, x) : block(x);
}

}  // namespace

TEST_CASE("checkpoint changes no gradient, random draw or running statistic") {
  const auto train = [](bool checkpoints, std::optional<DType> narrow) {
    manual_seed(1);
    Generator own(2);
    const nn::TransformerEncoderLayer layer(8, 2, {.dim_feedforward = 16});
    const nn::Sequential tail{nn::BatchNorm1d(3),
                              nn::InstanceNorm1d(3, {.track_running_stats = true}),
                              nn::LazyLinear(4)};
    Tensor y;
    {
      const Autocast autocast(narrow);
      const auto block = [&, checkpoints](const Tensor& h) {
        return dropout(tanh(tail(run(checkpoints, layer, sin(h)))), 0.5, true, own);
      };
      y = run(checkpoints, block, randn({5, 3, 8}));
    }
    Tensors all = {rand(2), y};
    square(y).sum().backward();
    for (const nn::ModuleRef module : {nn::ModuleRef(layer), nn::ModuleRef(tail)}) {
      for (const Tensor& parameter : nn::parameters(module)) all.push_back(parameter.grad());
    }
    for (const Tensor& buffer : nn::buffers(tail)) all.push_back(buffer.to(float32));
    all.insert(all.end(), {rand(2), rand(2, own)});
    return all;
  };
  CHECK(all_equal(train(true, {}), train(false, {})));
  CHECK(all_equal(train(true, bfloat16), train(false, bfloat16)));
}

TEST_CASE("checkpoint has second derivatives, for several inputs, results and captured tensors") {
  manual_seed(1);
  const TensorOptions options = {.dtype = float64, .requires_grad = true};
  const FunctionOfMany f = [](const Tensors& x) {
    const auto block = [scale = exp(x[2])](const Tensor& a, const Tensor& b, const Tensor& none) {
      const Tensor h = sin(a * scale);
      return Tensors{tanh(h * b), exp(h).t(), a, h > 0, none};
    };
    const Tensors y = checkpoint(block, x[0], x[1], Tensor());
    return y[0] * y[1] + y[2];
  };
  const Tensors inputs = {randn({2, 2}, options), randn(2, options), randn(2, options)};
  CHECK(gradcheck(f, inputs));
  CHECK(gradgradcheck(f, inputs));
}

TEST_CASE("checkpoint runs the function twice and a hook once, and allows for stored tensors") {
  const Tensor weight = full(3, 0.5, {.requires_grad = true});
  int calls = 0;
  int hooks = 0;
  Tensor stored;
  weight.register_hook([&](const Tensor&) { ++hooks; });
  const auto block = [&](const Tensor& x) {
    ++calls;
    stored = sin(x * weight);
    return exp(cos(stored));
  };
  const Tensor loss = checkpoint(block, ones(3)).sum();
  CHECK(allclose(grad(stored.sum(), {weight}, {.retain_graph = true})[0], cos(weight)));
  loss.backward();
  CHECK((calls == 2 && hooks == 2));
}

TEST_CASE("checkpoint refuses a function that would not give the same again") {
  const Tensor x = ones(3, {.requires_grad = true});
  double scale = 1;
  const Tensor y = checkpoint([&](const Tensor& h) { return sin(h * scale); }, x);
  scale = 2;
  CHECK_THROWS_WITH(y.sum().backward(), doctest::Contains("other results"));
  CHECK_THROWS_WITH(checkpoint([](const Tensor& h) { return sin(h.mul_(2)); }, x * 1),
                    doctest::Contains("wrote to input 0"));
}

TEST_CASE("checkpoint lowers the peak memory, also when nested") {
  if (test::is_async()) return;  // there the peak depends on timing
  const nn::Linear up(16, 256), down(256, 16);
  const auto block = [&](const Tensor& h) { return h + down(gelu(up(h))); };
  const auto peak_of = [&](bool outer, bool inner) {
    const auto pair = [&](const Tensor& h) { return run(inner, block, run(inner, block, h)); };
    const test::PeakMemory peak;
    Tensor x = ones({256, 16});
    for (int i = 0; i < 4; ++i) x = run(outer, pair, x);
    x.sum().backward();
    wait_all();
    return peak.bytes();
  };
  CHECK(peak_of(true, false) * 2 < peak_of(false, false));
  CHECK(peak_of(true, true) < peak_of(true, false));
}
