// Float16 and bfloat16 are summed and scaled in float32, and no float32 copy is kept for backward.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <functional>

#include "tests/support/array.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;

namespace {

using Op = std::function<Tensor(const Tensors&)>;
const DType halves[] = {float16, bfloat16};

TensorOptions on(DType dtype) { return {dtype, test_device()}; }

Tensor normal(const Shape& shape, DType dtype, double mean = 0, double spread = 1) {
  static Generator generator(7);
  return (randn(shape, generator) * spread + mean).to(test_device(), dtype);
}

Tensor positions(const Shape& shape, int64_t size) {
  static Generator generator(8);
  return (rand(shape, generator, {float64}) * size).to(test_device(), int64);
}

/// The largest error, in units of the last place of the largest element expected.
double ulps_between(const Tensor& got, const Tensor& expected, DType dtype) {
  const double error = (got.to(float64) - expected).abs().max().item<double>();
  const double spacing = expected.abs().max().item<double>() * epsilon_of(dtype);
  return error / std::max(spacing, dtype == float16 ? 0x1p-24 : 0x1p-133);
}

/// Compares the result and the gradients of `op` with those for the same values in float64.
void check_against_float64(const Op& op, const Tensors& inputs, double ulps = 1) {
  const DType dtype = inputs[0].dtype();
  Tensors narrow;
  Tensors wide;
  for (const Tensor& x : inputs) {
    narrow.push_back(x.detach().requires_grad_());
    wide.push_back(x.detach().to(float64).requires_grad_());
  }
  const Tensor got = op(narrow);
  const Tensor expected = op(wide);
  REQUIRE(got.dtype() == dtype);
  CHECK(ulps_between(got, expected, dtype) <= ulps);
  const Tensor seed = got.ndim() == 0 ? ones_like(got) : normal(got.shape(), dtype);
  const Tensors expected_grads = grad(expected, wide, {.grad_outputs = {seed.to(float64)}});
  for (const bool create_graph : {false, true}) {
    const Tensors grads = grad(
        got, narrow, {.grad_outputs = {seed}, .retain_graph = true, .create_graph = create_graph});
    for (size_t i = 0; i < inputs.size(); ++i) {
      INFO("input ", i, ", create_graph ", create_graph);
      CHECK(grads[i].dtype() == inputs[i].dtype());
      CHECK(ulps_between(grads[i], expected_grads[i], dtype) <= ulps);
    }
  }
}

int64_t allocated_bytes() {
  wait_all();
  return memory_stats(test_device()).allocated_bytes;
}

/// The memory that the result of `op` and its history hold, as a share of that of `unit`.
double kept_by(const std::function<Tensor()>& op, const Tensor& unit) {
  const int64_t before = allocated_bytes();
  const Tensor result = op();
  REQUIRE(result.requires_grad());
  return static_cast<double>(allocated_bytes() - before) /
         static_cast<double>(unit.numel() * element_size(unit.dtype()));
}

}  // namespace

TEST_CASE("halves: 4,096 ones added to one element sum exactly") {
  constexpr int64_t n = 4096;
  for (const DType dtype : halves) {
    INFO(dtype);
    const Tensor ids = zeros({n}, on(int64));
    const Tensor terms = ones({n}, on(dtype));
    const auto fresh = [&] { return zeros({2}, on(dtype)); };
    const std::vector<double> right = {n, 0};
    CHECK(scatter_add(fresh(), 0, ids, terms).to_vector<double>() == right);
    CHECK(fresh().index_add_(0, ids, terms).to_vector<double>() == right);
    CHECK(fresh().index_put_({ids}, 1, true).to_vector<double>() == right);
    CHECK(bincount(ids, terms, 2).to_vector<double>() == right);

    const auto gradient_of = [&](const std::function<Tensor(const Tensor&)>& op) {
      const Tensor x = fresh().requires_grad_();
      return grad(op(x).sum(), {x})[0].to_vector<double>();
    };
    CHECK(gradient_of([&](const Tensor& x) { return x[ids]; }) == right);
    CHECK(gradient_of([&](const Tensor& x) { return gather(x, 0, ids); }) == right);
    CHECK(gradient_of([&](const Tensor& x) { return index_select(x, 0, ids); }) == right);
    CHECK(gradient_of([&](const Tensor& x) { return embedding(ids, x.view({2, 1})); }) == right);
    CHECK(gradient_of([&](const Tensor& x) {
            return repeat_interleave(x, tensor({int(n), 0}).to(test_device()));
          }) == right);
    CHECK(gradient_of([&](const Tensor& x) { return repeat(x[0], {n}); }) == right);
    const Tensor image = col2im(ones({n / 8, n / 8}, on(dtype)) * 8, {1, n / 4 - 1}, {1, n / 8});
    CHECK(image.max().item<double>() == n);
  }
}

TEST_CASE("halves: an indexed sum is the float32 sum, rounded once") {
  for (const DType dtype : halves) {
    const auto check = [&](const Op& op, const Tensor& x, const Tensor& values) {
      INFO(dtype, " ", x.shape(), " ", values.shape());
      CHECK(equal(op({x, values}), op({x.to(float32), values.to(float32)}).to(dtype)));
    };
    // Eighths add up exactly in float32, in any order.
    const auto eighths = [&](const Shape& shape) { return normal(shape, dtype, 9, 8).round() / 8; };
    for (const Shape& shape : {Shape{7, 1}, Shape{5, 3}, Shape{3, 1100}, Shape{700, 17}}) {
      for (const int64_t dim : {0, 1}) {
        Shape spread = shape;
        spread[dim] = 150;
        const Tensor ids = positions({150}, shape[dim]);
        const Tensor each = positions(spread, shape[dim]);
        for (const Tensor& x : {eighths(shape), eighths({shape[1], shape[0]}).t()}) {
          check([&](const Tensors& t) { return index_add(t[0], dim, ids, t[1]); }, x,
                eighths(spread));
          check([&](const Tensors& t) { return scatter_add(t[0], dim, each, t[1]); }, x,
                eighths(spread));
        }
      }
    }
    const Tensor rows = positions({40, 1}, 8) - 4;
    const Tensor columns = positions({30}, 3);
    const auto into_reversed = [&](const Tensors& t) {
      const Tensor x = t[0].clone();
      x[{Slice{{}, {}, -1}}].index_put_({Slice{}, rows, columns}, t[1], true);
      return x;
    };
    check(into_reversed, eighths({2, 4, 3, 20}), eighths({2, 40, 30, 20}));
    check(into_reversed, eighths({2, 4, 3, 20}), eighths({20}));
  }
}

TEST_CASE("halves: gradients of elements that are used many times agree with float64") {
  for (const DType dtype : halves) {
    INFO(dtype);
    const Tensor line = normal({700}, dtype);
    const Tensor image = normal({1, 2, 30, 30}, dtype);
    check_against_float64([](const Tensors& t) { return t[0].unfold(0, 350, 1).mean(); }, {line});
    check_against_float64([](const Tensors& t) { return diff(t[0], 3); }, {line});
    check_against_float64([](const Tensors& t) { return im2col(t[0], 15); }, {image});
    for (const PadMode mode : {PadMode::reflect, PadMode::replicate, PadMode::circular}) {
      check_against_float64(
          [&](const Tensors& t) {
            return pad(t[0], {29, 29, 29, 29}, mode);
          },
          {image}, 2);
    }
    check_against_float64(
        [](const Tensors& t) { return conv_transpose2d(t[0], t[1], t[2]).mean(); },
        {image, normal({2, 1, 2, 2}, dtype), ones({1}, on(dtype))});
  }
}

TEST_CASE("halves: a few rows added to a large table take little memory") {
  const Tensor table = zeros({1 << 16, 64}, on(bfloat16));
  const Tensor ids = tensor({5, 60000, 5}).to(test_device());
  const Tensor rows = ones({3, 64}, on(bfloat16));
  const auto held = [] {
    const int64_t allocated = allocated_bytes();
    return allocated + memory_stats(test_device()).cached_bytes;
  };
  held();
  empty_cache();
  const int64_t before = held();
  table.index_add_(0, ids, rows);
  CHECK(held() - before < table.numel() / 16);
  CHECK(table.sum().item<double>() == 3 * 64);
}

TEST_CASE("halves: a loss's scale and squares may pass float16's range") {
  // 1 / n is below the smallest float16, and the gradient is not.
  const int64_t n = test_device().is_cpu() && !runs_slowly ? 40'000'000 : 400'000;
  const Tensor x = full({n}, 100, on(float16)).requires_grad_();
  const Tensor loss = mse_loss(x, zeros({}, on(float16)));
  CHECK(loss.item<double>() == 10000);
  CHECK(equal(grad(loss, {x})[0], full({n}, 200.0 / n, on(float16))));

  const Tensor outlier = zeros({1000}, on(float16));
  outlier[0].fill_(4000);
  const Tensors pair = {outlier, zeros_like(outlier)};
  check_against_float64([](const Tensors& t) { return mse_loss(t[0], t[1]); }, pair);
  check_against_float64([](const Tensors& t) { return l1_loss(t[0] * 15, t[0] * -15); }, {outlier});
  check_against_float64(
      [](const Tensors& t) { return huber_loss(t[0], t[1], Reduction::mean, 1000); }, pair);
}

TEST_CASE("halves: losses agree with float64") {
  for (const DType dtype : halves) {
    for (const int64_t classes : {10, 300}) {
      INFO(dtype, " ", classes);
      const Tensor x = normal({450, classes}, dtype, 0, 3);
      const Tensor labels = positions({450}, classes);
      const Tensor weight = normal({classes}, dtype).abs();
      for (const Reduction reduction : {Reduction::mean, Reduction::none}) {
        check_against_float64(
            [&](const Tensors& t) {
              return cross_entropy(t[0], labels, {.ignore_index = 3, .reduction = reduction});
            },
            {x});
      }
      check_against_float64(
          [&](const Tensors& t) {
            return cross_entropy(t[0], labels, {.weight = t[1], .label_smoothing = 0.1});
          },
          {x, weight});
      check_against_float64(
          [&](const Tensors& t) { return nll_loss(t[0], labels, {.weight = t[1]}); }, {x, weight});
      check_against_float64([](const Tensors& t) { return cross_entropy(t[0], t[1]); },
                            {x, x.softmax(1)});
      check_against_float64(
          [](const Tensors& t) { return binary_cross_entropy_with_logits(t[0], t[1]); },
          {x, (x * 0.5).sigmoid()});
    }
  }
}

TEST_CASE("halves: a recomputed op has second derivatives") {
  const Tensor x = normal({6}, float16).requires_grad_();
  const Tensor slope = grad(mse_loss(x, x * 3, Reduction::sum), {x}, {.create_graph = true})[0];
  CHECK(grad(slope.sum(), {x})[0].to_vector<double>() == std::vector<double>(6, 8));
}

TEST_CASE("halves: derivatives do not magnify the rounding of a result or a step") {
  for (const DType dtype : halves) {
    INFO(dtype);
    const Tensor far = normal({4, 9}, dtype, 1000, 2);
    check_against_float64([](const Tensors& t) { return logsumexp(t[0], 1); }, {far});
    check_against_float64([](const Tensors& t) { return norm(t[0] / 1024, 30, 1); }, {far});
    check_against_float64([](const Tensors& t) { return t[0].std(1); }, {far});
    check_against_float64([](const Tensors& t) { return asinh(t[0]); }, {far});
    check_against_float64([](const Tensors& t) { return atan2(t[0], t[1]); }, {far, far / 2});
    check_against_float64([](const Tensors& t) { return rsqrt(t[0]) / 1024; }, {far / 0x1p21}, 2);
    check_against_float64([](const Tensors& t) { return t[0] / t[1] / 1024; },
                          {far / 1024, far / 0x1p20});
    // The first probability rounds to 1, and the gradient is far smaller than that rounding.
    const Tensor sure = tensor({{9, 0}, {9, 0}}).to(test_device(), dtype);
    check_against_float64([](const Tensors& t) { return softmax(t[0], 1); }, {sure}, 4);
    check_against_float64([](const Tensors& t) { return softmax(t[0], 0); }, {sure.t()}, 4);
  }
}

TEST_CASE("halves: softmax and the norms agree with float64") {
  for (const DType dtype : halves) {
    for (const Shape& shape : {Shape{900, 5}, Shape{37, 600}, Shape{4, 5000}, Shape{200, 130}}) {
      INFO(dtype, " ", shape);
      const Tensor x = normal(shape, dtype);
      for (const int64_t dim : {0, 1}) {
        check_against_float64([&](const Tensors& t) { return softmax(t[0], dim); }, {x}, 2);
        check_against_float64([&](const Tensors& t) { return log_softmax(t[0], dim); }, {x}, 4);
      }
      // The squares of these overflow float16.
      const Tensors t = {x * 400, normal({shape[1]}, dtype), normal({shape[1]}, float32)};
      check_against_float64(
          [&](const Tensors& t) { return layer_norm(t[0], {shape[1]}, t[1], t[2]); }, t);
      for (const bool training : {true, false}) {
        const auto op = [&](const Tensors& t) {
          const Tensor level = full({shape[1]}, 4, on(t[0].dtype()));
          return batch_norm(t[0], level, level.clone(), t[1], t[2], {.training = training});
        };
        check_against_float64(op, {x * (training ? 400 : 1), t[1], t[2]});
      }
    }
  }
}

TEST_CASE("halves: pooling agrees with float64") {
  for (const DType dtype : halves) {
    for (const Tensor& x :
         {normal({23, 31, 9, 8}, dtype), normal({3, 40, 41, 5}, dtype).movedim(3, 1)}) {
      INFO(dtype, " ", x.shape());
      check_against_float64([](const Tensors& t) { return max_pool2d(t[0], 5, {.stride = 1}); },
                            {x});
      check_against_float64([](const Tensors& t) { return avg_pool2d(t[0], 5, {.stride = 1}); },
                            {x});
      check_against_float64([](const Tensors& t) { return adaptive_avg_pool2d(t[0], 2); }, {x});
    }
  }
}

TEST_CASE("halves: the state of an LSTM or a GRU is summed in float32") {
  const Tensor x = zeros({600, 1}, on(bfloat16));
  const auto with_gates = [](auto layer, const Tensor& bias) {
    nn::to(layer, test_device());
    nn::to(layer, bfloat16);
    for (const Tensor& parameter : nn::parameters(layer)) parameter.detach().zero_();
    layer.weights[0].bias_ih.detach().copy_(bias);
    return layer;
  };
  // With every gate open, c counts the steps.
  CHECK(with_gates(nn::LSTM(1, 1), full({4}, 30))(x).state.c.item<double>() == 600);
  // Each step closes sigmoid(-7) of the gap to 1.
  const double h = with_gates(nn::GRU(1, 1), tensor({0, 7, 30}))(x).state.item<double>();
  CHECK(h == doctest::Approx(1 - std::pow(1 + std::exp(-7), -600)).epsilon(0.002));
}

TEST_CASE("attention agrees with float64 for halves, and for heads of any width") {
  for (const DType dtype : {float16, bfloat16, float32}) {
    for (const Shape& sizes : {Shape{37, 70, 20, 5}, Shape{70, 33, 32, 16}, Shape{2, 9, 8, 8}}) {
      INFO(dtype, " ", sizes);
      // With values far from zero, the rounding of the result would swamp the scores' gradient.
      const Tensors t = {normal({2, sizes[0], 2, sizes[2]}, dtype).transpose(1, 2),
                         normal({2, 2, sizes[1], sizes[2]}, dtype),
                         normal({2, 2, sizes[1], sizes[3]}, dtype, dtype == float32 ? 0 : 30)};
      const Tensor mask = normal({sizes[0], sizes[1]}, dtype);
      for (const AttentionOptions& options : {AttentionOptions{},
                                              {.is_causal = true},
                                              {.attn_mask = mask},
                                              {.attn_mask = mask > 0}}) {
        const auto op = [&](const Tensors& t) {
          return scaled_dot_product_attention(t[0], t[1], t[2], options);
        };
        check_against_float64(op, t, dtype == float32 ? 32 : 1);
      }
    }
  }
}

TEST_CASE("halves: attention's backward pass drops the weights that its forward pass did") {
  const Tensor query = normal({12, 4}, bfloat16);
  const Tensor value = eye(12, on(bfloat16)).requires_grad_();
  const Tensor weights = scaled_dot_product_attention(query, query, value, {.dropout_p = 0.5});
  CHECK((weights == 0).any().item<bool>());
  CHECK(equal(grad(weights, {value}, {.grad_outputs = {value.detach()}})[0], weights.t()));
}

TEST_CASE("halves: convolutions and distances match float64") {
  for (const DType dtype : halves) {
    INFO(dtype);
    const Tensors inputs = {normal({3, 4, 9, 9}, dtype), normal({4, 4, 3, 3}, dtype),
                            normal({4}, dtype)};
    check_against_float64([](const Tensors& t) { return conv2d(t[0], t[1], t[2]); }, inputs);
    check_against_float64([](const Tensors& t) { return conv_transpose2d(t[0], t[1], t[2]); },
                          inputs, 2);
    check_against_float64([](const Tensors& t) { return cdist(t[0], t[1]); },
                          {normal({300, 20}, dtype), normal({200, 20}, dtype)});
  }
}

TEST_CASE("halves: addmm scales a product that float16 cannot hold") {
  const Tensors inputs = {normal({3, 4}, float16), normal({3, 1000}, float16, 10),
                          normal({1000, 4}, float16, 10)};
  for (const double beta : {0.0, 0.5, 1.0}) {
    check_against_float64([=](const Tensors& t) { return addmm(t[0], t[1], t[2], beta, 1e-3); },
                          inputs);
  }
}

TEST_CASE("what the tape keeps is no larger than the halves themselves") {
  const Tensor x = normal({4, 2, 64, 64}, bfloat16).requires_grad_();
  const Tensor rows = x.view({-1, 64});
  const Tensor labels = positions({512}, 64);
  const Tensor weight = ones({64}, on(bfloat16));
  const auto attend = [](const Tensor& x, const AttentionOptions& options = {}) {
    return scaled_dot_product_attention(x, x, x, options);
  };
  CHECK(kept_by([&] { return attend(x); }, x) < 1.2);
  CHECK(kept_by([&] { return attend(x, {.dropout_p = 0.1}); }, x) < 1.7);
  CHECK(kept_by([&] { return layer_norm(x, {64}, weight, weight); }, x) < 1.2);
  CHECK(kept_by([&] { return batch_norm(rows, {}, {}, weight, weight, {.training = true}); }, x) <
        1.2);
  CHECK(kept_by([&] { return softmax(x, -1); }, x) < 1.2);
  CHECK(kept_by([&] { return avg_pool2d(x, 2); }, x) < 0.4);
  const Tensor filters = normal({2, 2, 1, 1}, bfloat16).requires_grad_();
  CHECK(kept_by([&] { return conv2d(x, filters); }, x) < 2.2);
  CHECK(kept_by([&] { return conv_transpose2d(x, filters); }, x) < 2.2);
  CHECK(kept_by([&] { return cdist(rows, rows.narrow(0, 0, 16)); }, x) < 1.5);
  CHECK(kept_by([&] { return cross_entropy(rows, labels); }, x) < 0.2);
  CHECK(kept_by([&] { return cross_entropy(rows, labels, {.label_smoothing = 0.1}); }, x) < 0.2);
  CHECK(kept_by([&] { return binary_cross_entropy_with_logits(x, x); }, x) < 0.2);
  if (!test_device().is_cpu()) return;
  for (const int64_t width : {20, 24, 40, 56}) {
    const Tensor heads = normal({4, 2, 64, width}, float32).requires_grad_();
    CHECK(kept_by([&] { return attend(heads); }, heads) < 1.3);
  }
}
