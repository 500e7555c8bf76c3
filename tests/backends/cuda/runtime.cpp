#include <spool/spool.h>

#include <cstdlib>
#include <sstream>
#include <thread>

#include "tests/backends/cuda/compare.h"

using namespace spool;
using namespace spool::test;

TEST_CASE("runtime: copies of any size go there and back") {
  for (const int64_t size : {0, 1, 1000, 1 << 20, (1 << 20) + 1, (3 << 20) - 1, 70 << 20}) {
    const Tensor x = sample({size / 16 + 1}, uint8).repeat({16}).narrow(0, 0, size);
    check_same(x.to(gpu), x);
  }
  const Tensor strided = sample({37, 41}).t()[Slice(none, none, -2)];
  check_same(strided.to(gpu), strided);
  check_same(sample({1}).expand({5, 3}).to(gpu).t() * 0, zeros({3, 5}));
}

TEST_CASE("runtime: the source of an upload may be changed at once") {
  const Tensor host = zeros({1000});
  Tensor total = zeros({1000}, {.device = gpu});
  for (int i = 1; i <= 200; ++i) total += host.fill_(i).to(gpu);
  check_same(total, full({1000}, 20100.0));
}

TEST_CASE("runtime: gradients flow through to") {
  const Tensor x = arange(3.0).requires_grad_(true);
  x.to(gpu).pow(2).sum().backward();
  CHECK(x.grad().device().is_cpu());
  check_same(x.grad(), tensor({0.0, 2.0, 4.0}));
}

TEST_CASE("runtime: a DeviceScope makes tensors on the GPU, and they print and save") {
  const DeviceScope scope(gpu);
  const Tensor x = arange(6).reshape({2, 3}).t();
  CHECK(x.device() == gpu);
  std::ostringstream text;
  text << x;
  CHECK_MENTIONS(text.str(), "[2, 5]");
  CHECK_MENTIONS(text.str(), "cuda:0");
  check_same(deserialize(serialize(TensorMap{{"x", x}})).at("x"), x.to(Device::cpu()));
}

TEST_CASE("runtime: two GPUs exchange values and gradients" *
          doctest::skip(!is_emulated() && device_count(DeviceType::cuda) < 2)) {
  const Device other = Device::cuda(1);
  const Tensor x = arange(4.0, {.device = gpu}).requires_grad_(true);
  const int64_t before = memory_stats(other).allocated_bytes;
  const Tensor y = (x + 1).to(other).pow(2);
  CHECK(y.device() == other);
  CHECK(memory_stats(other).allocated_bytes > before);
  y.sum().backward();
  CHECK(x.grad().device() == gpu);
  check_same(x.grad(), tensor({2.0, 4.0, 6.0, 8.0}));
  CHECK_MENTIONS(error_from([&] { x + y; }), "cuda:1");
}

TEST_CASE("runtime: threads share a GPU") {
  const Tensor w = ones({64, 64}, {.device = gpu}).requires_grad_(true);
  const auto work = [&] {
    for (int i = 0; i < 50; ++i) matmul(ones({2, 64}).to(gpu), w).sum().backward();
  };
  std::thread first(work);
  std::thread second(work);
  first.join();
  second.join();
  check_same(w.grad(), full({64, 64}, 200.0));
}

TEST_CASE("errors: mixed devices and a bad device number") {
  CHECK_MENTIONS(error_from([] { ones({2}) + ones({2}, {.device = gpu}); }), "cuda:0");
  CHECK_MENTIONS(error_from([] { ones({2}, {.device = Device::cuda(99)}); }), "cuda:99");
  CHECK_MENTIONS(error_from([] { ones({2}).to(Device::cuda(-1)); }), "cuda:-1");
  CHECK(ones({2}, {.device = gpu}).sum().item<int>() == 2);
}

TEST_CASE("errors: bad values are reported once, at the next wait") {
  const DeviceScope scope(gpu);
  const Tensor x = arange(5.0);

  index_select(x, 0, tensor({1, 7}));
  CHECK_MENTIONS(error_from(wait_all),
                 "index_select: index 7 is out of range for an axis of size 5");

  index_add_(x, 0, tensor({0, 1, -9}), ones({3}));
  CHECK_MENTIONS(error_from([&] { x[0].item<float>(); }), "index -9");
  CHECK(x.to_vector<int>() == std::vector{0, 1, 2, 3, 4});

  zeros({2, 3})[{tensor({1}), tensor({-4})}].clone();
  CHECK_MENTIONS(error_from(wait_all),
                 "index -4 is out of range for an axis of size 3; it must be from -3 to 2");

  cross_entropy(zeros({2, 3}), tensor({0, 3}));
  CHECK_MENTIONS(error_from(wait_all), "target 3 is out of range for 3 classes");

  remainder(arange(100000), zeros({100000}, {.dtype = int64}));
  CHECK_MENTIONS(error_from(wait_all), "division by zero");

  CHECK(error_from(wait_all).empty());
  CHECK(x.sum().item<int>() == 10);
}

TEST_CASE("errors: the program goes on after running out of memory") {
  const int64_t before = memory_stats(gpu).allocated_bytes;
  CHECK_THROWS_AS(empty({int64_t{1} << 40}, {.device = gpu}), OutOfMemory);
  CHECK(memory_stats(gpu).allocated_bytes == before);
  CHECK(ones({1000}, {.device = gpu}).sum().item<int>() == 1000);
}

TEST_CASE("memory: freed blocks are reused, counted and can be returned" *
          doctest::skip(std::getenv("SPOOL_CUDA_NO_CACHE") != nullptr)) {
  empty_cache();
  const MemoryStats start = memory_stats(gpu);
  CHECK(start.cached_bytes == 0);
  {
    const Tensor x = empty({1 << 18}, {.device = gpu});
    CHECK(memory_stats(gpu).allocated_bytes == start.allocated_bytes + (1 << 20));
  }
  CHECK(memory_stats(gpu).cached_bytes == 1 << 20);
  empty({(1 << 18) - 100}, {.device = gpu});
  CHECK(memory_stats(gpu).cache_hits == start.cache_hits + 1);
  empty_cache();
  CHECK(memory_stats(gpu).cached_bytes == 0);
  CHECK(memory_stats(gpu).allocated_bytes == start.allocated_bytes);
}

TEST_CASE("without a GPU, asking for one says why" * doctest::skip()) {
  CHECK(device_count(DeviceType::cuda) == 0);
  const std::string message = error_from([] { ones({2}).to(gpu); });
  CHECK_MENTIONS(message, "NVIDIA driver");
}
