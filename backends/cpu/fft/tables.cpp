#include <spool/backends/cpu/fft/line_plan.h>
#include <spool/backends/cpu/fft/loops.h>
#include <spool/backends/cpu/fft/tables.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>

namespace spool::detail::cpu::fourier {
namespace {

/// The first `count` roots of this order whose powers are `power_of(0)`, `power_of(1)`...
template <class T, class PowerOf>
Table<T> roots_of_unity(int64_t count, int64_t order, const PowerOf& power_of) {
  Table<T> roots(count);
  parallel_for(count, grain_for(32), [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) roots[k] = root_of_unity<T>(power_of(k), order);
  });
  return roots;
}

/// A length from `least` to a fifth more that is mostly a power of two, and so fills whole blocks.
int64_t fast_length(int64_t least) {
  int64_t best = INT64_MAX;
  for (const int64_t odd : {1, 3, 5, 7, 9}) {
    best = std::min<int64_t>(best, odd * std::bit_ceil<uint64_t>(ceil_div(least, odd)));
  }
  return best;
}

}  // namespace

template <class T>
Complex<T> root_of_unity(int64_t power, int64_t order) {
  // Whole quarter turns are taken out in integers, which leaves an angle of at most pi / 4.
  const int64_t quarters = (8 * power + order) / (2 * order);
  const double rest =
      static_cast<double>(4 * power - quarters * order) / static_cast<double>(order);
  const auto cosine = static_cast<T>(std::cos(rest * (std::numbers::pi / 2)));
  const auto sine = static_cast<T>(std::sin(rest * (std::numbers::pi / 2)));
  const Complex<T> turned[] = {{cosine, -sine}, {-sine, -cosine}, {-cosine, sine}, {sine, cosine}};
  return turned[quarters % 4];
}

std::vector<int> radices_of(int64_t length) {
  int twos = std::countr_zero(static_cast<uint64_t>(length));
  length >>= twos;
  std::vector<int> radices;
  for (int prime = 3; prime <= max_radix; prime += 2) {
    for (; length % prime == 0; length /= prime) radices.push_back(prime);
  }
  // The last pass has no twiddles, so it saves the most with the largest radix.
  if (twos == 1) radices.insert(radices.begin(), 2);
  for (; twos > 1 && twos % 3 != 0; twos -= 2) radices.push_back(4);
  radices.insert(radices.end(), twos / 3, 8);
  return radices;
}

bool is_smooth(int64_t length) {
  const std::vector<int> radices = radices_of(length);
  return std::accumulate(radices.begin(), radices.end(), int64_t{1}, std::multiplies()) == length;
}

template <class T>
RealTwiddles<T>::RealTwiddles(int64_t length)
    : values(roots_of_unity<T>(length / 4 + 1, length, std::identity())) {}

template <class T>
Chirp<T>::Chirp(int64_t length)
    : values(roots_of_unity<T>(
          length, 2 * length,
          [&](__int128_t k) { return static_cast<int64_t>(k * k % (2 * length)); })),
      spectrum(fast_length(2 * length - 1), Complex<T>(0)) {
  const int64_t padded = padded_length();
  for (int64_t k = 0; k < length; ++k) spectrum[k] = spectrum[k == 0 ? 0 : padded - k] = values[k];
  const Lines<T> line = {&spectrum[0].re};
  const auto scale = static_cast<T>(1.0 / static_cast<double>(padded));
  LinePlan<T>(padded).transform(line.conjugated(), line.times(scale, -scale));
}

template Complex<float> root_of_unity(int64_t, int64_t);
template Complex<double> root_of_unity(int64_t, int64_t);
template struct RealTwiddles<float>;
template struct RealTwiddles<double>;
template struct Chirp<float>;
template struct Chirp<double>;

}  // namespace spool::detail::cpu::fourier
