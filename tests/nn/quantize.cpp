// Weights of 8 bits: their values, products, derivatives, ties and files.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <functional>

#include "tests/support/device.h"
#include "tests/support/thread_count.h"

using namespace spool;
using doctest::Contains;

namespace {

Tensor draw(const Shape& shape, DType dtype = float32) {
  return randn(shape).to(test::test_device(), dtype);
}

/// The largest difference, as a share of the largest value.
double error_of(const Tensor& got, const Tensor& expected) {
  REQUIRE(got.shape() == expected.shape());
  const Tensor wide = expected.detach().to(float64);
  return ((got.detach().to(float64) - wide).abs().max() / wide.abs().max()).item<double>();
}

bool same(const Tensor& a, const Tensor& b) { return (a == b).all().item<bool>(); }

void check_refused(const std::function<void()>& action, const char* words) {
  CHECK_THROWS_WITH_AS(action(), Contains(words), Error);
}

nn::Linear quantized_layer(int64_t in, int64_t out, DType dtype = float32) {
  nn::Linear layer(in, out);
  // Columns of very different sizes show a scale that is taken from the wrong group.
  layer.weight = randn({out, in}) * (1 + arange(in) / 16);
  nn::to(layer, test::test_device(), dtype);
  nn::quantize(layer);
  return layer;
}

struct LanguageModel {
  LanguageModel() {
    head.weight = embed.weight;
    nn::to(*this, test::test_device());
  }
  Tensor operator()(const Tensor& ids) const { return head(body(embed(ids))); }
  void visit(nn::Visitor& v) {
    v("embed", embed);
    v("body", body);
    v("head", head);
    v("extra", extra);
  }

  nn::Embedding embed{50, 70};
  nn::Sequential body{nn::Linear(70, 130), nn::ReLU(), nn::Linear(130, 70)};
  nn::Linear head{70, 50, false};
  Tensor extra;
};

Tensor some_ids() { return tensor({{3, 49, 0}, {7, 7, 21}}).to(test::test_device()); }

}  // namespace

TEST_CASE("an 8-bit weight is within half a step of its own group") {
  manual_seed(1);
  Tensor weight = randn({5, 150});
  weight.narrow(1, 64, 64).mul_(1e-6);
  weight[1].zero_();
  weight[2].mul_(1e30);
  nn::Linear layer(150, 5);
  layer.weight = weight.to(test::test_device()).t().contiguous().t();
  nn::quantize(layer);
  CHECK_FALSE(layer.weight.defined());
  const Tensor errors = (layer.quantized.dequantize().to(Device::cpu()) - weight).abs();
  for (const auto& [first, count] : {std::pair{0, 64}, {64, 64}, {128, 22}}) {
    const Tensor step = weight.narrow(1, first, count).abs().amax(1, true) / 127;
    CHECK((errors.narrow(1, first, count) <= 0.5001 * step).all().item<bool>());
  }
}

TEST_CASE("a quantized layer multiplies by its dequantized weight") {
  manual_seed(2);
  const int64_t sizes[][3] = {{1, 1, 1},    {1, 576, 70}, {2, 63, 5},    {3, 203, 37},
                              {4, 128, 33}, {12, 65, 3},  {13, 900, 99}, {400, 70, 9}};
  for (const auto& [dtype, tolerance] :
       {std::pair{float32, 1e-4}, {bfloat16, 4e-3}, {float16, 6e-4}, {float64, 1e-14}}) {
    for (const auto& size : sizes) {
      const std::string name = to_string(dtype);
      INFO(name, " ", size[0], " ", size[1], " ", size[2]);
      const nn::Linear layer = quantized_layer(size[1], size[2], dtype);
      const Tensor x = draw({size[1], size[0]}, dtype).t();
      const Tensor y = layer(x);
      CHECK(y.dtype() == dtype);
      CHECK(error_of(y, linear(x.to(float64), layer.quantized.dequantize(float64),
                               layer.bias.to(float64))) < tolerance);
    }
  }
}

TEST_CASE("a quantized layer keeps small inputs beside a large one, and NaN and infinity") {
  nn::Linear layer(4, 4, false);
  layer.weight = eye(4).to(test::test_device());
  nn::quantize(layer);
  const auto apply = [&](const Tensor& x) {
    return layer(x.to(test::test_device())).to(x.device());
  };
  for (const Tensor& x :
       {tensor({1e9, 1.0, -2.0, 0.5}), tensor({1e-36, 2e-36, 0.0, 0.0}), zeros({4})}) {
    CHECK(((apply(x) - x).abs() <= 1e-6 * x.abs()).all().item<bool>());
  }
  CHECK(isnan(apply(full({4}, NAN))).all().item<bool>());
  const Tensor x = ones({4});
  x[2].fill_(INFINITY);
  CHECK(apply(x)[2].item<float>() == INFINITY);
}

TEST_CASE("a quantized layer takes any batch, and gives the same bits on any number of threads") {
  manual_seed(3);
  const nn::Linear layer = quantized_layer(800, 203);
  CHECK(layer(draw({800})).shape() == Shape{203});
  CHECK(layer(draw({2, 0, 800})).shape() == Shape{2, 0, 203});
  for (const int64_t rows : {1, 6, 20}) {
    const Tensor x = draw({rows, 1, 800});
    const auto on_threads = [&](int count) {
      const test::ThreadCount threads(count);
      Tensor y = layer(x);
      y.wait_to_read();
      return y;
    };
    CHECK(same(on_threads(1), on_threads(3)));
  }
  const nn::Linear no_inputs = quantized_layer(0, 3);
  CHECK(same(no_inputs(draw({2, 0})), no_inputs.bias));
  CHECK(quantized_layer(3, 0)(draw({2, 3})).shape() == Shape{2, 0});

  check_refused([&] { layer(draw({799})); }, "does not fit a weight of shape");
  check_refused([&] { layer(draw({800}, float16)); }, "the bias is float32");
  const Autocast scope(bfloat16);
  CHECK(layer(draw({800})).dtype() == bfloat16);
}

TEST_CASE("gradients pass through a quantized layer to its input and bias") {
  manual_seed(4);
  // The first has more elements than are dequantized at a time.
  const bool is_quick = test::test_device() == Device::cpu() && !test::runs_slowly;
  const int64_t out = is_quick ? 4100 : 41;
  const nn::Linear layer = quantized_layer(520, out);
  const Tensor x = draw({2, 3, 520}).requires_grad_();
  const Tensor seed = draw({2, 3, out});
  (layer(x) * seed).sum().backward();
  CHECK(error_of(x.grad(), matmul(seed, layer.quantized.dequantize())) < 1e-5);
  CHECK(error_of(layer.bias.grad(), seed.sum({0, 1})) < 1e-6);
  CHECK(nn::parameters(layer).size() == 1);

  const nn::Linear small = quantized_layer(5, 3, float64);
  const auto curved = [&](const Tensor& input) { return sin(small(input)); };
  CHECK(gradgradcheck(curved, draw({2, 5}, float64).requires_grad_()));
}

TEST_CASE("tied weights are quantized together or not at all") {
  manual_seed(5);
  LanguageModel model;
  const Tensor before = model(some_ids());
  const LanguageModel copy = model;
  nn::quantize(model);
  const Tensor after = model(some_ids());
  CHECK(error_of(after, before) < 0.02);
  CHECK(same(copy(some_ids()), before));
  CHECK_FALSE(model.embed.weight.defined());
  CHECK_FALSE(nn::named_buffers(model).contains("head.weight_int8"));
  nn::quantize(model);
  CHECK(same(nn::clone(model)(some_ids()), after));

  const Tensor scales = model.head.quantized.scales.clone();
  nn::to(model, bfloat16);
  CHECK(model(some_ids()).dtype() == bfloat16);
  CHECK(same(model.head.quantized.scales, scales));

  for (const char* key : {"embed", "he*"}) {
    LanguageModel partly;
    nn::quantize(partly, {.exclude = {key, "*.2"}});
    CHECK((partly.head.weight.defined() && partly.embed.weight.defined()));
    CHECK(partly.body.at<nn::Linear>(2).weight.defined());
    CHECK_FALSE(partly.body.at<nn::Linear>(0).weight.defined());
  }
  LanguageModel held;
  held.extra = held.head.weight;
  nn::quantize(held);
  CHECK(held.head.weight.defined());
}

TEST_CASE("quantize frees the float weights, and reaches the layers inside others") {
  manual_seed(6);
  nn::Linear layer(512, 256, false);
  wait_all();
  const int64_t before = memory_stats().allocated_bytes;
  nn::quantize(layer);
  wait_all();
  CHECK(before - memory_stats().allocated_bytes > 512 * 256 * 2);

  nn::MultiheadAttention attention(16, 2);
  const Tensor x = randn({3, 16});
  const Tensor expected = attention(x, x, x).output;
  nn::quantize(attention);
  CHECK_FALSE(attention.out_proj.weight.defined());
  CHECK(error_of(attention(x, x, x).output, expected) < 0.02);
}

TEST_CASE("quantize refuses what it cannot do, and changes nothing") {
  for (const double value : {NAN, INFINITY, -INFINITY}) {
    LanguageModel model;
    model.body.at<nn::Linear>(2).weight.detach()[{69, 129}].fill_(value);
    check_refused([&] { nn::quantize(model); }, "\"body.2.weight\" has a value that is NaN");
    check_refused([&] { nn::quantize(model, {.exclude = {"bod"}}); }, "exclude has \"bod\"");
    CHECK(nn::buffers(model).empty());
  }
}

TEST_CASE("a quantized model saves and loads") {
  manual_seed(7);
  LanguageModel model;
  const TensorMap floats = nn::state_dict(model);
  nn::to(model, bfloat16);
  nn::quantize(model);
  const TensorMap file = deserialize(serialize(nn::state_dict(model)));

  LanguageModel fresh;
  check_refused([&] { nn::load_state_dict(fresh, file, {.strict = false}); }, "call quantize");
  nn::quantize(fresh);
  check_refused([&] { nn::load_state_dict(fresh, floats, {.strict = false}); }, "load first");
  nn::to(fresh, bfloat16);
  nn::load_state_dict(fresh, file);
  CHECK(same(fresh(some_ids()), model(some_ids())));

  LanguageModel unset = [] {
    const nn::NoInit scope;
    return LanguageModel();
  }();
  nn::quantize(unset);
  check_refused([&] { unset(some_ids()); }, "NoInit");
  nn::load_state_dict(unset, file, {.assign = true});
  CHECK(same(unset(some_ids()), model(some_ids())));

  unset.head.quantized.scales = draw({50, 1});
  check_refused([&] { unset(some_ids()); }, "a floating scale for each 64");
}
