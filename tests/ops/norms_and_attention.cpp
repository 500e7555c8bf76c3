#include <doctest/doctest.h>
#include <spool/spool.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;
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

/// A fourth input is a mask: bool, or added to the scores.
Array attention_reference(const Arrays& in, bool causal) {
  const Array& q = in[0];
  Shape shape = q.shape;
  shape.back() = in[1].size(-2);
  const int64_t rows = q.ndim() - 2;
  const Array scores = generate(shape, [&](const Shape& i) -> double {
    const bool masks = in.size() > 3 && in[3].dtype == bool_;
    if ((causal && i.back() > i[rows]) || (masks && in[3].at(i) == 0)) return -INFINITY;
    Shape query = i;
    Shape key = i;
    key[rows] = i.back();
    double sum = 0;
    for (int64_t e = 0; e < q.size(-1); ++e) {
      query.back() = key.back() = e;
      sum += q.at(query) * in[1].at(key);
    }
    return sum / std::sqrt(q.size(-1)) + (in.size() > 3 && !masks ? in[3].at(i) : 0);
  });
  const Array weights = map_lines(scores, rows + 1, [](Line line) {
    for (double& score : line) score = std::exp(score);
    const double sum = std::accumulate(line.begin(), line.end(), 0.0);
    for (double& weight : line) weight = sum == 0 ? 0 : weight / sum;
    return line;
  });
  shape.back() = in[2].size(-1);
  return generate(shape, [&](const Shape& i) {
    Shape weight = i;
    Shape value = i;
    double sum = 0;
    for (int64_t key = 0; key < in[1].size(-2); ++key) {
      weight.back() = value[rows] = key;
      sum += weights.at(weight) * in[2].at(value);
    }
    return sum;
  });
}

}  // namespace

TEST_CASE("layer_norm") {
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

TEST_CASE("batch_norm") {
  check_row({.op =
                 [](const Tensors& x) {
                   return batch_norm(x[0], {}, {}, x[1], x[2], {true, 0, eps});
                 },
             .reference =
                 [](const Arrays& x) {
                   const Dims axes = x[0].ndim() == 2 ? Dims{0} : Dims{0, 2, 3};
                   return map_elements({x[0], reduce_over(x[0], axes, true, average),
                                        reduce_over(x[0], axes, true, variance),
                                        along_channels(x[1], x[0]), along_channels(x[2], x[0])},
                                       normalized);
                 },
             .samples = {{{5, 3}, {3}, {3}},
                         {{2, 3, 2, 2}, {3}, {3}},
                         {{4, 1}, {1}, {1}},
                         {{0, 3}, {3}, {3}},
                         {{6, 259}, {259}, {259}}},
             .large = {{{5, 6, 37, 41}, {6}, {6}}},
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
       .samples = {{{1, 3}, {3}, {3}, {3}, {3}}, {{2, 2, 3}, {2}, {2}, {2}, {2}}},
       .dtypes = floating_dtypes,
       .inputs = {{}, {.differentiable = false}, variances},
       .magnitude = 4});
}

TEST_CASE("the norms are accurate far from zero, and keep NaN to its own row or channel") {
  Tensor x = (arange(20000, {.device = test_device()}).view({-1, 2}) % 4).to(float32) + 1e6;
  x[{7, 1}] = NAN;
  const Tensor by_channel = batch_norm(x, {}, {}, {}, {}, {.training = true});
  for (const Tensor& y : {by_channel.t(), layer_norm(x.t(), 10000)}) {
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

TEST_CASE("scaled_dot_product_attention") {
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
               .ulps = 32});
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
               .ulps = 32});
  }
}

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
