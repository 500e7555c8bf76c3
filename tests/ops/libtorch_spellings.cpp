// The spellings that libtorch's users write.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include "tests/support/device.h"

using namespace spool;
using doctest::Contains;

namespace {

template <class X>
concept TakesLoneFlagInVar = requires(X x) {
  x.var(1, true);
};

Tensor counting() { return arange(12, {float32, test::test_device()}).reshape({3, 4}); }

std::vector<double> values_of(const Tensor& x) { return x.to_vector<double>(); }

}  // namespace

TEST_CASE("a dtype or a device stands for the options") {
  const DeviceScope scope(test::test_device());
  const Tensor x = counting();
  for (const Tensor& made : {tensor({1, 2}, float64),  tensor(std::vector{1, 2}, float64),
                             empty({2}, float64),      zeros({2}, float64),
                             ones(2, float64),         full({2}, 1, float64),
                             rand({2}, float64),       randn({2}, float64),
                             empty_like(x, float64),   zeros_like(x, float64),
                             ones_like(x, float64),    full_like(x, 1, float64),
                             rand_like(x, float64),    randn_like(x, float64),
                             eye(2, float64),          eye(2, 3, float64),
                             arange(2, float64),       arange(1, 3, float64),
                             arange(1, 5, 2, float64), linspace(0, 1, 3, float64),
                             randint(3, {2}, float64), randint(1, 3, {2}, float64),
                             randperm(3, float64),     zeros(x.sizes(), x.to(float64).options()),
                             x.to({.dtype = float64})}) {
    CHECK((made.dtype() == float64 && made.device() == x.device()));
  }
  CHECK(randint(3, {2}, x.options()).dtype() == float32);
  CHECK(randint(0, 3, {}).ndim() == 0);
  CHECK(std::vector<int64_t>(x.sizes().begin(), x.sizes().end()) == std::vector<int64_t>{3, 4});
  CHECK(ones({2}, Device::cpu()).device().is_cpu());
  CHECK(zeros({2}, {}).dtype() == float32);
  CHECK_FALSE(x.requires_grad_().options().requires_grad);
  CHECK_THROWS_WITH_AS(x.to({.requires_grad = true}), Contains("requires_grad_()"), Error);
}

TEST_CASE("slice clamps its ends, and is a view") {
  const Tensor x = counting();
  CHECK(values_of(x.slice(1, 1, 100, 2)) == std::vector<double>{1, 3, 5, 7, 9, 11});
  CHECK(values_of(x.slice(0, -1)) == std::vector<double>{8, 9, 10, 11});
  CHECK(x.slice(-1, 3, 1).shape() == Shape{3, 0});
  CHECK(x.slice(0, 0, INT64_MAX).shape() == x.shape());
  x.slice(0, none, 2).zero_();
  CHECK(x.index({Slice(), 0}).sum().item<double>() == 8);
  CHECK_THROWS_WITH_AS(x.slice(0, 0, 2, 0), Contains("slice: "), Error);
}

TEST_CASE("topk takes its options in order") {
  const Tensor x = counting();
  CHECK(values_of(x.topk(1, 0).values) == std::vector<double>{8, 9, 10, 11});
  CHECK(values_of(topk(x, 1, 1, false).values) == std::vector<double>{0, 4, 8});
  CHECK(x.topk(1, {}).values.shape() == Shape{3, 1});
}

TEST_CASE("every reduction takes keepdim by name") {
  const Tensor x = counting();
#define BOTH(name) x.name(1, {.keepdim = true}), name(x, 1, {.keepdim = true})
  for (const Tensor& y : {BOTH(sum),
                          BOTH(mean),
                          BOTH(prod),
                          BOTH(nansum),
                          BOTH(nanmean),
                          BOTH(amax),
                          BOTH(amin),
                          BOTH(argmax),
                          BOTH(argmin),
                          BOTH(all),
                          BOTH(any),
                          BOTH(count_nonzero),
                          BOTH(logsumexp),
                          BOTH(var),
                          x.std(1, {.keepdim = true}),
                          x.norm(2, 1, {.keepdim = true}),
                          norm(x, 2, 1, {.keepdim = true}),
                          quantile(x, 0.5, 1, {.keepdim = true}),
                          nanquantile(x, 0.5, 1, {.keepdim = true}),
                          linalg::vector_norm(x, 2, 1, {.keepdim = true}),
                          linalg::norm(x, {}, 1, {.keepdim = true}),
                          sum_out(x.new_zeros({3, 1}), x, 1, {.keepdim = true})}) {
    CHECK(y.shape() == Shape{3, 1});
  }
  for (const ValuesAndIndices& y : {BOTH(max), BOTH(min), BOTH(median)})
    CHECK(y.values.shape() == Shape{3, 1});
#undef BOTH
  CHECK(linalg::matrix_norm(x, 1, {0, 1}, {.keepdim = true}).shape() == Shape{1, 1});
  CHECK(x.sum(1, {.keepdim = false}).shape() == Shape{3});

  static_assert(!TakesLoneFlagInVar<Tensor>);
  CHECK(equal(x.var(1, false, true), x.new_full({3, 1}, 1.25)));
  CHECK(equal(x.std(1, true, false), x.std(1)));
}

TEST_CASE("a scaled term is computed in the dtype of the sum") {
  const DeviceScope scope(test::test_device());
  CHECK(values_of(tensor({1.0, 2.0}).add_(tensor({3.0, 4.0}), -0.5)) == std::vector{-0.5, 0.0});
  CHECK(values_of(tensor({1, 2}).sub(3, 2)) == std::vector{-5.0, -4.0});
  CHECK(values_of(ones({1}).addcdiv_(tensor({3}), tensor({2}), 3)) == std::vector{5.5});
  const Tensor bytes = full({1}, 200, uint8);
  CHECK(zeros({1}).add(bytes, 2).item<double>() == 400);
  CHECK(zeros({1}).addcmul(bytes, bytes).item<double>() == 40'000);

  for (const int64_t size : {3, 200'000}) {
    const Tensor g = full({size}, 512, float16);
    CHECK(g.addcmul(g, g).dtype() == float16);
    CHECK(equal(full({size}, -32768, float16).add_(g, 128), g * 64));
    CHECK(equal(zeros({size}, float16).addcmul_(g, g, 1.0 / 512), g));
  }

  const Tensor whole = ones({2}, int32);
  CHECK(whole.add(whole, 2).dtype() == int32);
  CHECK_THROWS_WITH_AS(whole.add_(whole, 0.5), Contains("add_: operands of int32"), Error);
  CHECK_THROWS_WITH_AS(whole.addcdiv(whole, whole), Contains("addcdiv: "), Error);
  CHECK_THROWS_WITH_AS(whole.addcmul_(whole, ones({3}, int32)), Contains("addcmul_: "), Error);
  CHECK(values_of(whole) == std::vector{1.0, 1.0});
}

TEST_CASE("a scaled term may read the tensor that it updates") {
  for (const int64_t size : {2, 400}) {
    const Tensor x = arange(size * size, {float32, test::test_device()}).reshape({size, size});
    const Tensor expected = x + 2 * x.t().clone();
    CHECK(equal(x.add_(x.t(), 2), expected));
  }
}

TEST_CASE("index_copy and index_fill with repeated indices") {
  const DeviceScope scope(test::test_device());
  const Tensor ids = tensor({2, 0, 2});
  const Tensor x = ones({4}).requires_grad_();
  const Tensor source = tensor({5.0, 6.0, 7.0}).requires_grad_();
  const Tensor copied = x.index_copy(0, ids, source);
  CHECK(values_of(copied) == std::vector<double>{6, 1, 7, 1});
  copied.sum().backward();
  CHECK(values_of(x.grad()) == std::vector<double>{0, 1, 0, 1});
  CHECK(values_of(source.grad()) == std::vector<double>{0, 1, 1});

  const Tensor value = tensor(9.0).requires_grad_();
  const Tensor filled = zeros({2, 4}).index_fill_(1, tensor({2, 0, -2}), value);
  CHECK(values_of(filled) == std::vector<double>{9, 0, 9, 0, 9, 0, 9, 0});
  filled.sum().backward();
  CHECK(value.grad().item<double>() == 4);

  const Tensor y = zeros({4});
  CHECK(equal(y.index_fill(0, zeros({0}, int64), 1), y));
  // A GPU and the engine report it at the next wait.
  const Tensor z = zeros({4});
  CHECK_THROWS_WITH_AS((z.index_fill_(0, tensor({1, -5}), 1), wait_all()), Contains("-5"), Error);
  CHECK_THROWS_WITH_AS(y.index_fill_(0, ids, ones({3})), Contains("index_copy"), Error);
  CHECK_THROWS_WITH_AS(y.index_copy_(0, ids, ones({2})), Contains("index_copy_: "), Error);
  CHECK_THROWS_AS(zeros({}).index_fill(0, tensor({0}), 1), Error);
  CHECK(values_of(y) == std::vector<double>(4));
}

TEST_CASE("Linear takes its bias by name") {
  CHECK_FALSE(nn::Linear(2, 3, {.bias = false}).bias.defined());
  CHECK_FALSE(nn::LazyLinear(3, {.bias = false}).bias.defined());
  CHECK(nn::Linear(2, 3, {.bias = true}).bias.shape() == Shape{3});
}
