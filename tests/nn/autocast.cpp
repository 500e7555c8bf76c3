// Autocast: which dtypes ops run in, what reaches the parameters, and the memory that it saves.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/device.h"
#include "tests/support/peak_memory.h"

namespace spool::test {
namespace {

using Tensors = std::vector<Tensor>;

Tensor drawn_leaf(const Shape& shape, DType dtype = float32) {
  return randn(shape, {dtype, test_device()}).requires_grad_();
}

double relative_error(const Tensor& x, const Tensor& reference) {
  return (norm(x.to(float32) - reference) / norm(reference)).item<double>();
}

bool is_identical(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && (a == b).all().item<bool>();
}

Tensor under(std::optional<DType> dtype, const std::function<Tensor()>& compute) {
  const Autocast scope(dtype);
  return compute();
}

struct CastCase {
  std::string name;
  std::vector<Shape> shapes;
  Tensor (*op)(const Tensors&);
};

/// In a scope, each op must give the result and the gradients that it gives on operands that were
/// converted by hand. `given` are the dtypes of the first operand and of the others.
void check_casts(const std::vector<CastCase>& cases, DType scope, std::pair<DType, DType> given,
                 DType expected) {
  for (const CastCase& each : cases) {
    CAPTURE(each.name);
    Tensors inputs;
    Tensors converted;
    for (const Shape& shape : each.shapes) {
      inputs.push_back(drawn_leaf(shape, inputs.empty() ? given.first : given.second));
      converted.push_back(inputs.back().to(expected));
    }
    const Tensor reference = each.op(converted);
    const Tensors reference_grads = grad(reference.sum(), inputs);
    // The backward pass runs inside the scope, which must make no difference to it.
    const Autocast autocast(scope);
    const Tensor result = each.op(inputs);
    CHECK(result.dtype() == expected);
    CHECK(is_identical(result, reference));
    const Tensors grads = grad(result.sum(), inputs);
    for (size_t i = 0; i < inputs.size(); ++i) CHECK(is_identical(grads[i], reference_grads[i]));
  }
}

Tensor first_classes(const Tensor& scores) {
  return zeros({scores.size(0)}, {int64, scores.device()});
}

struct TransformerBlock {
  explicit TransformerBlock(int64_t width)
      : first({width}),
        second({width}),
        q(width, width),
        k(width, width),
        v(width, width),
        out(width, width),
        up(width, 4 * width),
        down(4 * width, width) {}

  Tensor operator()(const Tensor& x) const {
    const Tensor h = first(x);
    const auto heads = [&](const nn::Linear& f) {
      return f(h).unflatten(2, {4, -1}).transpose(1, 2);
    };
    const Tensor mixed =
        scaled_dot_product_attention(heads(q), heads(k), heads(v), {.is_causal = true});
    const Tensor y = x + out(mixed.transpose(1, 2).flatten(2));
    return y + down(gelu(up(second(y))));
  }
  void visit(nn::Visitor& visitor) {
    visitor("first", first);
    visitor("second", second);
    int position = 0;
    for (nn::Linear* each : {&q, &k, &v, &out, &up, &down})
      visitor(std::to_string(position++), *each);
  }

  nn::LayerNorm first, second;
  nn::Linear q, k, v, out, up, down;
};

nn::Sequential small_transformer(int64_t width, int64_t words) {
  return nn::Sequential(nn::Embedding(words, width), TransformerBlock(width),
                        TransformerBlock(width), TransformerBlock(width), TransformerBlock(width),
                        nn::LayerNorm({width}), nn::Linear(width, words));
}

/// One step towards predicting each token's successor in the vocabulary. It returns the loss.
double train_step(const nn::Sequential& net, optim::Optimizer& opt, std::optional<DType> dtype,
                  const Tensor& tokens, int64_t words) {
  opt.zero_grad();
  const Tensor loss = under(dtype, [&] {
    return cross_entropy(net(tokens).flatten(0, 1), remainder(tokens + 1, words).flatten());
  });
  loss.backward();
  opt.step();
  return loss.item<double>();
}

}  // namespace

TEST_CASE("Autocast: scopes nest, switch off, restore and stay on their thread") {
  const Tensor a = ones({2, 2}, {.device = test_device()});
  CHECK(!autocast_dtype());
  {
    const Autocast outer(bfloat16);
    CHECK(under(float16, [&] { return mm(a, a); }).dtype() == float16);
    CHECK(under(std::nullopt, [&] { return mm(a, a); }).dtype() == float32);
    {
      const Autocast off(bfloat16, false);
      CHECK(!autocast_dtype());
    }
    CHECK_THROWS_WITH_AS(under(float32, [&] { return a; }),
                         doctest::Contains("bfloat16 or float16"), Error);
    CHECK_THROWS_AS(mm(a, a[0]), Error);
    CHECK(mm(a, a).dtype() == bfloat16);
    std::thread([&, state = autocast_dtype()] {
      CHECK(mm(a, a).dtype() == float32);
      CHECK(under(state, [&] { return mm(a, a); }).dtype() == bfloat16);
    }).join();
  }
  CHECK(mm(a, a).dtype() == float32);
}

TEST_CASE("Autocast: products, convolutions and attention run narrow") {
  const std::vector<CastCase> cases = {
      {"matmul", {{2, 3, 40}, {40, 33}}, [](auto& x) { return matmul(x[0], x[1]); }},
      {"mm", {{3, 4}, {4, 5}}, [](auto& x) { return mm(x[0], x[1]); }},
      {"bmm", {{2, 3, 4}, {2, 4, 5}}, [](auto& x) { return bmm(x[0], x[1]); }},
      {"mv", {{3, 4}, {4}}, [](auto& x) { return mv(x[0], x[1]); }},
      {"addmm", {{5}, {3, 4}, {4, 5}}, [](auto& x) { return addmm(x[0], x[1], x[2], 2, 3); }},
      {"linear", {{3, 40}, {33, 40}, {33}}, [](auto& x) { return linear(x[0], x[1], x[2]); }},
      {"many rows", {{2, 130, 9}, {5, 9}, {5}}, [](auto& x) { return linear(x[0], x[1], x[2]); }},
      {"conv3d",
       {{1, 2, 3, 4, 4}, {3, 2, 2, 2, 2}, {3}},
       [](auto& x) { return conv3d(x[0], x[1], x[2]); }},
      {"conv_transpose3d",
       {{1, 2, 3, 4, 4}, {2, 3, 2, 2, 2}, {3}},
       [](auto& x) { return conv_transpose3d(x[0], x[1], x[2]); }},
      {"einsum", {{3, 4}, {4, 5}, {5}}, [](auto& x) { return einsum("ij,jk,k", x); }},
      {"tensordot", {{3, 4, 2}, {4, 2}}, [](auto& x) { return tensordot(x[0], x[1]); }},
      {"conv1d", {{2, 3, 9}, {4, 3, 2}, {4}}, [](auto& x) { return conv1d(x[0], x[1], x[2]); }},
      {"conv2d", {{2, 3, 5, 5}, {4, 3, 2, 2}}, [](auto& x) { return conv2d(x[0], x[1]); }},
      {"conv_transpose2d",
       {{2, 3, 5, 5}, {3, 4, 2, 2}, {4}},
       [](auto& x) { return conv_transpose2d(x[0], x[1], x[2]); }},
      {"attention", {{2, 20, 8}, {2, 6, 8}, {2, 6, 4}}, [](auto& x) {
         return scaled_dot_product_attention(x[0], x[1], x[2]);
       }}};
  check_casts(cases, bfloat16, {float32, float32}, bfloat16);
  check_casts(cases, float16, {bfloat16, float32}, float16);
  check_casts(cases, bfloat16, {float64, float64}, float64);
}

TEST_CASE("Autocast: losses and linear algebra run in float32") {
  const std::vector<CastCase> cases = {
      {"nll_loss", {{4, 5}}, [](auto& x) { return nll_loss(x[0], first_classes(x[0])); }},
      {"soft targets", {{4, 5}, {4, 5}}, [](auto& x) { return cross_entropy(x[0], x[1]); }},
      {"label smoothing",
       {{4, 5}},
       [](auto& x) { return cross_entropy(x[0], first_classes(x[0]), {.label_smoothing = 0.1}); }},
      {"mse_loss", {{7}, {7}}, [](auto& x) { return mse_loss(x[0], x[1]); }},
      {"l1_loss", {{7}, {7}}, [](auto& x) { return l1_loss(x[0], x[1]); }},
      {"huber_loss", {{7}, {7}}, [](auto& x) { return huber_loss(x[0], x[1]); }},
      {"logistic",
       {{7}, {7}},
       [](auto& x) { return binary_cross_entropy_with_logits(x[0], x[1]); }},
      {"smooth_l1_loss", {{7}, {7}}, [](auto& x) { return smooth_l1_loss(x[0], x[1]); }},
      {"kl_div", {{7}, {7}}, [](auto& x) { return kl_div(x[0], x[1], Reduction::sum, true); }},
      {"log_softmax", {{4, 5}}, [](auto& x) { return log_softmax(x[0], 1); }},
      {"affine_grid",
       {{1, 2, 3}},
       [](auto& x) {
         return affine_grid(x[0], {1, 1, 3, 3});
       }},
      {"cdist", {{4, 5}, {3, 5}}, [](auto& x) { return cdist(x[0], x[1]); }},
      {"cov", {{3, 9}}, [](auto& x) { return cov(x[0]); }},
      {"solve", {{3, 3}, {3, 2}}, [](auto& x) { return linalg::solve(x[0], x[1]); }},
      {"det", {{3, 3}}, [](auto& x) { return linalg::det(x[0]); }},
      {"svdvals", {{4, 3}}, [](auto& x) { return linalg::svdvals(x[0]); }},
      {"pinv", {{4, 3}}, [](auto& x) { return linalg::pinv(x[0]); }},
      {"matrix_power", {{3, 3}}, [](auto& x) { return linalg::matrix_power(x[0], 3); }},
      {"matrix_exp", {{3, 3}}, [](auto& x) { return linalg::matrix_exp(x[0]); }}};
  check_casts(cases, bfloat16, {bfloat16, bfloat16}, float32);
  check_casts(cases, float16, {float32, float32}, float32);

  // This sum is beyond the range of float16.
  const Tensor logits = tensor({-3e4F, 3e4F}).to(test_device(), float16).expand({4, 2});
  CHECK(under(float16, [&] {
          return cross_entropy(logits, first_classes(logits), {.reduction = Reduction::sum});
        }).item<double>() == 2.4e5);
}

TEST_CASE("Autocast: sums and powers of float16 do not overflow") {
  const Tensor x = full({400}, 300, {float16, test_device()});
  const Autocast scope(float16);
  CHECK(sum(x).item<double>() == 120'000);
  CHECK(cumsum(x, 0)[-1].item<double>() == 120'000);
  CHECK(pow(x, 2).mean().item<double>() == 90'000);
  CHECK(prod(x[Slice(0, 2)]).item<double>() == 90'000);
  CHECK(exp(x / 15)[0].item<double>() == doctest::Approx(4.8516520e8));
  CHECK(norm(x, 1).item<double>() == 120'000);
  CHECK((x + x).dtype() == float16);
  CHECK(x.clone().square_().dtype() == float16);
}

TEST_CASE("Autocast: ops that need one dtype promote") {
  check_casts(
      {{"dot", {{5}, {5}}, [](auto& x) { return dot(x[0], x[1]); }},
       {"index_add",
        {{3}, {2}},
        [](auto& x) { return index_add(x[0], 0, first_classes(x[1]), x[1]); }},
       {"scatter", {{3}, {1}}, [](auto& x) { return scatter(x[0], 0, first_classes(x[1]), x[1]); }},
       {"scatter_add",
        {{3}, {2}},
        [](auto& x) { return scatter_add(x[0], 0, first_classes(x[1]), x[1]); }}},
      bfloat16, {bfloat16, float32}, float32);
}

TEST_CASE("Autocast: integers, _out forms, views and distributions are left alone") {
  const Tensor a = randn({40, 40}, {.device = test_device()});
  const Tensor exact = matmul(a, a);
  const distributions::MultivariateNormal normal(a[0], cov(a) + eye(40, {.device = test_device()}));
  const Tensor covariances = normal.covariance_matrix();
  const Autocast scope(bfloat16);
  CHECK(is_identical(normal.covariance_matrix(), covariances));
  CHECK(is_identical(matmul_out(empty_like(a), a, a), exact));
  CHECK(matmul(a.to(int32), a.to(int32)).dtype() == int32);
  CHECK(is_identical(einsum("ij->ji", {a}), a.t()));
}

TEST_CASE("Autocast: layers with float32 parameters stay close to float32") {
  manual_seed(1);
  const auto check = [](const std::string& name, const auto& layer, const Shape& shape,
                        const auto& run) {
    CAPTURE(name);
    nn::to(layer, test_device());
    const Tensor x = drawn_leaf(shape);
    Tensors leaves = nn::parameters(layer);
    leaves.push_back(x);
    const Tensor reference = run(layer, x);
    const GradOptions seeded = {.grad_outputs = {randn_like(reference)}};
    const Tensors reference_grads = grad(reference, leaves, seeded);
    for (const DType dtype : {bfloat16, float16}) {
      const double tolerance = dtype == bfloat16 ? 0.04 : 0.005;
      const Tensor y = under(dtype, [&] { return run(layer, x); });
      CHECK(y.dtype() == dtype);
      CHECK(relative_error(y, reference) < tolerance);
      const Tensors grads = grad(y, leaves, seeded);
      for (size_t i = 0; i < leaves.size(); ++i) {
        CHECK(grads[i].dtype() == float32);
        CHECK(relative_error(grads[i], reference_grads[i]) < tolerance);
      }
    }
  };
  const auto call = [](const auto& layer, const Tensor& x) { return layer(x); };
  check("cnn",
        nn::Sequential(nn::Conv2d(3, 8, 3, {.bias = false}), nn::BatchNorm2d(8), nn::Tanh(),
                       nn::AvgPool2d(2), nn::Flatten(), nn::Linear(72, 16), nn::LayerNorm({16}),
                       nn::Softmax(1)),
        {4, 3, 8, 8}, call);

  check("volumes",
        nn::Sequential(nn::Conv3d(2, 8, 2), nn::GroupNorm(2, 8), nn::SiLU(), nn::Flatten(2, 3),
                       nn::Upsample({.scale_factor = {2}}), nn::Conv2d(8, 8, 3, {.bias = false}),
                       nn::InstanceNorm2d(8), nn::PixelShuffle(2), nn::RMSNorm({12})),
        {2, 2, 4, 4, 5}, call);

  const Tensor state = randn({2, 3, 16}, {.device = test_device()});
  // Two steps are composed of ops, and more run as one kernel.
  for (const int64_t steps : {2, 6}) {
    check("LSTM", nn::LSTM(8, 16, {.num_layers = 2}), {steps, 3, 8},
          [&](const nn::LSTM& layer, const Tensor& x) {
            return layer(x, {state, state}).output;
          });
    check("GRU", nn::GRU(8, 16, {.bidirectional = true}), {steps, 3, 8},
          [](const nn::GRU& layer, const Tensor& x) { return layer(x).state; });
  }

  const Tensor bias = randn({20, 20}, {.device = test_device()});
  const Tensor padding = (arange(20, {.device = test_device()}) > 15).expand({2, 20});
  for (const bool need_weights : {false, true}) {
    check("attention", nn::MultiheadAttention(32, 4), {20, 2, 32},
          [&](const nn::MultiheadAttention& layer, const Tensor& x) {
            nn::MultiheadAttentionCallOptions masks;
            masks.key_padding_mask = padding;
            masks.attn_mask = bias;
            masks.need_weights = need_weights;
            return layer(x, x, x, masks).output;
          });
  }

  check("decoder",
        nn::TransformerDecoderLayer(
            32, 4, {.dim_feedforward = 32, .dropout = 0, .activation = nn::Activation::gelu}),
        {20, 2, 32}, [&](const nn::TransformerDecoderLayer& layer, const Tensor& x) {
          // The residual sums are float32.
          return layer(x, x, {.tgt_mask = bias}).to(autocast_dtype().value_or(float32));
        });

  const nn::Sequential rectified(nn::Linear(32, 32), nn::ReLU());
  const NoGrad no_grad;
  CHECK(under(bfloat16, [&] { return rectified(ones({16, 32})); }).dtype() == bfloat16);
}

TEST_CASE("Autocast: a weight's narrow copy follows its values, and carries no history") {
  const Tensor w = ones({40, 40}, {.device = test_device()}).requires_grad_();
  const Tensor x = ones({1, 40}, {.device = test_device()});
  optim::SGD opt({w}, {.lr = 1});
  const Autocast scope(bfloat16);
  for (const double weight : {1, 0, -1}) {
    {
      const NoGrad no_grad;
      CHECK(!linear(x, w).requires_grad());
    }
    CHECK(!linear(x, w.detach()).requires_grad());
    const Tensor y = linear(x, w);
    CHECK((y == 40 * weight).all().item<bool>());
    opt.zero_grad();
    y.sum().backward();
    opt.step();
  }

  // Neither 256 + 1 nor 1 + 256 is a bfloat16.
  CHECK((grad(linear(x * 256, w).sum() + linear(x, w).sum(), {w})[0] == 257).all().item<bool>());

  std::vector<float> memory(1600, 1);
  const Tensor borrowed = from_blob(memory.data(), {40, 40});
  CHECK(mm(borrowed, borrowed)[0][0].item<double>() == 40);
  memory[0] = 3;
  CHECK(mm(borrowed, borrowed)[0][0].item<double>() == 48);
}

TEST_CASE("Autocast: narrow copies are shared, and last no longer than their source or the scope") {
  const auto allocated = [] { return memory_stats().allocated_bytes; };
  const Tensor w = randn({256, 256}).requires_grad_();
  const Tensor x = randn({1, 256}).requires_grad_();
  const int64_t copy = 2 * w.numel();
  const int64_t before = allocated();
  {
    const Autocast scope(bfloat16);
    const Tensors uses = {linear(x, w), linear(x, w), linear(x, w)};
    CHECK(allocated() - before >= copy);
    for (int i = 0; i < 3; ++i) linear(x, w * 2);
    CHECK(allocated() - before < 2 * copy);
    const Tensor batch = matmul(x, w.expand({8, 256, 256}));
    CHECK(allocated() - before < 3 * copy);
  }
  CHECK(allocated() - before < copy);
}

TEST_CASE("Autocast: second derivatives") {
  const Tensor w = drawn_leaf({40, 40});
  for (const int64_t rows : {3, 256}) {
    const Tensor x = drawn_leaf({rows, 40});
    const auto penalty_gradient = [&] {
      const Tensor slope = grad(square(linear(x, w)).sum(), {x}, {.create_graph = true})[0];
      return grad(square(slope).sum(), {w})[0];
    };
    CHECK(relative_error(under(bfloat16, penalty_gradient), penalty_gradient()) < 0.02);
  }
}

TEST_CASE("Autocast: a norm of float32 values is exact, and its gradients are close at any scale") {
  const Tensor weight = drawn_leaf({5, 8});
  const Tensor seed = randn({6, 5, 8}, {.device = test_device()});
  for (const bool centers : {true, false}) {
    // Float16 could not hold these, and bfloat16 would round most of their spread away.
    const Tensor x = (randn_like(seed) * 1e3 + (centers ? 1e6 : 0)).requires_grad_();
    const auto results = [&](std::optional<DType> dtype) {
      const Autocast scope(dtype);
      const Tensor y = centers ? layer_norm(x, {5, 8}, weight) : rms_norm(x, {5, 8}, weight);
      const Tensors first = grad(y, {x, weight}, {.grad_outputs = {seed}, .retain_graph = true});
      const Tensor slope = grad(y, {x}, {.grad_outputs = {seed}, .create_graph = true})[0];
      return Tensors{y, first[0], first[1], grad(square(slope * 1e3).sum(), {x})[0]};
    };
    const Tensors reference = results(std::nullopt);
    for (const DType dtype : {bfloat16, float16}) {
      const Tensors given = results(dtype);
      CHECK(is_identical(given[0], reference[0]));
      for (size_t i = 1; i < given.size(); ++i)
        CHECK(relative_error(given[i], reference[i]) < 0.02);
    }
  }
}

TEST_CASE("Autocast: checkpoint runs again in the scope's dtype, and still saves memory") {
  const TransformerBlock block(32);
  const Tensor x = randn({4, 64, 32}).requires_grad_();
  const auto run = [&](bool checkpoints) {
    const int64_t before = memory_stats().allocated_bytes;
    const Tensor y = under(bfloat16, [&] {
      return checkpoints ? checkpoint([&](const Tensor& h) { return block(h); }, x) : block(x);
    });
    const int64_t kept = memory_stats().allocated_bytes - before;
    return std::pair(kept, grad(square(y).sum(), {x})[0]);
  };
  const auto plain = run(false);
  const auto checkpointed = run(true);
  CHECK(4 * checkpointed.first < plain.first);
  CHECK(is_identical(checkpointed.second, plain.second));
}

TEST_CASE("Autocast: a transformer trains in two thirds of the memory") {
  const auto peak_of = [](std::optional<DType> dtype) {
    const PeakMemory peak;
    const nn::Sequential net = small_transformer(64, 128);
    optim::AdamW opt(nn::parameters(net));
    // The first step makes the optimiser's state.
    for (const int64_t batch : {1, 16})
      train_step(net, opt, dtype, randint(0, 128, {batch, 64}), 128);
    return peak.bytes();
  };
  CHECK(3 * peak_of(bfloat16) <= 2 * peak_of(std::nullopt));
}

TEST_CASE("Autocast: a transformer learns as it does in float32") {
  const auto last_loss = [](std::optional<DType> dtype) {
    manual_seed(2);
    const nn::Sequential net = small_transformer(16, 16);
    optim::AdamW opt(nn::parameters(net), {.lr = 0.01});
    double loss = 0;
    for (int step = 0; step < 30; ++step)
      loss = train_step(net, opt, dtype, randint(0, 16, {4, 8}), 16);
    return loss;
  };
  const double reference = last_loss(std::nullopt);
  CHECK(reference < 0.3);
  CHECK(last_loss(bfloat16) / reference == doctest::Approx(1).epsilon(0.05));
}

}  // namespace spool::test
