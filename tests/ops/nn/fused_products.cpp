// Products with kept weights and with epilogues, which must give the bits of the separate ops.

#include <doctest/doctest.h>
#include <spool/ops/linalg/fused_product.h>
#include <spool/ops/nn/fused_convolution.h>
#include <spool/ops/weight_cache.h>
#include <spool/spool.h>

#include <cmath>
#include <cstring>
#include <vector>

#include "tests/support/thread_count.h"

using namespace spool;
using detail::weight_cache_bytes;
using test::ThreadCount;

namespace {

/// Tells -0 from 0, and takes any NaN for another.
bool is_identical(const Tensor& a, const Tensor& b) {
  const auto values = [](const Tensor& x) { return where(x.isnan(), 7, x).to_vector<float>(); };
  return a.shape() == b.shape() && a.strides() == b.strides() && equal(a.isnan(), b.isnan()) &&
         std::memcmp(values(a).data(), values(b).data(), a.numel() * sizeof(float)) == 0;
}

Tensor with_specials(const Shape& shape) {
  const Tensor x = randn(shape);
  x.view({-1})[1].fill_(NAN);
  x.view({-1})[x.numel() / 2].fill_(-INFINITY);
  return x;
}

/// The general product, which keeps no weight.
Tensor plain_linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return addmm(bias, x.flatten(0, -2), weight.t()).unflatten(0, {x.size(0), x.size(1)});
}

/// The m, n and k of products with ragged tiles, and with several blocks along n and along k.
const std::vector<Shape> sides = {{13, 131, 130}, {50, 17, 1100}, {101, 900, 37}, {14, 333, 530}};

}  // namespace

TEST_CASE("linear keeps its packed weight, with the same bits, and follows every write") {
  manual_seed(0);
  for (const Shape& size : sides) {
    CAPTURE(size);
    const int64_t before = weight_cache_bytes();
    const Tensor x = with_specials({2, size[0], size[2]});
    const Tensor weight = randn({size[1], size[2] + 3}).narrow(1, 1, size[2]);
    const Tensor bias = randn({size[1]});
    const auto check_calls = [&] {
      for (const int threads : {2, 1, 3}) {
        const ThreadCount count(threads);
        CHECK(is_identical(linear(x, weight, bias), plain_linear(x, weight, bias)));
      }
    };
    check_calls();
    CHECK(weight_cache_bytes() > before);
    weight.t()[3].fill_(2);
    check_calls();
    weight[2].data_ptr<float>()[1] = 9;
    check_calls();
    CHECK(weight_cache_bytes() == before);
  }
}

TEST_CASE("training and decoding keep no packed weight of a linear or recurrent layer") {
  const int64_t before = weight_cache_bytes();
  nn::Linear layer(128, 128);
  nn::GRU gru(128, 128);
  const Tensor x = randn({20, 1, 128});
  const auto run = [&](const Tensor& input) { return gru(layer(input)).output; };
  const auto evaluate = [&] {
    const NoGrad no_grad;
    const Tensor first = run(x);
    for (int call = 0; call < 2; ++call) CHECK(equal(run(x), first));
    CHECK(weight_cache_bytes() == before + 7 * 128 * 128 * 4);
    return first;
  };
  optim::SGD optimizer(nn::parameters(gru), {.lr = 0.1});
  for (int step = 0; step < 2; ++step) {
    const Tensor evaluated = evaluate();
    for (int call = 0; call < 3; ++call) {
      const Tensor y = run(x);
      CHECK(equal(y, evaluated));
      y.sum().backward();
      CHECK(weight_cache_bytes() == before);
    }
    evaluate();
    optimizer.step();
  }

  empty_cache();
  const Tensor frozen = layer.weight.detach();
  for (int turn = 0; turn < 3; ++turn) {
    linear(x, frozen);
    linear(x[0], frozen);
    CHECK(weight_cache_bytes() == 0);
  }
  for (int call = 0; call < 3; ++call) linear(x.detach().requires_grad_(), frozen);
  CHECK(weight_cache_bytes() == 0);
}

TEST_CASE("the packed weights of products take a bounded number of bytes") {
  empty_cache();
  const Tensor x = ones({13, 1024});
  std::vector<Tensor> weights(9);
  for (Tensor& weight : weights) {
    weight = ones({1024, 1024});
    for (int call = 0; call < 2; ++call) linear(x, weight);
  }
  CHECK(weight_cache_bytes() == detail::packed_product_limit);
}

TEST_CASE("a residual and ReLU ride on a product") {
  manual_seed(0);
  for (const Shape& size : sides) {
    CAPTURE(size);
    const Tensor a = with_specials({size[0], size[2]});
    const Tensor weight = randn({size[1], size[2]});
    const Tensor residual = with_specials({size[0], size[1]});
    for (const Tensor& b : {weight.t(), weight.t().contiguous()}) {
      CHECK(is_identical(addmm(residual, a, b), mm(a, b) + residual));
      if (size[2] <= 128) CHECK(detail::fused_addmm(residual, a, b).defined());
      for (const Tensor& bias : {Tensor(), randn({size[1]}), Tensor()}) {
        CHECK(
            is_identical(detail::fused_linear(a, b.t(), bias, true), relu(linear(a, b.t(), bias))));
      }
    }
  }
}

TEST_CASE("ReLU rides on each algorithm of convolution") {
  manual_seed(0);
  struct Case {
    Shape weight;
    ConvOptions options;
  };
  for (const Case& each : {Case{{70, 600, 1, 1}, {}}, Case{{40, 70, 3, 3}, {.stride = 2}},
                           Case{{40, 40, 3, 3}, {.padding = 1}}, Case{{6, 1, 5, 5}, {}},
                           Case{{19, 1, 3, 3}, {.padding = 1, .groups = 19}},
                           Case{{20, 4, 3, 3}, {.groups = 5}}, Case{{5, 48, 3, 3}, {}}}) {
    CAPTURE(each.weight);
    const Tensor x = with_specials({2, each.weight[1] * each.options.groups, 17, 19});
    const Tensor weight = randn(each.weight);
    const Tensor bias = randn({each.weight[0]});
    CHECK(is_identical(detail::rectified_convolution(2, x, weight, bias, each.options),
                       relu(conv2d(x, weight, bias, each.options))));
  }
}

TEST_CASE("a Sequential gives the same result whether or not it fuses its ReLUs") {
  manual_seed(0);
  const nn::Sequential net{
      nn::Conv2d(8, 32, 1), nn::ReLU(),         nn::Flatten(2),   nn::Conv1d(32, 20, 2),
      nn::ReLU(),           nn::Linear(35, 40), nn::ReLU(),       nn::ReLU(),
      nn::Linear(40, 3),    nn::ReLU(),         nn::Linear(3, 20)};
  const Tensor x = randn({3, 8, 6, 6});
  x[1][2][3][4].fill_(NAN);
  const Tensor recorded = net(x);
  CHECK(recorded.requires_grad());
  const NoGrad no_grad;
  CHECK(is_identical(net(x), recorded));
  CHECK_THROWS_WITH(net(x[0][0]), doctest::Contains("Conv2d"));
  CHECK_THROWS_WITH(net.slice(5, 7)(x), doctest::Contains("does not fit a weight"));
}
