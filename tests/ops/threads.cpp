// Results must not depend on the thread count, or on other callers of the thread pool.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <atomic>
#include <thread>
#include <vector>

#include "tests/support/device.h"
#include "tests/support/thread_count.h"

using namespace spool;
using test::ThreadCount;

TEST_CASE("spool's own products give the same bits at any thread count") {
  manual_seed(0);
  for (const Shape& size : {Shape{1, 700, 300}, Shape{13, 200, 600}, Shape{130, 70, 140},
                            Shape{40, 40, 2100}, Shape{200, 10, 300}}) {
    for (const int flips : {0, 1, 2, 3}) {
      CAPTURE(size);
      CAPTURE(flips);
      const Tensor a = flips & 1 ? randn({size[2], size[0]}).t() : randn({size[0], size[2]});
      const Tensor b = flips & 2 ? randn({size[1], size[2]}).t() : randn({size[2], size[1]});
      const auto product_on = [&](int threads) {
        const ThreadCount count(threads);
        return matmul(a, b);
      };
      const Tensor alone = product_on(1);
      for (const int threads : {2, 3, 6}) CHECK(equal(product_on(threads), alone));
    }
  }
}

TEST_CASE("several threads may each run threaded ops at once") {
  const ThreadCount count(3);
  constexpr int64_t length = 100003;
  constexpr int rounds = 50;
  std::atomic<int> right = 0;
  std::vector<std::thread> users;
  for (int step = 1; step <= 3; ++step) {
    users.emplace_back([&right, step] {
      Tensor x = zeros({length});
      for (int round = 1; round <= rounds; ++round) {
        x += step;
        right += x.sum().item<double>() == doctest::Approx(length * round * step).epsilon(1e-7);
      }
    });
  }
  for (std::thread& user : users) user.join();
  CHECK(right == 3 * rounds);
}

TEST_CASE("a threaded op rethrows a worker's exception on its caller") {
  Tensor index = zeros({200000}, {int64});
  index[199999] = 9;
  for (const int threads : {1, 2, 5}) {
    const ThreadCount count(threads);
    CHECK_THROWS_WITH_AS(ones({3}).gather(0, index).wait_to_read(), doctest::Contains("index 9"),
                         Error);
  }
}

// Nothing frees the workspace of that last product, which a leak checker would report.
TEST_CASE("a product may run while its thread's variables are being destroyed" *
          doctest::skip(test::is_sanitized)) {
  static constexpr auto total = [] {
    return matmul(ones({20, 512}), ones({400, 512}).t()).amax().item<float>();
  };
  static float late_total = 0;
  struct Late {
    ~Late() { late_total = total(); }
  };
  std::thread([] {
    thread_local const Late late;
    CHECK(total() == 512);
  }).join();
  CHECK(late_total == 512);
}
