// What DetectNan refuses, which op it names, and what it lets through.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <sstream>
#include <vector>

using namespace spool;
using doctest::Contains;

#define CHECK_REFUSED(expression, words) CHECK_THROWS_WITH_AS(expression, Contains(words), Error)

namespace {

Tensor leaf(const std::vector<float>& values) { return tensor(values, {.requires_grad = true}); }
Tensor with_nan() { return tensor({{1.f, NAN}, {3.f, 4.f}}); }

}  // namespace

TEST_CASE("DetectNan names the op that makes a NaN") {
  const Tensor x = leaf({0, 1});
  const DetectNan guard;
  CHECK_REFUSED(log(x - 1) * 2, "log: made a NaN");
  CHECK_REFUSED(sqrt_out(with_nan(), -ones({2, 2})), "sqrt_out: made a NaN");
  CHECK_REFUSED(full({2}, INFINITY).index_add_(0, tensor({0}), full({1}, -INFINITY)),
                "index_add_: made a NaN");
  CHECK_REFUSED((sqrt(x) * 0).sum().backward(), "the derivative of sqrt made a NaN");
  CHECK_NOTHROW(pow(x, zeros({2})).sum().backward());
}

TEST_CASE("DetectNan names the first op that meets a NaN") {
  const Tensor x = with_nan();
  const Tensor w = ones({2, 2}, {.requires_grad = true});
  const Tensor forward_outside = square(linear(x, w)).sum();
  const DetectNan guard;
  CHECK_REFUSED(square(linear(x, w)), "linear: its input holds a NaN");
  CHECK_REFUSED(forward_outside.backward(), "an input of linear holds a NaN");
  CHECK_REFUSED(scatter(x, 0, tensor({{0}}), 5), "scatter: its input holds a NaN");
  CHECK_REFUSED(x.clone().index_add_(0, tensor({1}), ones({1, 2})), "index_add_: its input holds");
  CHECK_REFUSED(embedding(tensor({0}), x), "embedding: its input holds a NaN");
  CHECK_REFUSED(x.clone().mul_(2), "mul_: its input holds a NaN");
  CHECK_REFUSED(w + NAN, "add: its input holds a NaN");
  CHECK_REFUSED(x.sum(), "sum: its input holds a NaN");
  CHECK_REFUSED(x.softmax(1), "softmax: its input holds a NaN");
  CHECK_REFUSED(mse_loss(w, x), "mse_loss: its input holds a NaN");
  CHECK_REFUSED(einsum("ij,jk", {w, x}), "einsum: its input holds a NaN");
  CHECK_REFUSED(norm(x, 1), "norm: its input holds a NaN");
  CHECK_REFUSED(x - 1, "sub: its input holds a NaN");

  optim::SGD sgd({w}, {.lr = 0.1});
  w.set_grad(ones({2, 2}));
  w.detach().copy_(x);
  CHECK_REFUSED(sgd.step(), "its input holds a NaN");
}

TEST_CASE("DetectNan says where a gradient stops being finite") {
  const Tensor x = leaf({0, 1});
  const DetectNan guard;
  CHECK_REFUSED(sqrt(x).sum().backward(), "the derivative of sqrt made an infinity");
  CHECK_REFUSED(grad(log(x).sum(), {x}), "the derivative of log made an infinity");
  CHECK_REFUSED((x * 2).backward(full({2}, NAN)), "the seed holds a NaN");
  CHECK_REFUSED((x[0] * 3e38 + x[0] * 3e38).backward(), "the gradient of a leaf is too large");
  CHECK_REFUSED((exp(x.to(float16)).to(float32) * 1e5).sum().backward(),
                "the result of exp is too large for float16");
  const Tensor y = x * 2;
  y.register_hook([](const Tensor& grad) { return grad / 0; });
  CHECK_REFUSED(y.sum().backward(), "a hook on the result of mul made an infinity");
  CHECK_FALSE(x.grad().defined());
  x.set_grad(full({2}, 3e38));
  CHECK_REFUSED((x * 3e38).sum().backward(), "the grad() of a leaf holds an infinity");
  CHECK_REFUSED(log(-ones({1})), "log: made a NaN");
}

TEST_CASE("DetectNan lets a NaN be copied, printed, tested and masked") {
  const Tensor x = with_nan().requires_grad_();
  const DetectNan guard;
  CHECK(isnan(cat({x.clone(), x.t().contiguous().to(float64)})).sum().item<int>() == 2);
  CHECK(std::isnan(x.to_vector<double>()[1]));
  std::ostringstream text;
  text << x << full({100, 100}, NAN);
  CHECK(text.str().find("nan") != std::string::npos);
  CHECK(allclose(x, x, {.equal_nan = true}));

  Tensor filled = x.clone();
  filled[isnan(x)] = 0;
  Tensor put = x.clone();
  put[{tensor({0}), tensor({1})}] = 0;
  for (const Tensor& total : {nansum(x), nanmean(x) * 3, nan_to_num(x).sum(), filled.sum(),
                              put.sum(), x[~isnan(x)].sum(), where(isnan(x), 0, x).sum()}) {
    CHECK(total.item<float>() == doctest::Approx(8));
    CHECK(allclose(grad(total, {x})[0], tensor({{1., 0.}, {1., 1.}})));
  }
  CHECK(nansum(masked_fill(ones({2, 2}), isnan(x), NAN)).item<float>() == 3);
}

TEST_CASE("DetectNan lets outputs start uninitialised") {
  const DetectNan guard;
  CHECK(add_out(with_nan(), ones({2, 2}), 1).sum().item<float>() == 8);
  // The allocator hands this block out again.
  static_cast<void>(with_nan());
  Tensor rows = empty({2, 2});
  for (const int i : {1, 0}) rows[tensor({i})] = 1;
  CHECK(rows.sum().item<float>() == 4);
}

TEST_CASE("DetectNan lets attention be masked by -inf") {
  manual_seed(0);
  const Tensor mask = full({32, 32}, -INFINITY).triu(0);
  const DetectNan guard;
  for (const DType dtype : {float32, float64}) {
    const Tensor x = randn({1, 2, 32, 16}, {.dtype = dtype, .requires_grad = true});
    const Tensor by_hand = (matmul(x, x.mT()) + mask.triu(1)).softmax(-1);
    const Tensor y = scaled_dot_product_attention(x, x, x, {.attn_mask = mask});
    CHECK(isfinite(grad(square(by_hand).sum() + y.sum(), {x})[0]).all().item<bool>());
  }
}

TEST_CASE("DetectNan lets a weighted loss ignore a target while class 0 is masked") {
  const Tensor logits = zeros({2, 3}, {.requires_grad = true});
  const DetectNan guard;
  const Tensor masked = logits.masked_fill(arange(3) == 0, -INFINITY);
  const Tensor loss = cross_entropy(masked, tensor({1, -100}), {.weight = ones({3})});
  loss.backward();
  CHECK(loss.item<double>() == doctest::Approx(std::log(2.0)));
  CHECK(allclose(logits.grad(), tensor({{0.0, -0.5, 0.5}, {0.0, 0.0, 0.0}})));
}
