// What a user does with the tape, and what it refuses.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <memory>
#include <thread>
#include <vector>

namespace sp = spool;
using doctest::Contains;
using sp::Tensor;
using Floats = std::vector<float>;

namespace {

Tensor leaf(const Floats& values) { return sp::tensor(values, {.requires_grad = true}); }
Floats values(const Tensor& x) { return x.to_vector<float>(); }

Tensor cube(const Tensor& x) {
  return sp::record("cube", sp::pow(x.detach(), 3), {x}, sp::saved(x),
                    [](const Tensor& grad, const Tensor& x) { return grad * 3 * x * x; });
}

std::vector<Tensor> sin_and_cos(const Tensor& x) {
  const Tensor sine = sp::sin(x.detach());
  const Tensor cosine = sp::cos(x.detach());
  return sp::record_multiple(
      "sin_and_cos", {sine, cosine}, {x}, sp::saved(sine, cosine),
      [](const std::vector<Tensor>& grads, const Tensor& sine, const Tensor& cosine) {
        return grads[0] * cosine - grads[1] * sine;
      });
}

}  // namespace

TEST_CASE("gradients accumulate until they are zeroed") {
  Tensor x = sp::arange(4.0).requires_grad_(true);
  CHECK_FALSE(x.grad().defined());
  (2 * sp::dot(x, x)).backward();
  CHECK(values(x.grad()) == Floats{0, 4, 8, 12});
  x.sum().backward();
  CHECK(values(x.grad()) == Floats{1, 5, 9, 13});
  x.grad().zero_();
  (x * x).backward(sp::ones({4}));
  CHECK(values(x.grad()) == Floats{0, 2, 4, 6});
  {
    const sp::NoGrad guard;
    CHECK_FALSE((x * 2).requires_grad());
    x -= 0.5 * x.grad();
  }
  CHECK(values(x) == Floats{0, 0, 0, 0});
  CHECK(x.is_leaf());
}

TEST_CASE("no gradient shares memory with a seed or with another") {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  const Tensor seed = sp::ones({2});
  (a + b).backward(seed);
  a.grad().zero_();
  CHECK(values(b.grad()) == Floats{1, 1});
  const std::vector<Tensor> grads = sp::grad(a + b, {a, b}, {.grad_outputs = {seed}});
  grads[0].zero_();
  CHECK(values(grads[1]) == Floats{1, 1});
  CHECK(values(seed) == Floats{1, 1});
  const std::vector<Tensor> shared = sp::grad(((a + b) * 2).sum(), {a, b, a});
  for (const Tensor& each : shared) CHECK(values(each.add_(1)) == Floats{3, 3});
}

TEST_CASE("misuse of the tape is named") {
  Tensor x = leaf({1, 2});
  CHECK_THROWS_WITH_AS((x * 2).backward(), Contains("needs a seed"), sp::Error);
  CHECK_THROWS_WITH_AS((x * 2).backward(sp::ones({3})), Contains("[3]"), sp::Error);
  CHECK_THROWS_WITH_AS(x.detach().sum().backward(), Contains("does not require"), sp::Error);
  CHECK_THROWS_WITH_AS(x += 1, Contains("leaf"), sp::Error);
  CHECK_THROWS_WITH_AS(x[0] = 1, Contains("a view of a leaf"), sp::Error);
  CHECK_THROWS_AS(sp::arange(2).requires_grad_(), sp::Error);
  CHECK_THROWS_AS((x * 2).requires_grad_(false), sp::Error);
  CHECK(values(x) == Floats{1, 2});

  const Tensor loss = (x * x).sum();
  loss.backward({}, {.retain_graph = true});
  loss.backward();
  CHECK_THROWS_WITH_AS(loss.backward(), Contains("retain_graph"), sp::Error);
  CHECK(values(x.grad()) == Floats{4, 8});

  Tensor y = x * 1;
  const Tensor untracked_view = [&] {
    const sp::NoGrad guard;
    return y[0];
  }();
  CHECK_THROWS_WITH_AS(untracked_view.mul_(2), Contains("NoGrad"), sp::Error);
}

TEST_CASE("a pass that fails changes no leaf's gradient") {
  const Tensor early = leaf({1});
  const Tensor late = leaf({2});
  Tensor y = sp::exp(early);
  const Tensor loss = (y + late * 2).sum();
  y[0] = 7;
  CHECK_THROWS_WITH_AS(loss.backward(), Contains("exp"), sp::Error);
  CHECK_FALSE(late.grad().defined());
}

TEST_CASE("only what a wanted gradient needs is saved") {
  const Tensor w = leaf({2});
  const Tensor y = w * sp::tensor({3.0});
  {
    const sp::NoGrad guard;
    w.add_(1);
  }
  y.sum().backward();
  CHECK(values(w.grad()) == Floats{3});
}

TEST_CASE("NoGrad changes nothing for a view of a tensor without history") {
  const Tensor w = leaf({2, 3});
  Tensor base = sp::ones({2, 2});
  Tensor row;
  Tensor product;
  {
    const sp::NoGrad guard;
    row = base[0];
    product = sp::matmul(base, w);
  }
  base *= w;
  product *= w;
  (row + product).sum().backward();
  CHECK(values(w.grad()) == Floats{6, 6});
}

TEST_CASE("a view follows later writes to its base") {
  const Tensor w = leaf({2, 3});
  Tensor base = sp::ones({2, 2});
  const Tensor column = base.t()[1];
  CHECK_FALSE(column.requires_grad());
  base *= w;
  (column * sp::tensor({1, 10})).sum().backward();
  CHECK(values(w.grad()) == Floats{0, 11});
}

TEST_CASE("reading and filling rows takes no whole gradient for each row") {
  const auto large_allocations = [](int64_t rows) {
    const Tensor x = sp::ones({rows, 64}, {.requires_grad = true});
    Tensor out = sp::zeros({64, rows}).t();
    out[0] = x[0];
    for (int64_t i = 1; i < rows; ++i) out[i] = out[i - 1] + x[i];
    const int64_t before = sp::memory_stats().allocations;
    out.sum().backward();
    CHECK(x.grad()[{0, 0}].item<int64_t>() == rows);
    return sp::memory_stats().allocations - before;
  };
  CHECK(large_allocations(400) == large_allocations(40));
}

TEST_CASE("grad gives derivatives of any order and leaves grad() alone") {
  const Tensor x = leaf({2});
  const Tensor unused = leaf({1});
  Tensor y = sp::pow(x, 4);
  for (const float expected : {32, 48, 48, 24}) {
    y = sp::grad(y, {x}, {.create_graph = true})[0];
    CHECK(y.item<float>() == expected);
  }
  CHECK_FALSE(x.grad().defined());
  CHECK_THROWS_WITH_AS(sp::grad(x * 2, {unused}), Contains("allow_unused"), sp::Error);
  CHECK_FALSE(sp::grad(x * 2, {x, unused}, {.allow_unused = true})[1].defined());

  const Tensor middle = x * 3;
  CHECK(values(sp::grad({middle * middle, middle}, {middle})[0]) == Floats{13});
}

TEST_CASE("retain_grad, set_grad and hooks") {
  const Tensor x = leaf({1, 2});
  const Tensor y = x * 2;
  y.retain_grad();
  int calls = 0;
  sp::HookHandle scaling = y.register_hook([](const Tensor& grad) { return grad * 10; });
  x.register_hook([&](const Tensor&) { ++calls; });
  x.set_grad(sp::tensor({0.5, 0.5}));
  (y + y).sum().backward({}, {.retain_graph = true});
  CHECK(values(y.grad()) == Floats{20, 20});
  CHECK(values(x.grad()) == Floats{40.5, 40.5});
  CHECK(calls == 1);

  scaling.remove();
  x.set_grad({});
  y.sum().backward();
  CHECK(values(x.grad()) == Floats{2, 2});
  CHECK_THROWS_AS(x.set_grad(sp::ones({3})), sp::Error);
}

TEST_CASE("a user's op has derivatives of any order") {
  const Tensor x = sp::tensor({0.5, -2}, {.dtype = sp::float64, .requires_grad = true});
  const Tensor slope = sp::grad(cube(x).sum(), {x}, {.create_graph = true})[0];
  CHECK(values(sp::grad(slope.sum(), {x})[0]) == Floats{3, -12});

  const Tensor sine_slope = sp::grad(sin_and_cos(x)[0].sum(), {x}, {.create_graph = true})[0];
  CHECK(sp::allclose(sine_slope, sp::cos(x)));
  CHECK(sp::allclose(sp::grad(sine_slope.sum(), {x})[0], -sp::sin(x)));

  const Tensor reversed =
      sp::record("reverse_gradient", x, {x}, sp::saved(), [](const Tensor& grad) { return -grad; });
  CHECK(x.is_leaf());
  CHECK(values(sp::grad(reversed.sum(), {x})[0]) == Floats{-1, -1});

  const Tensor misshapen =
      sp::record("misshapen", x * 1, {x}, sp::saved(), [](const Tensor&) { return sp::ones({3}); });
  CHECK_THROWS_WITH_AS(misshapen.sum().backward(), Contains("misshapen"), sp::Error);
}

TEST_CASE("no graph keeps itself alive") {
  const auto token = std::make_shared<int>();
  float data[] = {1, 2};
  {
    const Tensor x = sp::from_blob(data, {2}, [token](float*) {}).requires_grad_();
    Tensor y = sp::exp(x * x);
    y += y * y;
    y[0] *= y[1];
    (x * x).sum().backward({}, {.create_graph = true});
    CHECK(token.use_count() == 2);
  }
  CHECK(token.use_count() == 1);
}

TEST_CASE("the tape prints as text and as Graphviz") {
  const Tensor x = leaf({1, 2});
  const Tensor y = sp::exp(x * 2);
  CHECK(sp::tape_to_string(y) ==
        "%0 = leaf : float32 [2]\n"
        "%1 = mul(%0, _) : float32 [2]\n"
        "%2 = exp(%1) : float32 [2]\n");
  const Tensor quoted =
      sp::record("say \"hi\"", y * 1, {y}, sp::saved(), [](const Tensor& grad) { return grad; });
  const std::string dot = sp::tape_to_dot(quoted);
  CHECK(dot.starts_with("digraph"));
  CHECK(dot.find("n1 -> n2;") != std::string::npos);
  CHECK(dot.find(R"(label="say \"hi\"\n)") != std::string::npos);
}

TEST_CASE("threads run backward through shared entries") {
  const Tensor w = leaf({1, 2});
  const Tensor shared = (w * w).flip(0);
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int pass = 0; pass < 200; ++pass) shared[0].backward({}, {.retain_graph = true});
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(values(w.grad()) == Floats{0, 3200});
}
