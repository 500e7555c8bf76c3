#pragma once

// The roots of unity that transforms multiply by.

#include <spool/tensor/complex.h>

#include <cstdint>
#include <vector>

namespace spool::detail::cpu::fourier {

template <class T>
using Table = std::vector<Complex<T>>;

template <class... T>
int64_t bytes_in(const std::vector<T>&... tables) {
  return static_cast<int64_t>(((tables.capacity() * sizeof(T)) + ...));
}

/// exp(-2 pi i `power` / `order`) for a `power` below the order, as accurate for any order.
template <class T>
Complex<T> root_of_unity(int64_t power, int64_t order);

/// The radices of a transform's passes, or fewer than make up `length` if it is not smooth.
std::vector<int> radices_of(int64_t length);
/// Whether no prime factor is above `max_radix`.
bool is_smooth(int64_t length);

/// What untangles the transform of a real line.
template <class T>
struct RealTwiddles {
  explicit RealTwiddles(int64_t length);
  int64_t bytes() const { return bytes_in(values); }

  Table<T> values;
};

/// Bluestein's method: to transform a line, multiply it by `values`, pad it with zeros, convolve it
/// with the conjugates of `values`, and multiply it by `values` again.
template <class T>
struct Chirp {
  explicit Chirp(int64_t length);
  int64_t padded_length() const { return static_cast<int64_t>(spectrum.size()); }
  int64_t bytes() const { return bytes_in(values, spectrum); }

  Table<T> values;
  /// The conjugate of the filter's transform, divided by the padded length.
  Table<T> spectrum;
};

}  // namespace spool::detail::cpu::fourier
