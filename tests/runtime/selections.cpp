// X[mask] and X[ids] read nothing until they are used: see Note [Unread selections].

#include <doctest/doctest.h>

#include <atomic>
#include <thread>

#include "tests/runtime/fusion.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;

namespace {

using Names = std::vector<std::string>;
using Values = std::vector<float>;

Values values(const Tensor& x) { return x.to_vector<float>(); }

}  // namespace

TEST_CASE("on any device, an assignment through a mask or ids launches only the write") {
  const DeviceScope scope(test_device());
  Tensor x = zeros({3, 2});
  const Tensor mask = tensor({{true, false}, {false, false}, {false, true}});
  const Tensor rows = tensor({false, true, false});
  const Tensor ids = tensor({0, -1});
  const Tensor row = tensor({5.0, 6.0});
  const Tensor four = tensor(4.0);
  CHECK(passes_of([&] { x[ids] = row; }) == Names{"index"});
  CHECK(passes_of([&] { x[mask] = 1; }) == Names{"masked_fill"});
  CHECK(passes_of([&] { x[rows] = four; }) == Names{"masked_fill"});
  CHECK(values(x) == Values{1, 6, 4, 4, 5, 1});
}

TEST_CASE("on any device, a selection that has been read holds only its own elements") {
  const DeviceScope scope(test_device());
  const int64_t before = memory_stats(test_device()).allocated_bytes;
  Tensor big = arange(1 << 18).to(float32);
  SUBCASE("as it is") {}
  SUBCASE("after a pointer was taken") { big.data_ptr(); }
  auto few = big[big < 3];
  auto first = big[tensor({1})];
  big = {};
  CHECK(values(few) == Values{0, 1, 2});
  CHECK(first.numel() == 1);
  CHECK(memory_stats(test_device()).allocated_bytes - before < 4096);
}

TEST_CASE("on any device, selections that are kept unread do not keep their sources") {
  const DeviceScope scope(test_device());
  const Tensor ids = tensor({1, 2});
  const int64_t before = memory_stats(test_device()).allocated_bytes;
  std::vector<Tensor> parts;
  for (int i = 0; i < 4; ++i) {
    Tensor big = full({1 << 18}, i);
    if (i == 2) big.data_ptr();
    parts.push_back(big[ids]);
  }
  CHECK(memory_stats(test_device()).allocated_bytes - before < 8192);
  CHECK(values(cat(parts)) == Values{0, 0, 1, 1, 2, 2, 3, 3});
}

TEST_CASE("the right side of an assignment may allocate and select") {
  Tensor x = zeros({4096, 2});
  Tensor y = ones({4096, 2});
  const Tensor ids = arange(2048);
  x[ids] = y[ids] * 2 + ones({2048, 2});
  x[ids + 2048] = y[ids];
  x[ids] += y[ids];
  CHECK(x.sum().item<int>() == 4096 * (4 + 1));
}

TEST_CASE("a mask of rows may change between its write and backward") {
  const Tensor leaf = ones({2, 2}).requires_grad_();
  const Tensor value = tensor(5.0).requires_grad_();
  Tensor x = leaf * 1;
  const Tensor rows = tensor({true, false});
  const Tensor last = tensor({{false, false}, {false, true}});
  x[rows] = 0;
  x[last] = value;
  rows.fill_(false);
  last.fill_(true);
  x.sum().backward();
  CHECK(values(leaf.grad()) == Values{0, 0, 1, 0});
  CHECK(value.grad().item<float>() == 1);
}

TEST_CASE("a mask of long rows writes those rows") {
  Tensor x = ones({512, 256});
  x[arange(512) % 100 == 7] = 3;
  x[arange(512) == 0] = tensor(0.0);
  CHECK(x.sum().item<int>() == (511 + 6 * 2) * 256);
  CHECK(x[{107, 255}].item<int>() == 3);
}

TEST_CASE("another thread's wait_all reads no selection that is being assigned to") {
  std::atomic<bool> is_done{false};
  std::thread waiter([&] {
    while (!is_done) wait_all();
  });
  Tensor mask = zeros({4096}, {.dtype = bool_});
  for (int i = 0; i < 200; ++i) {
    mask.fill_(true);
    mask[mask] = false;
  }
  is_done = true;
  waiter.join();
  CHECK_FALSE(mask.any().item<bool>());
}

TEST_CASE("a bad id from an AsyncScope fails one wait and each use, and no write") {
  Tensor x = zeros({3});
  Tensor picked;
  {
    const AsyncScope async;
    picked = x[tensor({7})];
  }
  CHECK_THROWS_WITH_AS(wait_all(), doctest::Contains("index"), Error);
  CHECK_NOTHROW(wait_all());
  CHECK_NOTHROW(x.add_(1));
  CHECK_THROWS_WITH_AS(values(picked), doctest::Contains("index"), Error);
}

TEST_CASE("a selection has the values and the history of its []") {
  Tensor x = tensor({1.0, 2.0, 3.0});
  Tensor ids = tensor({0, 2});
  const auto picked = x[ids];
  SUBCASE("the source is written") { x.mul_(2); }
  SUBCASE("the ids are written") { ids[0] = 1; }
  SUBCASE("through a pointer") { x.data_ptr<float>()[0] = 9; }
  SUBCASE("through the same selection") { Indexed(picked).operator=(0); }
  SUBCASE("it requires grad later") { x.requires_grad_(); }
  CHECK(values(picked) == Values{1, 3});
  CHECK_FALSE(picked.requires_grad());

  Tensor leaf = tensor({1.0, 2.0, 3.0}).requires_grad_();
  const auto recorded = leaf[leaf > 1];
  {
    const NoGrad no_grad;
    std::thread other([&] { CHECK(recorded.numel() == 2); });
    CHECK(recorded.size(0) == 2);
    other.join();
  }
  recorded.sum().backward();
  CHECK(values(leaf.grad()) == Values{0, 1, 1});
}

TEST_CASE("a bad selection throws at its [], and one that was read is no longer a target") {
  Tensor x = zeros({3, 2});
  for (const Tensor& index :
       {tensor({3}), tensor({{0, 0}, {0, -4}}).t(), tensor({0.5}), tensor({true})}) {
    CHECK_THROWS_WITH_AS(x[index], doctest::Contains("index: "), Error);
  }
  CHECK_THROWS_AS((x[{tensor({0, 1}), tensor({0, 1, 1})}]), Error);
  auto picked = x[tensor({0})];
  CHECK(picked.numel() == 2);
  CHECK_THROWS_WITH_AS(std::move(picked) = 1, doctest::Contains("would be lost"), Error);
  auto rebound = x[tensor({0})];
  static_cast<Tensor&>(rebound) = x;
  CHECK_THROWS_WITH_AS(std::move(rebound) = 1, doctest::Contains("would be lost"), Error);
}
