// Results must not depend on OpenMP's state, on a fork, or on the program's other threads.

#include <doctest/doctest.h>
#include <omp.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "tests/backends/cpu/support.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;

namespace {

/// A call into each library: oneDNN's convolution and, without AVX2, its product and the BLAS's.
class LibraryCalls {
 public:
  bool are_right() const {
    return convolution_.is_right() && product_.is_right() && product_.is_right(float64);
  }

 private:
  Checked convolution_ = checked_conv2d({4, 32, 16, 16}, {32, 32, 3, 3});
  Checked product_ = {{{400, 390}, {390, 410}},
                      [](const std::vector<Tensor>& t) { return matmul(t[0], t[1]); }};
};

}  // namespace

TEST_CASE("ops are right inside an OpenMP region, and leave OpenMP's thread count alone") {
  const ThreadCount count(3);
  const LibraryCalls calls;
  omp_set_num_threads(5);
  CHECK(calls.are_right());
  CHECK(omp_get_max_threads() == 5);

  std::atomic<int> right = 0;
#pragma omp parallel for num_threads(2)
  for (int i = 0; i < 4; ++i) right += calls.are_right() ? 1 : 0;
  CHECK(right == 4);
}

TEST_CASE("the program's own threads may call the libraries at once") {
  const ThreadCount count(3);
  const LibraryCalls calls;
  std::atomic<int> right = 0;
  std::vector<std::thread> users(4);
  for (std::thread& user : users) user = std::thread([&] { right += calls.are_right() ? 1 : 0; });
  for (std::thread& user : users) user.join();
  CHECK(right == 4);
}

TEST_CASE("a forked child may use threads, and starts only spool's" * doctest::skip(is_emulated)) {
  const ThreadCount count(2);
  const LibraryCalls calls;
  REQUIRE(calls.are_right());
  CHECK(holds_in_child([] { return get_num_threads() == 1; }));
  for (const int threads : {1, 2, 3}) {
    CAPTURE(threads);
    CHECK(holds_in_child([&] {
      set_num_threads(threads);
      return calls.are_right() &&
             std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}) == threads;
    }));
  }
}

// A sanitizer's own allocator does not survive such a fork.
TEST_CASE("a child may run ops that another thread was running at the fork" *
          doctest::skip(is_sanitized || is_emulated)) {
  const Checked convolution = checked_conv2d({4, 32, 16, 16}, {32, 32, 3, 3});
  std::atomic<bool> is_over = false;
  std::thread planner([&] {
    for (int64_t width = 0; !is_over; ++width) {
      conv2d(ones({1, 32, 16, 64 + width % 300}), ones({32, 32, 3, 3}));
    }
  });
  std::thread allocator([&] {
    while (!is_over) empty({1 << 14});
  });
  const auto refreshes_a_view = [] {
    const Tensor x = ones({4}).requires_grad_();
    const Tensor doubled = x * 2;
    const Tensor view = doubled.view({2, 2});
    doubled.mul_(2);
    view.sum().backward();
    return x.grad().sum().item<float>() == 16;
  };
  std::thread tape([&] {
    while (!is_over) refreshes_a_view();
  });
  bool is_right = true;
  for (int round = 0; round < 40 && is_right; ++round) {
    is_right = holds_in_child([&] { return convolution.is_right() && refreshes_a_view(); });
  }
  is_over = true;
  planner.join();
  allocator.join();
  tape.join();
  CHECK(is_right);
}
