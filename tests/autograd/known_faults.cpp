// Kinds of fault that tensor libraries have shipped, each with a small input and the right value.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "tests/support/array.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;
using doctest::Contains;

namespace {

struct OnTestDevice {
  DeviceScope scope{test_device()};
};

Tensor counting(const Shape& shape) {
  return arange(filled(shape, 0).numel(), {float32}).reshape(shape);
}

Tensor variable(const Line& values) { return tensor(values, {float32}).requires_grad_(); }

Line values_of(const Tensor& x) { return x.to_vector<double>(); }

/// Empty if `x` holds `expected`, to a relative 1e-6.
std::string unlike(const Tensor& x, const Line& expected) {
  return difference(to_array(x.flatten()), {{expected.size()}, expected}, {1e-6, 0});
}

/// The gradient of the summed result.
Tensor gradient(const FunctionOfOne& f, const Line& at) {
  const Tensor x = variable(at);
  f(x).sum().backward();
  return x.grad();
}

}  // namespace

#define FAULT(name) TEST_CASE_FIXTURE(OnTestDevice, "fault: " name)
#define OF_X(expression) [](const Tensor& x) -> Tensor { return expression; }

FAULT("a SIMD path assumes packed rows") {
  CHECK(values_of(counting({2, 5}).t()[Slice(1, 4)].sum(0)) == Line{6, 21});
}

FAULT("a view of a view") {
  const Tensor x = counting({14})[Slice(2)].reshape({2, 2, 3})[{Slice(), 1, Slice(1)}];
  CHECK(x.shape() == Shape{2, 2});
  CHECK(values_of(x) == Line{6, 7, 12, 13});
}

FAULT("writing to a broadcast view") {
  const Tensor row = tensor({1, 2, 3});
  Tensor x = row.expand({2, 3});
  CHECK_THROWS_AS(x.masked_fill_(x > 1, 0), Error);
  CHECK_THROWS_AS(x += 1, Error);
  CHECK_THROWS_AS(x[x > 1] = 0, Error);
  CHECK_THROWS_AS(x[tensor({0})] = 0, Error);
  CHECK_THROWS_AS(cat_out(x, {row[newaxis] * 2, row[newaxis] * 3}), Error);
  CHECK(values_of(row) == Line{1, 2, 3});
}

FAULT("an operand overlaps the target") {
  Tensor a = tensor({{1, 2}, {10, 20}});
  a += a.t();
  CHECK(values_of(a) == Line{2, 12, 12, 40});

  Tensor large = counting({100, 100});
  large += large.t();
  const Array sums = generate({100, 100}, [](const Shape& i) { return 101.0 * (i[0] + i[1]); });
  CHECK(difference(to_array(large), sums) == "");

  const Tensor m = tensor({{1.0, 2.0}, {3.0, 4.0}});
  matmul_out(m, m, m);
  CHECK(values_of(m) == Line{7, 10, 15, 22});
}

FAULT("repeated indices") {
  CHECK(values_of(gradient(OF_X(x[tensor({2, 0, 2, 2})] * tensor({1, 10, 100, 1000})),
                           {1, 2, 3})) == Line{10, 0, 1101});
}

FAULT("accumulation") {
  const Tensor w = variable({2});
  (w * (w * (w * 3))).backward();
  CHECK(values_of(w.grad()) == Line{36});
  (w * (w * (w * 3))).backward();
  CHECK(values_of(w.grad()) == Line{72});
}

FAULT("a fused op cuts the graph") {
  CHECK(unlike(gradient(OF_X(softmax(x, 0)[0]), {0, std::log(3)}), {0.1875, -0.1875}) == "");
}

FAULT("a saved value is overwritten") {
  Tensor y = exp(variable({1, 2}));
  SUBCASE("directly") { y[0] = 7; }
  SUBCASE("through a view") { y.view({2, 1}).t().fill_(7); }
  SUBCASE("through a mask") { y[y > 3] = 7; }
  SUBCASE("through detach") { y.detach()[0] = 7; }
  CHECK_THROWS_WITH_AS(y.sum().backward(), Contains("exp"), Error);
}

FAULT("a write into a view") {
  const Tensor x = variable({1, 2, 3});
  const Tensor w = variable({10, 20});
  Tensor y = x.clone();
  y[Slice(1)] *= w;
  y.sum().backward();
  CHECK(values_of(x.grad()) == Line{1, 10, 20});
  CHECK(values_of(w.grad()) == Line{2, 3});
}

FAULT("ties") {
  CHECK(values_of(gradient(OF_X(maximum(x, x)), {3})) == Line{1});
  CHECK(values_of(gradient(OF_X(amax(x)), {4, 1, 4})) == Line{0.5, 0, 0.5});
  CHECK(values_of(gradient(OF_X(relu(x)), {0})) == Line{0});
}

FAULT("a derivative divides by zero") {
  CHECK(values_of(gradient(OF_X(pow(x, 2)), {-3, 0})) == Line{-6, 0});
  CHECK(values_of(gradient(OF_X(prod(x)), {2, 0, 5})) == Line{0, 10, 0});
  CHECK(values_of(gradient(OF_X(norm(x)), {0, 0})) == Line{0, 0});
}

FAULT("infinities") {
  CHECK(values_of(logsumexp(variable({-HUGE_VAL, 1}))) == Line{1});
  CHECK(values_of(gradient(OF_X(logsumexp(x)), {-HUGE_VAL, 1})) == Line{0, 1});
  CHECK(unlike(logsumexp(variable({1000, 1000})), {1000.6931}) == "");
}

FAULT("the SIMD body and the tail disagree") {
#define UNARY(name) {#name, OF_X(spool::name(x))},
#define BINARY(name) UNARY_FORM(name, x, x) UNARY_FORM(name, x, 2) UNARY_FORM(name, 2, x)
#define UNARY_FORM(name, ...) {#name, OF_X(spool::name(__VA_ARGS__))},
  const std::pair<std::string, Tensor (*)(const Tensor&)> ops[] = {
      SPOOL_UNARY_OPS(UNARY) SPOOL_BINARY_OPS(BINARY) UNARY(gelu) UNARY(leaky_relu) UNARY(elu)
          UNARY(softplus) UNARY(nan_to_num) UNARY_FORM(clamp, x, 0, 1) UNARY_FORM(softmax, x, 0)
              UNARY_FORM(log_softmax, x, 0)};
  const auto all_like_the_first = [](const Tensor& y) {
    return unlike(y, Line(67, values_of(y)[0]));
  };
  for (const auto& op : ops) {
    if (op.first.starts_with("bitwise")) continue;
    CAPTURE(op.first);
    const Tensor x = variable(Line(67, NAN));
    const Tensor y = op.second(x);
    CHECK(all_like_the_first(y) == "");
    if (!y.requires_grad()) continue;
    y.backward(ones_like(y));
    CHECK(all_like_the_first(x.grad()) == "");
  }
}

FAULT("empty tensors") {
  for (const int64_t side : {3, 300}) {
    static_cast<void>(full({2, side}, 9.0));  // leaves a dirty block for the product to get
    CHECK(values_of(matmul(ones({2, 0}), ones({0, side}))) == Line(2 * side, 0));
  }
  const Tensor x = ones({0, 3});
  CHECK(values_of(x.sum(0)) == Line{0, 0, 0});
  CHECK(unlike(x.mean(0), {NAN, NAN, NAN}) == "");
  CHECK_THROWS_AS(x.max(0), Error);
}

FAULT("a scalar wraps") {
  const Tensor x = tensor({44}, {uint8});
  CHECK(!(x == 300).item<bool>());
  CHECK((x < 300).item<bool>());
  CHECK((x > -1).item<bool>());
  CHECK_THROWS_AS(x + 300, Error);
}

FAULT("float32 sums drift") {
  const Tensor rows = tensor({0.1, 1000.1}).repeat({1'000'000, 1});
  CHECK(unlike(rows.sum(0), {100000.0015, 1000099976}) == "");
}

FAULT("integer division") {
  CHECK(floor_divide(tensor(-9), 4).item<int>() == -3);
  CHECK(remainder(tensor(-9), 4).item<int>() == 3);
  for (const DType dtype : {int8, int32, int64}) {
    CAPTURE(dtype);
    const Tensor zero = zeros({}, {dtype});
    CHECK_THROWS_AS(floor_divide(zero - 9, zero).item<int>(), Error);
    CHECK_THROWS_AS(remainder(zero - 9, 0).item<int>(), Error);
    CHECK_THROWS_AS(fmod(zero - 9, zero).item<int>(), Error);
    const int64_t lowest = INT64_MIN >> (64 - 8 * element_size(dtype));
    CHECK(floor_divide(zero + lowest, zero - 1).item<int64_t>() == lowest);
    CHECK(remainder(zero + lowest, zero - 1).item<int64_t>() == 0);
    CHECK(fmod(zero + lowest, -1).item<int64_t>() == 0);
  }
}

TEST_CASE("fault: a deep graph overflows the stack") {
  constexpr int depth = runs_slowly ? 50'000 : 1'000'000;
  const Tensor x = variable({0});
  for (const bool run_backward : {false, true}) {
    Tensor y = x;
    for (int i = 0; i < depth; ++i) y = y + 1;
    CHECK(y.item<int>() == depth);
    if (run_backward) y.backward();
  }
  CHECK(values_of(x.grad()) == Line{1});
}

FAULT("memory grows in a loop that never calls backward") {
  const Tensor w = ones({64, 64}).requires_grad_();
  const auto held = [] {
    wait_all();
    return memory_stats(test_device()).allocated_bytes;
  };
  const int64_t before = held();
  for (int i = 0; i < 20; ++i) {
    Tensor y = exp(tanh(matmul(w, w)));
    y[0].sigmoid_();
    CHECK(held() > before);
  }
  CHECK(held() == before);
}

TEST_CASE("fault: past 2^31 elements") {
  {
    Tensor x = zeros({(int64_t{1} << 31) + 5}, {uint8});
    x[-1] = 1;
    CHECK(x.sum().item<int64_t>() == 1);
    CHECK(x.argmax().item<int64_t>() == 2147483652);
  }
  empty_cache();
}

FAULT("threads share a parameter") {
  const Tensor w = variable({1});
  const auto train = [&] {
    for (int i = 0; i < 500; ++i) (w * 3).backward();
  };
  std::thread other(train);
  train();
  other.join();
  CHECK(values_of(w.grad()) == Line{3000});
}

FAULT("biased draws") {
  Generator generator(7);
  // Taking 32 or 64 random bits modulo such a range would put half of the draws in its first third.
  for (const int64_t third : {int64_t{1}, int64_t{1} << 30, int64_t{1} << 61}) {
    const Tensor draws = randint(0, 3 * third, {30'000}, generator);
    for (const double count : values_of(bincount(floor_divide(draws, third))))
      CHECK(std::abs(count - 10'000) < 400);
  }
  for (const DType dtype : {bfloat16, float16, float32}) {
    const Tensor draws = rand({200'000}, generator, {dtype}).to(float64);
    CHECK(draws.max().item<double>() < 1);
    CHECK(std::abs(draws.mean().item<double>() - 0.5) < 0.01);
  }
}

FAULT("rows read or filled one by one cost the whole matrix each") {
  const int64_t rows = 300;
  const Tensor x = ones({rows, 8}).requires_grad_();
  Tensor filled_in = zeros({rows, 8});
  Tensors pieces;
  for (int64_t i = 0; i < rows; ++i) {
    filled_in[i] = x[i] * 2;
    pieces.push_back(x[i] * 3);
  }
  const Tensor loss = filled_in.sum() + stack(pieces).sum() + cat(pieces).sum();
  // On the CPU only the whole matrix is large enough to be counted.
  const int64_t before = memory_stats().allocations;
  loss.backward();
  CHECK(memory_stats().allocations - before < 20);
  CHECK(values_of(x.grad()) == Line(rows * 8, 8));
}
