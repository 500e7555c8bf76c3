// The emulated GPU is small, so a few hundred tokens are several blocks there.

#include <spool/spool.h>

#include <cmath>

#include "tests/backends/cuda/compare.h"
#include "tests/backends/cuda/measure.h"

using namespace spool;
using namespace spool::test;

namespace {

/// The operands are a query, a key, a value and perhaps a mask.
Tensor attend(const Tensors& x, AttentionOptions options) {
  if (x.size() > 3) options.attn_mask = x[3];
  manual_seed(5);
  return scaled_dot_product_attention(x[0], x[1], x[2], options);
}

Tensors leaves_on(Device device, const Tensors& inputs, std::optional<DType> dtype = {}) {
  Tensors leaves;
  for (const Tensor& x : inputs) {
    const bool is_floating = x.is_floating_point();
    const Tensor moved = x.to(device, is_floating ? dtype.value_or(x.dtype()) : x.dtype());
    leaves.push_back(moved.detach().requires_grad_(is_floating));
  }
  return leaves;
}

/// Compares the result and each gradient with the CPU's in float64.
void check_attention(const Tensors& inputs, const AttentionOptions& options, double seed_size = 1) {
  const DType dtype = inputs[0].dtype();
  const double relative = (inputs[0].element_size() == 2 ? 1.5 : 64) * epsilon_of(dtype);
  const Tensors here = leaves_on(Device::cpu(), inputs, float64);
  const Tensors there = leaves_on(gpu, inputs);
  const Tensor expected = attend(here, options);
  const Tensor got = attend(there, options);
  CHECK(got.dtype() == dtype);
  CHECK(got.is_contiguous());
  check_same(got.to(float64), expected, relative);

  const Tensor seed = (sample(got.shape()) * seed_size).to(dtype);
  expected.backward(seed.to(float64));
  got.backward(seed.to(gpu));
  for (size_t i = 0; i < inputs.size(); ++i) {
    INFO("the gradient of input ", i);
    if (here[i].requires_grad()) check_same(there[i].grad().to(float64), here[i].grad(), relative);
  }
}

Tensors samples(std::initializer_list<Shape> shapes, DType dtype) {
  Tensors all;
  for (const Shape& shape : shapes) all.push_back(sample(shape, dtype));
  return all;
}

/// [batch, heads, length, width] on the GPU, with the heads side by side as a projection has them.
Tensor interleaved(int64_t batch, int64_t heads, int64_t length, int64_t width, DType dtype) {
  return sample({batch, length, heads, width}, dtype).to(gpu).transpose(1, 2);
}

}  // namespace

TEST_CASE("attention: every option, with operands that broadcast, agrees with float64") {
  const std::initializer_list<Shape> cases[] = {
      {{5, 3}, {7, 3}, {7, 2}, {7}},
      {{2, 3, 9, 4}, {2, 3, 6, 4}, {2, 3, 6, 5}, {2, 1, 9, 6}},
      {{2, 3, 5, 4}, {3, 7, 4}, {1, 1, 7, 2}, {3, 5, 1}},
      {{2, 1, 3, 4}, {1, 3, 5, 4}, {2, 2, 1, 5, 3}, {}},
      {{2, 6, 1, 4}, {2, 2, 41, 4}, {2, 2, 41, 4}, {2, 6, 1, 41}},
      {{2, 6, 5, 4}, {2, 7, 4}, {2, 3, 7, 4}, {5, 7}}};
  int number = 0;
  for (const auto& shapes : cases) {
    const bool has_groups = number++ >= 4;
    for (const DType dtype : {float16, bfloat16, float32, float64}) {
      for (int variant = 0; variant < 4; ++variant) {
        INFO("case ", number, ", ", dtype, ", variant ", variant);
        Tensors inputs = samples(shapes, dtype);
        // With one term for a whole row, a mask's gradient is only rounding error.
        const bool is_flat = inputs[3].ndim() == 0 || inputs[3].size(-1) == 1;
        if (variant == 1 || is_flat) inputs[3] = inputs[3] > -0.5;
        if (variant == 0) inputs.pop_back();
        check_attention(inputs, {.dropout_p = variant >= 2 ? 0.25 : 0,
                                 .is_causal = variant % 3 == 0,
                                 .enable_gqa = has_groups});
      }
    }
  }
}

TEST_CASE("attention: blocks of rows and of heads join up") {
  // Causal steps, with grouped queries, keys that no query sees, dropout and a mask's gradient.
  check_attention(samples({{2, 390, 2}, {1, 395, 2}, {1, 395, 2}, {395}}, bfloat16),
                  {.dropout_p = 0.1, .is_causal = true, .enable_gqa = true});
  // A block has two of three batch items, and then two of an item's three heads.
  for (const Shape& sizes : {Shape{3, 2, 1500}, Shape{2, 3, 2200}}) {
    const Shape keys = {sizes[0], sizes[1], sizes[2], 1};
    Tensors inputs = samples({{sizes[0], sizes[1], 40, 1}, keys, keys}, float32);
    inputs.push_back(sample(keys).mT() > -1);
    check_attention(inputs, {});
  }
}

TEST_CASE("attention: float16 holds neither the scores nor their gradients, and need not") {
  Tensors inputs = samples({{6, 8}, {9, 8}, {9, 8}}, float16);
  const Tensor offset = full({1}, 300, {float16});
  // Scores near 90,000 that differ by about 1. A shift of the keys would not change them.
  const Tensor query = cat({inputs[0], offset.expand({6, 1})}, 1).to(gpu);
  const Tensor key = cat({inputs[1], offset.expand({9, 1})}, 1).to(gpu);
  check_same(attend({query, key, inputs[2].to(gpu)}, {.scale = 0.25}),
             attend(inputs, {.scale = 0.25}), 5e-3);

  // Gradients of the scores that are too large for it, and too small.
  check_attention({inputs[0] / 64, inputs[1] / 64, inputs[2] * 1000}, {}, 1000);
  check_attention({inputs[0] / 1000, inputs[1] / 1000, inputs[2] / 1000}, {.scale = 3e5}, 1e-3);

  // Each weight is below float16's normal range.
  constexpr int64_t keys = 100'000;
  const Tensor level = ones({keys, 1}, {float16, gpu});
  CHECK(attend({level[Slice(0, 1)], level, level}, {}).item<double>() == 1);
}

TEST_CASE("attention: keys of any layout give the same, and a cache is read in place") {
  const NoGrad no_grad;
  for (const auto& [batch, heads] : {std::pair{2, 3}, {3, 2}, {5, 6}}) {
    const Tensor query = interleaved(batch, heads, 2, 4, float32);
    const Tensor key = interleaved(batch, heads, 9, 4, float32);
    for (const Tensor& value :
         {key, key.mT().contiguous().mT(), key[Slice(none, none, -1)],
          key.narrow(0, 0, 1).expand(key.shape()), key.narrow(2, 0, 1).expand(key.shape())}) {
      check_same(attend({query, key, value}, {}),
                 attend(leaves_on(Device::cpu(), {query, key, value}), {}), 1e-5);
    }
  }

  const Tensor cache = interleaved(2, 2, 600, 32, bfloat16).narrow(2, 0, 500);
  const Tensor query = interleaved(2, 6, 1, 32, bfloat16);
  const auto decode = [&] { attend({query, cache, cache}, {.enable_gqa = true}); };
  CHECK(peak_bytes_of(decode) < cache.numel() * cache.element_size() / 2);
  CHECK(work_of(decode).launches == (is_emulated() ? 1 : 0));
}

TEST_CASE("attention: second derivatives see the mask and the same dropped weights") {
  const Tensors inputs = samples({{2, 3, 2}, {1, 4, 2}, {1, 4, 2}, {3, 4}}, float64);
  const AttentionOptions options = {.dropout_p = 0.3, .is_causal = true, .enable_gqa = true};
  check_against_cpu(
      [&](const Tensors& x) {
        Tensors parts;
        for (const Tensor& first :
             grad(attend(x, options).sin().sum(), x, {.create_graph = true})) {
          parts.push_back(first.flatten());
        }
        return cat(parts);
      },
      inputs, 1e-12, true);
}

TEST_CASE("attention: memory grows with the length, and causal blocks skip work") {
  // A card's blocks are larger.
  const int64_t length = is_emulated() ? 512 : 8192;
  for (const DType dtype : {bfloat16, float64}) {
    const auto peak_at = [&](int64_t tokens) {
      const Tensor x = sample({tokens, 1}, dtype).to(gpu).requires_grad_();
      return peak_bytes_of([&] {
        const int64_t before = memory_stats(gpu).allocated_bytes;
        const Tensor y = attend({x, x, x}, {.is_causal = true});
        CHECK(memory_stats(gpu).allocated_bytes - before == y.numel() * y.element_size());
        y.sum().backward();
      });
    };
    const int64_t shorter = peak_at(length);
    CHECK(peak_at(2 * length) < 2 * shorter);
  }
  if (!is_emulated()) return;

  const Tensor x = sample({1024, 1}).to(gpu);
  const Work whole = work_of([&] { attend({x, x, x}, {}); });
  const Work causal = work_of([&] { attend({x, x, x}, {.is_causal = true}); });
  CHECK(whole.launches == 4);
  CHECK(causal.launches == 4);
  CHECK(causal.wide_bytes < 0.6 * whole.wide_bytes);
}

TEST_CASE("attention: a Transformer layer keeps no scores") {
  nn::TransformerEncoderLayer layer(2, 2, {.dim_feedforward = 2});
  nn::to(layer, gpu);
  constexpr int64_t length = 200;
  const Tensor x = sample({length, 1, 2}).to(gpu);
  const int64_t before = memory_stats(gpu).allocated_bytes;
  const Tensor y = layer(x);
  REQUIRE(y.requires_grad());
  CHECK(memory_stats(gpu).allocated_bytes - before < length * length);
}
