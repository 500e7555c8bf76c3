// What the fixtures of the group "layers" leave open: real sizes, second derivatives and memory.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>

#include "tests/support/device.h"
#include "tests/support/peak_memory.h"

using namespace spool;
using namespace spool::test;

namespace {

using Tensors = std::vector<Tensor>;

Tensors draw(const std::vector<Shape>& shapes, DType dtype) {
  Generator generator(1);
  Tensors tensors;
  for (const Shape& shape : shapes) {
    tensors.push_back(randn(shape, generator, {dtype, test_device(), true}));
  }
  return tensors;
}

double error_of(const Tensor& got, const Tensor& expected) {
  return (norm(got.to(expected.device(), float64) - expected) / norm(expected)).item<double>();
}

/// The value and the gradients of a weighted sum.
Tensors outcome(const FunctionOfMany& f, const Tensors& inputs, bool create_graph) {
  const Tensor y = f(inputs);
  const Tensor seed = (arange(y.numel(), {.device = y.device()}) % 7 - 2).view(y.shape());
  Tensors all =
      grad(y, inputs, {.grad_outputs = {seed.to(y.dtype())}, .create_graph = create_graph});
  all.push_back(y);
  return all;
}

Tensor channels_last(const Tensor& x) { return x.movedim(1, -1).contiguous().movedim(-1, 1); }

Tensor plain_group_norm(const Tensors& x) {
  const Tensor groups = x[0].reshape({x[0].size(0), 2, -1});
  const Tensor centred = groups - groups.mean(2, true);
  const Tensor normal = centred * rsqrt(square(centred).mean(2, true) + 1e-5);
  return normal.view(x[0].shape()) * x[1].view({-1, 1}) + x[2].view({-1, 1});
}

Tensor ctc_of(const Tensors& x) {
  const int64_t steps = x[0].size(0);
  const Tensor targets = (floor_divide(arange(steps) * 2, 3) % 3 + 1).expand({3, -1});
  return ctc_loss(x[0], targets, {steps, steps - 1, 1}, {steps / 2, 1, 2},
                  {.reduction = Reduction::none, .zero_infinity = true});
}

struct Case {
  const char* name;
  FunctionOfMany op;
  std::vector<Shape> small, large;
  /// Unset, it is the op itself in float64, under create_graph.
  FunctionOfMany reference = {};
};

std::vector<Case> cases() {
  const std::vector<Shape> few = {{2, 4, 17}, 4, 4};
  const std::vector<Shape> many = {{2, 6, 2777}, 6, 6};
  return {
      {"rms_norm",
       [](auto& x) { return rms_norm(x[0], x[1].shape(), x[1], 1e-6); },
       {{3, 5}, 5},
       {{33, 1031}, 1031},
       [](auto& x) { return x[0] * rsqrt(square(x[0]).mean(1, true) + 1e-6) * x[1]; }},
      {"group_norm", [](auto& x) { return group_norm(x[0], 2, x[1], x[2]); }, few, many,
       plain_group_norm},
      {"group_norm, channels last",
       [](auto& x) { return group_norm(channels_last(x[0]), 2, x[1], x[2]); }, few, many,
       plain_group_norm},
      {"normalize", [](auto& x) { return normalize(x[0]); }, {{3, 4}}, {{67, 1031}}},
      {"cosine_similarity",
       [](auto& x) { return cosine_similarity(x[0], x[1]); },
       {{3, 4}, 4},
       {{67, 1031}, 1031}},
      {"prelu", [](auto& x) { return prelu(x[0], x[1]); }, {{2, 3, 2}, 3}, {{3, 5, 4999}, 5}},
      {"rotary_embedding",
       [](auto& x) { return rotary_embedding(x[0], {.offset = 70000}); },
       {{3, 4}},
       {{9, 231, 64}}},
      {"grouped queries",
       [](auto& x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.enable_gqa = true}); },
       {{4, 2, 2}, {2, 3, 2}, {2, 3, 2}},
       {{2, 10, 1, 32}, {2, 2, 131, 32}, {2, 2, 131, 32}},
       [](auto& x) {
         return scaled_dot_product_attention(x[0], x[1].repeat_interleave(5, 1),
                                             x[2].repeat_interleave(5, 1));
       }},
      {"smooth_l1_loss",
       [](auto& x) { return smooth_l1_loss(x[0], x[1], Reduction::mean, 0.5); },
       {9, 9},
       {70001, 70001}},
      {"kl_div",
       [](auto& x) { return kl_div(x[0], x[1], Reduction::batchmean, true); },
       {{2, 3}, {2, 3}},
       {{67, 1031}, {67, 1031}}},
      {"binary_cross_entropy",
       [](auto& x) { return binary_cross_entropy(sigmoid(x[0]), sigmoid(x[1])); },
       {5, 5},
       {70001, 70001},
       [](auto& x) { return binary_cross_entropy_with_logits(x[0], sigmoid(x[1])); }},
      {"ctc_loss", ctc_of, {{5, 3, 4}}, {{40, 3, 4}}}};
}

}  // namespace

TEST_CASE("the layers' ops have first and second derivatives") {
  for (const Case& each : cases()) {
    INFO(std::string(each.name));
    const Tensors inputs = draw(each.small, float64);
    // Along one line through each input, which takes few calls.
    const FunctionOfOne f = [&](const Tensor& steps) {
      Tensors moved;
      for (const Tensor& x : inputs) moved.push_back(x + steps[std::ssize(moved)] * cos(5 * x));
      return sin(each.op(moved)).sum();
    };
    const Tensor steps = zeros(inputs.size(), {float64, test_device(), true});
    CHECK(gradcheck(f, steps, {.raise_exception = false}));
    CHECK(gradgradcheck(f, steps, {.raise_exception = false}));
  }
}

TEST_CASE("the layers' ops and their gradients are accurate at real sizes") {
  for (const Case& each : cases()) {
    for (const DType dtype : {float32, bfloat16}) {
      const Tensors inputs = draw(each.large, dtype);
      Tensors wide;
      for (const Tensor& x : inputs)
        wide.push_back(x.detach().to(Device::cpu(), float64).requires_grad_());
      const Tensors expected = outcome(each.reference ? each.reference : each.op, wide, true);
      const Tensors got = outcome(each.op, inputs, false);
      for (size_t i = 0; i < got.size(); ++i) {
        INFO(std::string(each.name), ", ", to_string(dtype), ", ", i);
        CHECK((got[i].dtype() == dtype &&
               error_of(got[i], expected[i]) < (dtype == float32 ? 1e-5 : 1e-2)));
      }
    }
  }
}

TEST_CASE("group_norm loses nothing to a large mean, and keeps the channels last") {
  const Tensor x = channels_last(draw({{2, 4, 50}}, float32)[0] + 1000);
  const Tensor y = group_norm(x, 2);
  CHECK(error_of(y, group_norm(x.to(float64) - 1000, 2)) < 1e-4);
  if (!x.is_cuda()) CHECK(y.strides() == x.strides());
}

TEST_CASE("decoding with grouped queries copies no keys") {
  const NoGrad no_grad;
  const Tensor cache = ones({2, 600, 2, 32}).narrow(1, 0, 500).transpose(1, 2);
  const Tensor query = ones({2, 6, 1, 32});
  const PeakMemory peak;
  scaled_dot_product_attention(query, cache, cache, {.enable_gqa = true}).wait_to_read();
  CHECK(peak.bytes() < cache.numel() * cache.element_size());
}

TEST_CASE("dropout2d drops whole channels, and the same ones from the gradient") {
  manual_seed(0);
  const Tensor x = ones({20, 10, 2, 3}, {float32, test_device(), true});
  const Tensor y = dropout2d(x, 0.75);
  CHECK(equal(y.amin({2, 3}), y.amax({2, 3})));
  CHECK(equal(y.detach().unique().cpu(), tensor({0.0, 4.0})));
  CHECK(std::abs(y.mean().item<double>() - 1) < 0.5);
  CHECK(equal(grad(y.sum(), {x})[0], y));
  CHECK(equal(dropout2d(x, 0.75, false), x));
  CHECK_THROWS_WITH(dropout2d(x[0]), doctest::Contains("unsqueeze"));
}

TEST_CASE("the losses handle impossible classes and targets") {
  const DeviceScope device(test_device());
  const Tensor log_p = log(tensor({0.0, 0.5, 0.5}));
  CHECK(kl_div(log_p, exp(log_p)).item<double>() == doctest::Approx(0));
  CHECK(kl_div(log_p, log_p, Reduction::sum, true).item<double>() == 0);
  const Tensor saturated = tensor({0.0, 1.0}).requires_grad_();
  const Tensor loss = binary_cross_entropy(saturated, tensor({1, 0}));
  CHECK(loss.item<double>() == 100);
  CHECK(equal(sign(grad(loss, {saturated})[0]), tensor({-1.0, 1.0})));
  const Tensor frames = zeros({2, 1, 3});
  CHECK(std::isinf(ctc_loss(frames, tensor({1, 1}), {2}, {2}).item<double>()));
  CHECK_THROWS_WITH(ctc_loss(frames, tensor({3}), {2}, {1}), doctest::Contains("holds 3"));
  CHECK_THROWS_WITH(mse_loss(log_p, log_p, Reduction::batchmean), doctest::Contains("kl_div"));
}

TEST_CASE("InstanceNorm and RotaryEmbedding pass their state and options on") {
  const DeviceScope device(test_device());
  const Tensor x = draw({{3, 4, 6}}, float32)[0];
  nn::InstanceNorm2d norm(3, {.momentum = 1, .track_running_stats = true});
  CHECK(equal(norm(x), instance_norm(x.unsqueeze(0)).squeeze(0)));
  nn::eval(norm);
  const Tensor expected = (x - x.mean({1, 2}, true)) / x.std({1, 2}, {.keepdim = true});
  CHECK(error_of(norm(x), expected) < 1e-4);

  const nn::RotaryEmbedding rotary({.base = 100, .interleaved = true});
  const Tensor frequencies = pow(100, arange(3, {float64}) / -3);
  CHECK(equal(rotary(x, 5), rotary(x, arange(5, 9))));
  CHECK(error_of(rotary(x),
                 rotary_embedding(x, {.interleaved = true, .frequencies = frequencies})) < 1e-6);
  CHECK_THROWS_WITH(rotary(x, arange(3)), doctest::Contains("[L] or [N, L]"));
}
