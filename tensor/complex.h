#pragma once

// std::complex works wherever spool takes or gives a complex number. It is matched by its members,
// since <complex> is slow to compile.

#include <type_traits>

namespace spool {

/// std::complex, or another type that is laid out as its real part and then its imaginary part.
template <class Z>
concept ComplexNumber = requires(const Z& z) {
  Z(z.real(), z.imag());
  requires std::is_floating_point_v<typename Z::value_type>;
  requires sizeof(Z) == 2 * sizeof(typename Z::value_type);
};

namespace detail {

/// An element of a complex tensor, in the library and on a GPU.
template <class T>
struct Complex {
  using value_type = T;
  T re;
  T im;

  Complex() = default;
  constexpr Complex(T real, T imag = 0) : re(real), im(imag) {}
  constexpr T real() const { return re; }
  constexpr T imag() const { return im; }
  constexpr bool operator==(const Complex&) const = default;
};

template <class T>
struct RealPart {
  using Type = T;
};
template <ComplexNumber Z>
struct RealPart<Z> {
  using Type = typename Z::value_type;
};
/// The type of a complex number's parts, and otherwise T.
template <class T>
using RealOf = typename RealPart<T>::Type;

}  // namespace detail

}  // namespace spool
