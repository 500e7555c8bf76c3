#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/op_table.h"
#include "tests/support/references.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;
using doctest::Contains;

namespace {

constexpr double eps = 0.01;

double average(const Line& line) {
  return static_cast<double>(std::accumulate(line.begin(), line.end(), 0.0L) / line.size());
}

double variance(const Line& line) {
  const double mean = average(line);
  Line squares;
  for (const double value : line) squares.push_back((value - mean) * (value - mean));
  return average(squares);
}

/// Of x, mean, variance, weight and bias.
double normalized(const double* v) { return (v[0] - v[1]) / std::sqrt(v[2] + eps) * v[3] + v[4]; }

Array along_channels(Array vector, const Array& x) {
  while (vector.ndim() < x.ndim() - 1) vector.shape.push_back(1);
  return vector;
}

/// Input `i`, or `otherwise` for an op that was not given it.
Array input_or(const Arrays& x, size_t i, double otherwise) {
  return i < x.size() ? x[i] : filled({}, otherwise);
}

Tensor input_or_none(const Tensors& x, size_t i) { return i < x.size() ? x[i] : Tensor(); }

/// Adds the shapes of a weight and a bias, of a weight alone, or of neither.
Sample with_affine(Sample sample, const Shape& shape, Sampler& sampler) {
  sample.insert(sample.end(), sampler.one_of({0, 1, 2, 2, 2}), shape);
  return sample;
}

Dims all_but_channels(const Array& x) {
  Dims axes = {0};
  for (int64_t axis = 2; axis < x.ndim(); ++axis) axes.push_back(axis);
  return axes;
}

Row layer_norm_row(Sampler& sampler) {
  const Shape shape = sampler.shape();
  Shape features;
  Dims axes;
  for (int64_t back = shape.size() > 1 && sampler.chance(0.25) ? 2 : 1; back > 0; --back) {
    features.push_back(shape[shape.size() - back]);
    axes.push_back(-back);
  }
  return {.op =
              [=](const Tensors& x) {
                return layer_norm(x[0], features, input_or_none(x, 1), input_or_none(x, 2), eps);
              },
          .reference =
              [=](const Arrays& x) {
                return map_elements(
                    {x[0], reduce_over(x[0], axes, true, average),
                     reduce_over(x[0], axes, true, variance), input_or(x, 1, 1), input_or(x, 2, 0)},
                    normalized);
              },
          .samples = {with_affine({shape}, features, sampler)},
          .dtypes = floating_dtypes,
          .options = format_message("normalized_shape {}", features)};
}

Row batch_norm_row(Sampler& sampler) {
  Shape shape = sampler.shape(sampler.one_of({2, 3, 4, 4, 4, 5}));
  if (count_of(shape) == shape[1]) shape[0] = 2;
  const bool training = sampler.chance(0.7);
  return {.op =
              [=](const Tensors& x) {
                return batch_norm(x[0], x[1].clone(), x[2].clone(), input_or_none(x, 3),
                                  input_or_none(x, 4), {training, 0.1, eps});
              },
          .reference =
              [=](const Arrays& x) {
                Arrays operands = {x[0], x[1], x[2], input_or(x, 3, 1), input_or(x, 4, 0)};
                for (size_t i = 1; i < 5; ++i) operands[i] = along_channels(operands[i], x[0]);
                if (training) {
                  operands[1] = reduce_over(x[0], all_but_channels(x[0]), true, average);
                  operands[2] = reduce_over(x[0], all_but_channels(x[0]), true, variance);
                }
                return map_elements(operands, normalized);
              },
          .samples = {with_affine({shape, shape[1], shape[1]}, shape[1], sampler)},
          .dtypes = floating_dtypes,
          .inputs = {{}, {.differentiable = false}, {.low = 0.5, .differentiable = false}},
          .options = format_message("training {}", training)};
}

Row attention_row(Sampler& sampler) {
  const int64_t features = sampler.chance(0.6) ? 8 * sampler.size(1, 16) : sampler.size(1, 130);
  const int64_t values = sampler.chance(0.7) ? features : sampler.size(1, 130);
  const int64_t scores = std::max<int64_t>(sampler.elements() / 2, 4);
  const int64_t longest = std::min<int64_t>(scores / 16 + 2, 700);
  const int64_t queries = sampler.size(sampler.chance(0.8) ? 4 : 1, longest);
  const int64_t keys = sampler.chance(0.4) ? queries : sampler.size(1, longest);
  const int64_t largest =
      std::max({queries, keys}) * std::max({features, values, std::min(queries, keys)});
  const Shape batch = sampler.shape(sampler.one_of({0, 1, 2, 2, 2, 3}), scores / largest + 1);
  const Shape key_batch = sampler.chance(0.2) ? sampler.broadcast_from(batch) : batch;
  const auto matrices = [](Shape shape, int64_t rows, int64_t columns) {
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  Sample sample = {matrices(batch, queries, features), matrices(key_batch, keys, features),
                   matrices(key_batch, keys, values)};
  if (sampler.chance(0.5)) sample.push_back(sampler.broadcast_from(matrices(batch, queries, keys)));
  const Input mask = sampler.one_of({Input{0, 1, bool_}, Input{}, Input{.differentiable = false}});
  const bool causal = sampler.chance(0.4);
  const std::optional<double> scale = sampler.chance(0.2) ? std::optional(0.125) : std::nullopt;
  return {
      .op =
          [=](const Tensors& x) {
            return scaled_dot_product_attention(x[0], x[1], x[2],
                                                {input_or_none(x, 3), 0, causal, scale});
          },
      .reference = [=](const Arrays& x) { return attention_reference(x, causal, scale); },
      .samples = {sample},
      .dtypes = floating_dtypes,
      .inputs = {{-2, 2}, {-2, 2}, {}, mask},
      .options = format_message("is_causal {}, scale {}, a bool mask {}", causal,
                                scale.value_or(1 / std::sqrt(features)), mask.dtype.has_value())};
}

}  // namespace

OP_ROWS("layer_norm") {
  check_row({.op = [](const Tensors& x) { return layer_norm(x[0], x[1].shape(), x[1], x[2], eps); },
             .reference =
                 [](const Arrays& x) {
                   const Dims axes = x[1].ndim() == 1 ? Dims{-1} : Dims{-2, -1};
                   return map_elements({x[0], reduce_over(x[0], axes, true, average),
                                        reduce_over(x[0], axes, true, variance), x[1], x[2]},
                                       normalized);
                 },
             .samples = {{{5}, {5}, {5}},
                         {{2, 2, 3}, {2, 3}, {2, 3}},
                         {{3, 1}, {1}, {1}},
                         {{0, 3}, {3}, {3}},
                         {{9, 37}, {37}, {37}}},
             .large = {{{31, 1100}, {1100}, {1100}}},
             .dtypes = floating_dtypes,
             .magnitude = 4});
}

OP_ROWS("batch_norm") {
  check_row({.op =
                 [](const Tensors& x) {
                   return batch_norm(x[0], {}, {}, x[1], x[2], {true, 0, eps});
                 },
             .reference =
                 [](const Arrays& x) {
                   const Dims axes = all_but_channels(x[0]);
                   return map_elements({x[0], reduce_over(x[0], axes, true, average),
                                        reduce_over(x[0], axes, true, variance),
                                        along_channels(x[1], x[0]), along_channels(x[2], x[0])},
                                       normalized);
                 },
             .samples = {{{5, 3}, {3}, {3}},
                         {{2, 3, 2, 2}, {3}, {3}},
                         {{2, 3, 19}, {3}, {3}},
                         {{4, 1}, {1}, {1}},
                         {{0, 3}, {3}, {3}},
                         {{6, 259}, {259}, {259}}},
             .large = {{{5, 6, 37, 41}, {6}, {6}}, {{2, 3, 4133}, {3}, {3}}},
             .dtypes = floating_dtypes,
             .magnitude = 4});
  const Input variances = {.low = 0.5, .differentiable = false};
  check_row(
      {.op =
           [](const Tensors& x) { return batch_norm(x[0], x[1], x[2], x[3], x[4], {.eps = eps}); },
       .reference =
           [](Arrays x) {
             for (size_t i = 1; i < x.size(); ++i) x[i] = along_channels(x[i], x[0]);
             return map_elements(x, normalized);
           },
       .samples = {{{1, 3}, {3}, {3}, {3}, {3}},
                   {{2, 2, 3}, {2}, {2}, {2}, {2}},
                   {{2, 2, 17}, {2}, {2}, {2}, {2}}},
       .dtypes = floating_dtypes,
       .inputs = {{}, {.differentiable = false}, variances},
       .magnitude = 4});
}

OP_ROWS("the norms with random options") {
  check_drawn_rows(layer_norm_row, 3);
  check_drawn_rows(batch_norm_row, 3);
}

OP_ROWS("batch_norm's running statistics") {
  check_drawn_rows([](Sampler& sampler) -> Row {
    Shape shape = sampler.shape(sampler.integer(2, 4));
    if (count_of(shape) == shape[1]) shape[0] = 2;
    const auto count = static_cast<double>(count_of(shape)) / static_cast<double>(shape[1]);
    return {.op =
                [](const Tensors& x) {
                  const Tensor running = x[1].clone();
                  batch_norm(x[0], running[0], running[1], {}, {}, {true, 0.25});
                  return running;
                },
            .reference =
                [=](const Arrays& x) {
                  const Array means = reduce_over(x[0], all_but_channels(x[0]), false, average);
                  const Array spreads = reduce_over(x[0], all_but_channels(x[0]), false, variance);
                  return generate(x[1].shape, [&](const Shape& i) {
                    const double batch =
                        i[0] == 0 ? means.at(i) : spreads.at(i) * count / (count - 1);
                    return 0.75 * x[1].at(i) + 0.25 * batch;
                  });
                },
            .samples = {{shape, {2, shape[1]}}},
            .dtypes = floating_dtypes,
            .derivatives = 0};
  });
}

TEST_CASE("the norms are accurate far from zero, and keep NaN to its own row or channel") {
  Tensor x = (arange(20000, {.device = test_device()}).view({-1, 2}) % 4).to(float32) + 1e6;
  x[{7, 1}] = NAN;
  const Tensor by_channel = batch_norm(x, {}, {}, {}, {}, {.training = true});
  const Tensor by_plane =
      batch_norm(x.t().contiguous()[newaxis], {}, {}, {}, {}, {.training = true});
  for (const Tensor& y : {by_channel.t(), by_plane[0], layer_norm(x.t(), 10000)}) {
    CHECK(allclose(y[0].abs(), ones_like(y[0]), {.atol = 1e-4}));
    CHECK(y[1].isnan().all().item<bool>());
  }
}

TEST_CASE("batch_norm updates running statistics of any layout and dtype") {
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor running = zeros({2, 2}, {dtype, test_device()});
    const Tensor x = tensor({{0, 4}, {4, 12}}, {dtype, test_device()});
    batch_norm(x, running.select(1, 0), running.select(1, 1), {}, {}, {true, 0.5});
    CHECK(running.to_vector<float>() == std::vector<float>{1, 4, 4, 16});
  }
}

TEST_CASE("batch_norm of halves is that of float32, rounded once") {
  for (const DType dtype : {float16, bfloat16}) {
    for (const Shape& shape : {Shape{2, 3}, Shape{300, 7}, Shape{9, 259}, Shape{2, 3, 17}}) {
      const Tensor x = (randn(shape) * 1e4).to(dtype);
      x.view({-1})[0].fill_(NAN);
      x.view({-1})[1].fill_(-INFINITY);
      const Tensor mean = randn({shape[1]});
      const Tensor variance = rand({shape[1]}) / 10;
      const Tensor y = batch_norm(x, mean, variance);
      const Tensor expected = batch_norm(x.to(float32), mean, variance).to(dtype);
      CHECK(((y == expected) | (y.isnan() & expected.isnan())).all().item<bool>());
    }
  }
}

OP_ROWS("scaled_dot_product_attention") {
  for (const bool causal : {false, true}) {
    check_row({.op =
                   [=](const Tensors& x) {
                     return scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = causal});
                   },
               .reference = [=](const Arrays& x) { return attention_reference(x, causal); },
               .samples = {{{4, 2}, {5, 2}, {5, 3}},
                           {{2, 1, 2}, {1, 3, 2}, {2, 3, 1}},
                           {{2, 2}, {0, 2}, {0, 3}},
                           {{2, 1, 2, 5, 16}, {2, 1, 1, 3, 16}, {2, 1, 2, 3, 16}},
                           {{2, 70, 3}, {2, 67, 3}, {2, 67, 2}}},
               .dtypes = floating_dtypes,
               .ulps = 32,
               .resizable = false});
  }
  for (const Input& mask : {Input{0, 1, bool_}, Input{}, Input{.differentiable = false}}) {
    check_row({.op =
                   [](const Tensors& x) {
                     return scaled_dot_product_attention(x[0], x[1], x[2], {x[3]});
                   },
               .reference = [](const Arrays& x) { return attention_reference(x, false); },
               .samples = {{{2, 6, 2}, {2, 2, 2}, {2, 2, 3}, {6, 2}},
                           {{5, 2}, {3, 2}, {3, 2}, {5, 1}},
                           {{2, 35, 2}, {2, 66, 2}, {2, 66, 1}, {2, 1, 66}}},
               .dtypes = floating_dtypes,
               .inputs = {{}, {}, {}, mask},
               .ulps = 32,
               .resizable = false});
  }
}

OP_ROWS("attention with random options") { check_drawn_rows(attention_row, 6); }

TEST_CASE("fused attention agrees with float64 on wide heads and under a huge mask") {
  manual_seed(0);
  const Tensor packed =
      randn({2, 150, 3, 3, 112}, {.device = test_device(), .requires_grad = true});
  Tensor mask = zeros({150, 150}, {.device = test_device()});
  mask[3] = -1e30;
  const auto run = [&](DType dtype) {
    const Tensors qkv = packed.to(dtype).permute({2, 0, 3, 1, 4}).unbind();
    const Tensor y = scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {mask, 0, true});
    return cat({y.flatten().to(float32), grad(y.sin().sum(), {packed})[0].flatten()});
  };
  CHECK(allclose(run(float32), run(float64), {.atol = 1e-4}));
}

TEST_CASE("fused attention agrees with float64 over many keys, for few queries and for many") {
  manual_seed(0);
  for (const DType dtype : {float32, bfloat16}) {
    for (const int64_t queries : {1, 3, 301}) {
      const auto heads = [&](int64_t rows, int64_t width) {
        return (randn({2, rows, 19, width}, {.device = test_device()}) * 2)
            .to(dtype)
            .transpose(1, 2);
      };
      const Tensor q = heads(queries, 16), k = heads(301, 16),
                   v = heads(301, queries == 3 ? 5 : 80);
      // The first query sees no key, or only the last.
      Tensor mask = rand({2, 1, queries, 301}, {.device = test_device()}) < 0.8;
      mask[{Slice(), 0, 0}] = false;
      mask[{1, 0, 0, 300}] = true;
      for (const AttentionOptions& options : {AttentionOptions{}, {.is_causal = true}, {mask}}) {
        INFO(dtype, ", ", queries, " queries");
        const Tensor expected =
            scaled_dot_product_attention(q.to(float64), k.to(float64), v.to(float64), options);
        // A GPU rounds each weight to a half, by up to 2^-8 of itself.
        const bool rounds = dtype == bfloat16 && q.is_cuda();
        const double atol = rounds ? 0x1p-8 * v.abs().max().item<double>() : 1e-4;
        CHECK(allclose(scaled_dot_product_attention(q, k, v, options).to(float64), expected,
                       {.rtol = dtype == float32 ? 1e-5 : 1e-2, .atol = atol}));
      }
    }
  }
}

TEST_CASE("attention drops weights, and passes NaN") {
  manual_seed(0);
  Tensor x = zeros({64, 64}, {.device = test_device()});
  const Tensor identity = eye(64, {.device = x.device()});
  const Tensor weights = scaled_dot_product_attention(x, x, identity, {.dropout_p = 0.5}) * 32;
  CHECK(((weights == 0) | (weights == 1)).all().item<bool>());
  CHECK(weights.mean().item<double>() == doctest::Approx(0.5).epsilon(0.03));

  x[{5, 0}] = NAN;
  const Tensor y = scaled_dot_product_attention(identity, x, identity, {.is_causal = true});
  CHECK(y[Slice(5)].isnan().all().item<bool>());
}

TEST_CASE("the norms and attention name what is wrong") {
  const Tensor x = zeros({1, 3});
  CHECK_THROWS_WITH(layer_norm(x, 2), Contains("normalized_shape [2]"));
  CHECK_THROWS_WITH(layer_norm(x, 3, x), Contains("the weight must be [3]"));
  CHECK_THROWS_WITH(batch_norm(x, {}, {}), Contains("give both"));
  CHECK_THROWS_WITH(batch_norm(x, {}, {}, {}, {}, {true}), Contains("more than one value"));
  CHECK_THROWS_WITH(scaled_dot_product_attention(x, x.t(), x), Contains("[1, 3], [3, 1] and"));
  CHECK_THROWS_WITH(scaled_dot_product_attention(x, x, x, {x}), Contains("does not broadcast"));
}

TEST_CASE("one query's attention to a long cache does not drift") {
  constexpr int64_t keys = 131'075;
  // One key has the peak, and all the others the same weight, which is no power of 2.
  const Tensor key = zeros({keys, 1});
  key[0].fill_(1);
  const Tensor out = scaled_dot_product_attention(ones({1, 1}), key, full({keys, 3}, 0.1));
  CHECK((out / 0.1 - 1).abs().amax().item<double>() < 5e-6);
}
