#include "tests/support/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace spool::test {

Sampler::Sampler(uint64_t seed, int64_t most_elements)
    : Random(seed), most_elements_(most_elements) {
  // Most calls are large, since the fixed samples cover the small ones.
  elements_ = size(chance(0.25) ? 8 : most_elements / 8, most_elements);
}

int64_t Sampler::size(int64_t low, int64_t high) {
  if (high <= low) return low;
  auto size = static_cast<int64_t>(std::exp(uniform(std::log(low), std::log(high + 1))));
  if (size > 6 && chance(0.4)) {
    const int64_t nearby = chance(0.5) ? static_cast<int64_t>(std::bit_floor<uint64_t>(size + 2))
                                       : (size + 8) / 16 * 16;
    if (nearby > 0) size = nearby + one_of({-1, 0, 0, 0, 1});
  }
  return std::clamp(size, low, high);
}

Shape Sampler::shape(int64_t rank, int64_t count) {
  Shape shape = Shape::filled(rank, 1);
  int64_t axes_left = rank;
  for (const int64_t axis : permutation(rank)) {
    // Twice the even share, so that both square and very long shapes occur.
    const double most = std::pow(count, std::min(1.0, 2.0 / static_cast<double>(axes_left)));
    const int64_t least = --axes_left == 0 ? count / 2 + 1 : 1;
    shape[axis] = size(least, std::llround(most));
    count = std::max<int64_t>(count / shape[axis], 1);
  }
  return shape;
}

Shape Sampler::broadcast_from(Shape shape) {
  for (int64_t& size : shape) {
    if (chance(0.35)) size = 1;
  }
  while (!shape.empty() && chance(0.3)) shape.erase(0);
  return shape;
}

std::vector<int64_t> Sampler::permutation(int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[integer(0, i)]);
  return order;
}

}  // namespace spool::test
