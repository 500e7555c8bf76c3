// Forms of weights that are kept between calls.

#include <doctest/doctest.h>
#include <spool/io/interchange.h>
#include <spool/ops/weight_cache.h>
#include <spool/spool.h>

#include <atomic>
#include <thread>
#include <vector>

using namespace spool;
using detail::weight_cache_bytes;

namespace {

/// Twice the weight, if that is kept.
Tensor kept(const Tensor& weight, int64_t bytes = 64) {
  return detail::cached_form(weight, {"doubled", {}, bytes}, [&] { return weight * 2; });
}

bool is_kept_at_second_request(const Tensor& weight) {
  const NoGrad no_grad;
  kept(weight);
  const Tensor form = kept(weight);
  return form.defined() && equal(form, weight * 2);
}

bool is_never_stale(const Tensor& weight) {
  const NoGrad no_grad;
  bool is_right = true;
  for (int call = 0; call < 3; ++call) {
    const Tensor form = kept(weight);
    is_right = is_right && (!form.defined() || equal(form, weight * 2));
  }
  return is_right;
}

}  // namespace

TEST_CASE("weight cache: a form is made once, at the second request, and ends with its storage") {
  const int64_t before = weight_cache_bytes();
  Tensor weight = randn({4, 4});
  int made = 0;
  const auto request = [&](const Shape& options) {
    return detail::cached_form(weight, {"counted", options, 64}, [&] { return weight + ++made; });
  };
  CHECK(!request({1}).defined());
  for (int call = 0; call < 3; ++call) CHECK(equal(request({1}), weight + 1));
  CHECK(!request({2}).defined());
  CHECK(made == 1);
  CHECK(weight_cache_bytes() == before + 64);
  weight = Tensor();
  CHECK(weight_cache_bytes() == before);
}

TEST_CASE("weight cache: each view has its own form, and sees writes through the others") {
  const Tensor weight = randn({4, 4});
  for (const Tensor& view : {weight, weight.t(), weight[0], weight[1], weight.view({2, 8})}) {
    CHECK(is_kept_at_second_request(view));
  }
  weight.t()[2].fill_(7);
  CHECK(is_never_stale(weight));
  CHECK(is_never_stale(weight[1]));
}

TEST_CASE("weight cache: a temporary's buffer may be reused") {
  Tensor weight = randn({100, 100});
  CHECK(is_kept_at_second_request(weight));
  weight = std::move(weight) + 1;
  CHECK(is_never_stale(weight));
}

TEST_CASE("weight cache: exposed and borrowed memory has no form") {
  std::vector<float> values(16, 1);
  CHECK(!is_kept_at_second_request(from_blob(values.data(), {4, 4})));

  const int64_t before = weight_cache_bytes();
  const Tensor by_pointer = randn({4, 4});
  const Tensor by_accessor = randn({4, 4});
  const Tensor by_dlpack = randn({4, 4});
  CHECK(is_kept_at_second_request(by_dlpack));
  CHECK(is_kept_at_second_request(by_pointer));
  CHECK(is_kept_at_second_request(by_accessor));
  by_pointer[1].data_ptr<float>()[0] = 5;
  by_accessor.accessor<float, 2>();
  detail::export_dlpack(by_dlpack, false, nullptr);
  CHECK(!kept(by_dlpack).defined());
  CHECK(!kept(by_pointer).defined());
  CHECK(!kept(by_accessor).defined());
  CHECK(weight_cache_bytes() == before);
}

TEST_CASE("weight cache: the versions that gradcheck takes back are not trusted") {
  const Tensor weight = randn({3}, {.dtype = float64, .requires_grad = true});
  const auto f = [](const Tensor& x) {
    CHECK(is_never_stale(x));
    return x.square();
  };
  for (int writes = 0; writes < 4; ++writes) {
    CHECK(gradcheck(f, weight));
    for (int write = 0; write < writes; ++write) weight.detach().fill_(writes);
    CHECK(is_never_stale(weight));
  }
  CHECK(gradgradcheck(f, weight));
}

TEST_CASE("weight cache: a module's weight is followed through loads, steps and conversions") {
  nn::Linear layer(4, 4);
  const nn::Linear other(4, 4);
  CHECK(is_kept_at_second_request(layer.weight));
  nn::load_state_dict(layer, nn::state_dict(other));
  CHECK(is_never_stale(layer.weight));
  optim::SGD optimizer(nn::parameters(layer), {.lr = 0.1});
  layer(ones({1, 4})).sum().backward();
  optimizer.step();
  CHECK(is_never_stale(layer.weight));
  nn::to(layer, float64);
  CHECK(is_never_stale(layer.weight));
}

TEST_CASE("weight cache: a weight in training has no form") {
  const int64_t before = weight_cache_bytes();
  const Tensor weight = randn({4, 4}).requires_grad_();
  CHECK(is_kept_at_second_request(weight));
  for (int call = 0; call < 3; ++call) CHECK(!kept(weight).defined());
  for (int step = 0; step < 3; ++step) CHECK(!kept(weight.detach().add_(1)).defined());
  CHECK(weight_cache_bytes() == before);
}

TEST_CASE("weight cache: its memory is bounded, and can be returned") {
  empty_cache();
  constexpr int64_t bytes = detail::weight_cache_limit / 3;
  const std::vector<Tensor> weights = {ones({2}), ones({2}), ones({2}), ones({2})};
  for (int call = 0; call < 3; ++call) {
    for (const Tensor& weight : weights) kept(weight, bytes);
  }
  CHECK(weight_cache_bytes() == 3 * bytes);
  detail::empty_weight_cache();
  CHECK(weight_cache_bytes() == 0);

  const Tensor rows = randn({100, 2});
  for (int64_t row = 0; row < 100; ++row) CHECK(is_never_stale(rows[row]));
  CHECK(weight_cache_bytes() <= 16 * 64);
}

TEST_CASE("weight cache: threads share a form") {
  const Tensor weight = randn({64, 64});
  std::atomic<int> wrong = 0;
  for (int round = 0; round < 20; ++round) {
    weight.add_(1);
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        if (!is_never_stale(weight)) ++wrong;
        detail::empty_weight_cache();
      });
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("weight cache: queued writes are seen, and a weight may end while its form is queued") {
  const int64_t before = weight_cache_bytes();
  const Tensor total = zeros({200, 200});
  {
    const AsyncScope scope;
    for (int round = 0; round < 30; ++round) {
      const Tensor weight = zeros({200, 200});
      for (int write = 0; write < 2; ++write) {
        weight.add_(1);
        for (int call = 0; call < 3; ++call) {
          const Tensor form = kept(weight);
          total.add_(form.defined() ? form : weight * 2);
        }
      }
    }
  }
  wait_all();
  CHECK(equal(total, full({200, 200}, 30.0 * 3 * (2 + 4))));
  CHECK(weight_cache_bytes() == before);
}
