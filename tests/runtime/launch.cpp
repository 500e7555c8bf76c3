#include <doctest/doctest.h>
#include <spool/backends/kernels/attention.h>
#include <spool/backends/kernels/convolution.h>

#include <cmath>

#include "tests/runtime/probe.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;

namespace {

const std::function<void()> nothing = [] {};

struct Counter final : detail::Annotation {
  static inline std::atomic<int> alive{0};
  Counter() { ++alive; }
  ~Counter() override { --alive; }
};

}  // namespace

TEST_CASE("a family that no list names passes through every stage") {
  const Tensor source = tensor({1.0, 2.0});
  const Tensor target = empty({2});
  const Profiler profiler;
  const AsyncScope async;
  probe(target, source, nothing);
  REQUIRE(profiler.rows().size() == 1);
  CHECK(profiler.rows()[0].op == "probe");
  CHECK(profiler.rows()[0].bytes == 16);
  CHECK(target.to_vector<float>() == std::vector<float>{1, 2});

  const Tensor with_nan = tensor({1.0, std::nan("")});
  const DetectNan detect;
  CHECK_THROWS_WITH_AS(probe(target, with_nan, nothing),
                       doctest::Contains("probe: its input holds"), Error);
}

TEST_CASE("on any device, the backend says which families and dtypes it has") {
  using namespace detail;
  const Device device = test_device();
  CHECK(has_kernel<kernel::Convolution>(device, float32));
  CHECK_FALSE(has_kernel<kernel::Convolution>(device, int32));
  CHECK_FALSE(has_kernel<kernel::Attention>(device, float64));
  CHECK(has_kernel<Probe>(device, float32) == device.is_cpu());
  if (device.is_cpu()) return;
  const Tensor x = ones({2}, {.device = device});
  CHECK_THROWS_WITH_AS(probe(empty_like(x), x, nothing), doctest::Contains("has no Probe kernel"),
                       Error);
}

TEST_CASE("threads share a storage's annotation, which ends with the storage") {
  for (const int64_t size : {1, 100'000}) {
    Tensor x = empty({size});
    detail::Storage& storage = *detail::impl_of(x).storage;
    CHECK(storage.find_annotation<Counter>() == nullptr);
    Counter* theirs = nullptr;
    std::thread other([&] { theirs = &storage.annotation<Counter>(); });
    Counter* ours = &storage.annotation<Counter>();
    other.join();
    CHECK(ours == theirs);
    CHECK(Counter::alive == 1);
    x = Tensor();
    CHECK(Counter::alive == 0);
  }
}

TEST_CASE("a CUDA library built from other sources is refused" * doctest::skip()) {
  CHECK(device_count(DeviceType::cuda) == 0);
  CHECK_THROWS_WITH_AS(static_cast<void>(ones({1}).cuda()),
                       doctest::Contains("built from other sources"), Error);
}

TEST_CASE("on any device, an error found by a kernel names its op and not the one that waited") {
  const DeviceScope scope(test_device());
  const AsyncScope async;
  const auto read = [] { return index_select(ones({3}), 0, tensor({7})).sum().item<float>(); };
  CHECK_THROWS_WITH_AS(read(), doctest::Contains("index_select: index 7"), Error);
  CHECK_NOTHROW(wait_all());
}
