// LAPACK's large calls use OpenMP's threads, and must be right whatever the caller has done.

#include <doctest/doctest.h>
#include <omp.h>

#include <atomic>
#include <numbers>
#include <thread>

#include "tests/backends/cpu/support.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;

TEST_CASE("a threaded LAPACK call is right in a region, on several threads, queued and forked" *
          doctest::skip(is_emulated)) {
  const ThreadCount count(2);
  // The second difference matrix, whose eigenvalues are known.
  const int64_t n = 640;
  const Tensor A = 2 * eye(n) - diag(ones({n - 1}), -1);
  const Tensor expected = 2 - 2 * cos(arange(1.0, n + 1.0) * (std::numbers::pi / (n + 1)));
  const auto is_right = [&] { return allclose(linalg::eigvalsh(A), expected, {.atol = 1e-4}); };

  omp_set_num_threads(5);
  const int was_dynamic = omp_get_dynamic();
  CHECK(is_right());
  CHECK((omp_get_max_threads() == 5 && omp_get_dynamic() == was_dynamic));

  std::atomic<int> right = 0;
#pragma omp parallel for num_threads(2)
  for (int i = 0; i < 2; ++i) right += is_right() ? 1 : 0;
  std::thread other([&] { right += is_right() ? 1 : 0; });
  {
    const AsyncScope scope;
    right += is_right() ? 1 : 0;
  }
  other.join();
  CHECK(right == 4);

  CHECK(holds_in_child([&] {
    set_num_threads(2);
    return is_right();
  }));
}
