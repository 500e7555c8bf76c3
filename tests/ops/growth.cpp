// An op's memory and work scale with its inputs and outputs, and its results are right at large
// sizes. Work is counted in bytes moved, never timed.

#include <doctest/doctest.h>
#include <spool/backends/cpu/isa.h>
#include <spool/spool.h>

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "tests/support/device.h"
#include "tests/support/peak_memory.h"
#include "tests/support/thread_count.h"

using namespace spool;

namespace {

using Tensors = std::vector<Tensor>;

/// Runs `work` and checks that its peak memory use is below `max_megabytes`.
void check_peak(double max_megabytes, const std::function<void()>& work) {
  const test::PeakMemory peak;
  work();
  // A queue holds the temporaries of all the ops that have yet to run.
  if (test::is_async()) return;
  CHECK(static_cast<double>(peak.bytes()) / 1e6 < max_megabytes);
}

Tensor variable(const Shape& shape, DType dtype = float32) {
  return randn(shape, {.device = test::test_device()}).to(dtype).requires_grad_();
}

/// The value, the gradients along a random direction, and the gradients of their squares' sum.
Tensors derivatives(const FunctionOfMany& f, const Tensors& inputs) {
  const Tensor y = f(inputs);
  Generator generator(1);
  const Tensor seed = randn(y.shape(), generator, {y.dtype(), y.device()});
  Tensors all = grad(y, inputs, {.grad_outputs = {seed}, .retain_graph = true});
  Tensor total = y.sum();
  for (const Tensor& first : grad(y * y, inputs, {.grad_outputs = {seed}, .create_graph = true})) {
    total = total + first.square().sum();
  }
  for (const Tensor& second : grad(total, inputs)) all.push_back(second);
  all.push_back(y);
  return all;
}

void check_near(const Tensor& x, const Tensor& expected, double tolerance) {
  REQUIRE(x.shape() == expected.shape());
  const auto error = (x.to(float64) - expected).abs().max().item<double>();
  CHECK(error <= tolerance * expected.abs().max().item<double>());
}

void check_same_function(const FunctionOfMany& f, const FunctionOfMany& plain,
                         const std::vector<Shape>& shapes) {
  Tensors inputs;
  for (const Shape& shape : shapes) inputs.push_back(variable(shape, float64));
  const Tensors found = derivatives(f, inputs);
  const Tensors expected = derivatives(plain, inputs);
  for (size_t i = 0; i < found.size(); ++i) check_near(found[i], expected[i], 1e-9);
}

Tensor plain_matmul(const Tensor& a, const Tensor& b) {
  return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2);
}

/// `x` expanded to the batch axes of its product with `other`.
Tensor expanded_for(const Tensor& x, const Tensor& other) {
  Shape shape = x.shape();
  while (shape.size() < other.ndim()) shape.insert(0, 1);
  for (int64_t back = 3; back <= other.ndim(); ++back) {
    if (other.size(-back) != 1) shape[shape.size() - back] = other.size(-back);
  }
  return x.expand(shape);
}

/// The bytes that the kernels of `work` read and write.
int64_t bytes_moved(const std::function<void()>& work) {
  const Profiler profiler;
  work();
  int64_t bytes = 0;
  for (const ProfileRow& row : profiler.rows()) bytes += row.bytes;
  return bytes;
}

/// Such as "ab,bc,cd->ad", with the operands in the given order.
std::string chain_equation(const std::vector<int64_t>& order) {
  const std::string letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string equation;
  for (const int64_t i : order) equation += letters.substr(i, 2) + ",";
  equation.pop_back();
  return equation + "->a" + letters[order.size()];
}

}  // namespace

TEST_CASE("a convolution does not copy a large weight for each thread" *
          doctest::skip(test::is_sanitized)) {
  const test::ThreadCount count(16);
  // Without AVX2 or NEON it goes to oneDNN, where up to six parts each hold three forms of the
  // weight.
  const std::string_view isa = detail::cpu::cpu_instruction_set();
  const double limit = isa == "avx2" || isa == "avx512" || isa == "neon" ? 130 : 230;
  for (const int64_t groups : {1, 2}) {
    const Tensor x = ones({16, 4096 * groups, 3, 3}).requires_grad_();
    const Tensor weight = ones({64, 4096, 3, 3}).requires_grad_();  // 9.4 MB
    check_peak(limit,
               [&] { conv2d(x, weight, {}, {.padding = 1, .groups = groups}).sum().backward(); });
  }
}

TEST_CASE("a broadcast matmul makes no matrix for each item of the batch") {
  // One matrix of the larger operand for each item would take 50 MB or more in float32.
  const std::pair<Shape, Shape> cases[] = {
      {{256, 256}, {200, 256, 2}},           {{200, 2, 256}, {256, 256}},
      {{200, 2, 256}, {1, 256, 256}},        {{256}, {50, 256, 2}},
      {{2, 1, 256, 256}, {2, 100, 256, 1}},  {{1, 2, 256, 256}, {100, 2, 256, 1}},
      {{100, 1, 2, 1024}, {1, 100, 1024, 2}}};
  for (const auto& [left, right] : cases) {
    for (const DType dtype : {float32, bfloat16}) {
      const std::string name = to_string(left) + to_string(right) + to_string(dtype);
      CAPTURE(name);
      const Tensor a = randn(left, {.dtype = dtype, .requires_grad = true});
      const Tensor b = randn(right, {.dtype = dtype, .requires_grad = true});
      check_peak(10, [&] { matmul(a, b).sum().backward(); });
      if (a.ndim() == 1) continue;
      check_peak(10, [&] { matmul(expanded_for(a, b), expanded_for(b, a)).sum().backward(); });
    }
  }
  const Tensor stepped = randn({256, 256, 2}).select(2, 0).expand({200, 256, 256});
  check_peak(3, [&] { matmul(stepped, ones({200, 256, 2})); });
}

TEST_CASE("a broadcast matmul has the derivatives of a sum of products") {
  manual_seed(0);
  const std::pair<Shape, Shape> cases[] = {{{5, 4}, {3, 4, 2}},
                                           {{2, 3}, {4, 3, 9}},
                                           {{3, 2, 4}, {1, 1, 4, 5}},
                                           {{2, 1, 3, 1, 4}, {3, 1, 4, 5}},
                                           {{1, 3, 4, 4}, {2, 3, 4, 1}},
                                           {{23, 1, 1, 500}, {1, 2, 500, 1}},
                                           {{1, 13, 1, 1, 700}, {2, 1, 17, 700, 1}}};
  for (const auto& [left, right] : cases) {
    for (const int form : {0, 1, 2, 3, 4}) {
      const std::string name = to_string(left) + to_string(right) + std::to_string(form);
      CAPTURE(name);
      const auto f = [&](const Tensors& x) {
        const auto column_major = [](const Tensor& m) { return m.mT().contiguous().mT(); };
        if (form == 4) return matmul(column_major(x[0]), column_major(x[1]));
        return matmul((form & 1) != 0 ? expanded_for(x[0], x[1]) : x[0],
                      (form & 2) != 0 ? expanded_for(x[1], x[0]) : x[1]);
      };
      check_same_function(f, [](const Tensors& x) { return plain_matmul(x[0], x[1]); },
                          {left, right});
    }
  }
}

TEST_CASE("an expanded operand of matmul has a gradient of its own") {
  const Tensor a = variable({4, 3}, float64).expand({5, 4, 3});
  const Tensor b = variable({5, 3, 2}, float64);
  const Tensor expected = grad(plain_matmul(a, b).sum(), {a})[0];
  check_near(grad(matmul(a, b).sum(), {a})[0], expected, 1e-12);
  a.retain_grad();
  matmul(a, b).sum().backward();
  check_near(a.grad(), expected, 1e-12);
}

TEST_CASE("the gradient of a broadcast half operand is rounded once") {
  const TensorOptions options = {float16, test::test_device()};
  const Tensor w = ones({1, 1}, options).requires_grad_();
  // Each item's product is 80,000, which float16 cannot hold.
  const Tensor x = tensor({40000, 40000, -40000, -40000, 1, 2}, options).reshape({3, 1, 2});
  CHECK(grad(matmul(w, x), {w}, {.grad_outputs = {ones_like(x)}})[0].item<double>() == 3);
}

TEST_CASE("attention makes no gradient for each use of a shared key") {
  manual_seed(0);
  // Those would take 51 MB.
  const Tensor query = randn({100, 2, 4, 32}, {.requires_grad = true});
  const Tensor key = randn({2, 1000, 32}, {.requires_grad = true});
  const Tensor value = randn({1, 1, 1000, 32}, {.requires_grad = true});
  const AttentionOptions options = {.attn_mask = randn({100, 1, 1, 1000})};
  const auto results = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
    const Tensor y = scaled_dot_product_attention(q, k, v, options);
    Tensors all = grad(y.square().sum(), {query, key, value});
    all.push_back(y);
    return all;
  };
  const Tensors expected = results(query.to(float64), key.to(float64), value.to(float64));
  for (const Tensor& shared : {key, key.expand({100, 2, 1000, 32})}) {
    Tensors found;
    check_peak(10, [&] { found = results(query, shared, value); });
    for (size_t i = 0; i < found.size(); ++i) check_near(found[i], expected[i], 1e-4);
  }
}

TEST_CASE("cdist keeps no differences, for any derivative") {
  // The differences would take 46 MB.
  const std::pair<Shape, Shape> cases[] = {{{300, 128}, {300, 128}}, {{300, 1, 128}, {300, 128}}};
  for (const auto& [left, right] : cases) {
    const Tensor a = randn(left, {.requires_grad = true});
    const Tensor b = randn(right, {.requires_grad = true});
    for (const double p : {0.0, 1.0, 2.0, 3.0, double{INFINITY}}) {
      CAPTURE(p);
      check_peak(12, [&] { cdist(a, b, p).sum().backward(); });
    }
    check_peak(12, [&] {
      grad(cdist(a, b).sum(), {a}, {.create_graph = true})[0].square().sum().backward();
    });
  }
}

TEST_CASE("cdist in blocks has the derivatives of the norm of differences") {
  manual_seed(0);
  for (const double p : {0.0, 0.5, 1.0, 2.0, 3.0, double{INFINITY}}) {
    CAPTURE(p);
    const auto f = [p](const Tensors& x) { return cdist(x[0], x.back(), p); };
    const auto plain = [p](const Tensors& x) {
      return norm(x[0].unsqueeze(-2) - x.back().unsqueeze(-3), p, -1);
    };
    check_same_function(f, plain, {{9, 1, 3, 500}, {3, 7, 500}});
    check_same_function(f, plain, {{67, 60}});
  }
}

TEST_CASE("cdist in blocks is exact for near points, and allows writes before backward") {
  const Tensor a = (arange(600.0).unsqueeze(1) + 4096).repeat({1, 2}).requires_grad_();
  const Tensor b = a.detach() + tensor({3.0 / 1024, 4.0 / 1024});
  const Tensor distances = cdist(a, b).diagonal();
  b.zero_();
  CHECK(equal(distances, full({600}, 5.0 / 1024)));
  check_near(grad(distances.sum(), {a})[0], tensor({-0.6, -0.8}).expand({600, 2}), 1e-6);
}

TEST_CASE("einsum makes no large intermediate, whatever the order of its operands") {
  const Tensor x = randn({64, 500}, {.requires_grad = true});
  const Tensor y = randn({64, 500}, {.requires_grad = true});
  const Tensor w = randn({500, 500}, {.requires_grad = true});
  const Tensor expected = (matmul(x, w) * y).sum(1);
  check_peak(1, [&] { check_near(einsum("bi,bj,ij->b", {x, y, w}), expected, 1e-5); });
  check_peak(1, [&] { check_near(einsum("ij,...j,...i->...", {w, y, x}), expected, 1e-5); });
  check_peak(3, [&] { einsum("bi,bj,ij->b", {x, y, w}).sum().backward(); });
  const Tensor heads = w.reshape({4, 125, 500}).expand({16, 4, 125, 500});
  check_peak(5, [&] {
    einsum("bhij,bhj->bhi", {heads, x.reshape({16, 4, 500})}).sum().backward();
  });
}

TEST_CASE("einsum multiplies a shuffled chain from its narrow end") {
  manual_seed(0);
  for (const int64_t count : {3, 6, 12, 13, 25, 51}) {
    CAPTURE(count);
    Tensors chain;
    for (int64_t i = 1; i < count; ++i) chain.push_back(randn({127 + i, 128 + i}) / 12);
    chain.push_back(randn({127 + count, 1}));
    Tensor expected = chain.back();
    const int64_t least = bytes_moved([&] {
      for (int64_t i = count - 2; i >= 0; --i) expected = matmul(chain[i], expected);
    });
    for (const Tensor& positions : {arange(count), randperm(count)}) {
      const std::vector<int64_t> order = positions.to_vector<int64_t>();
      Tensors operands;
      for (const int64_t i : order) operands.push_back(chain[i]);
      Tensor found;
      CHECK(bytes_moved([&] { found = einsum(chain_equation(order), operands); }) <= least);
      check_near(found, expected, 1e-4);
    }
  }
}

TEST_CASE("einsum in a chosen order has the derivatives of one from left to right") {
  manual_seed(0);
  check_same_function(
      [](const Tensors& x) { return einsum("bi,bjz,kk,ijk,b->kb", x); },
      [](const Tensors& x) {
        const Tensor outer = einsum("bi,bjz->bij", {x[0], x[1]});
        return einsum("bij,ijk->kb", {outer, x[3]}) * x[2].diagonal().unsqueeze(1) * x[4];
      },
      {{30, 20}, {30, 25, 2}, {3, 3}, {20, 25, 3}, {1}});
}

TEST_CASE("einsum takes a thousand operands") {
  const Tensors operands(1001, full({5000}, -1));
  std::string equation = "i";
  for (size_t i = 1; i < operands.size(); ++i) equation += ",i";
  CHECK(einsum(equation + "->", operands).item<int64_t>() == -5000);
}

TEST_CASE("einsum and tensordot keep the intermediates of halves in float32") {
  const TensorOptions options = {float16, test::test_device()};
  const Tensor large = full({4, 4}, 256, options).requires_grad_();
  const Tensor small = full({4, 4}, 1.0 / 1024, options);
  const Tensor chain = einsum("ij,jk,kl->il", {large, large, small});
  CHECK(chain.dtype() == float16);
  CHECK(equal(chain, full({4, 4}, 1024, options)));
  CHECK(equal(grad(chain.sum(), {large})[0], full({4, 4}, 8, options)));
  const Tensor many = full({1024}, 256, options);
  CHECK(einsum("i,j->j", {many, small[0]})[0].item<double>() == 256);
  CHECK(tensordot(many, small[0].narrow(0, 0, 1), 1).item<double>() == 256);
}

TEST_CASE("filling the rows of a tensor with gaps costs each row once in backward") {
  const auto cost = [](int64_t rows) {
    const Tensor x = variable({rows, 8});
    const Tensor filled = zeros({rows, 16}, {.device = x.device()}).narrow(1, 0, 8).detach();
    for (int64_t i = 0; i < rows; ++i) filled[i].copy_(x[i] * i);
    const int64_t bytes = bytes_moved([&] { filled.sum().backward(); });
    CHECK(equal(x.grad(), arange(rows, {float32, x.device()}).unsqueeze(1).expand({rows, 8})));
    return bytes;
  };
  CHECK(cost(400) < 5 * cost(100));
}

TEST_CASE("matmul packs overlapping windows a block at a time") {
  // A copy of these windows would take 36 MB.
  const Tensor windows = randn({6000}).unfold(0, 3000, 1);
  const Tensor filter = randn({3000}, {.requires_grad = true});
  check_peak(5, [&] { matmul(windows, filter).sum().backward(); });
  check_peak(5, [&] { matmul(filter, windows.t()).sum().backward(); });

  manual_seed(0);
  const auto products = [](bool copies) {
    return [copies](const Tensors& x) {
      const Tensor view = x[0].unfold(0, 500, 1);
      const Tensor rows = copies ? view.contiguous() : view;
      return linear(x[1], rows, x[2]) + matmul(rows, x[1].mT()).mT();
    };
  };
  check_same_function(products(false), products(true), {{1100}, {2, 3, 500}, {601}});
}

TEST_CASE("a convolution or a recurrence makes no wide copy of halves") {
  const test::ThreadCount threads(2);
  // Each operand has 8 MB.
  for (const Shape& shape :
       {Shape{16, 16, 128, 128}, Shape{1, 16, 512, 512}, Shape{1, 16, 1, 1 << 18}}) {
    const Tensor x = ones({shape[0], shape[2], shape[3], 16}, {.dtype = float16})
                         .permute({0, 3, 1, 2})
                         .detach()
                         .requires_grad_();
    const Tensor weight = ones({16, 16, 1, 2}, {.dtype = float16}).requires_grad_();
    const Tensor seed = conv2d(x, weight).detach();
    check_peak(24, [&] { grad(conv2d(x, weight), {x, weight}, {.grad_outputs = {seed}}); });
  }
  nn::RNN rnn(1024, 16);
  nn::to(rnn, float16);
  const Tensor steps = ones({64, 64, 1024}, {.dtype = float16});
  check_peak(4, [&] { rnn(steps).output.sum().backward(); });
}
