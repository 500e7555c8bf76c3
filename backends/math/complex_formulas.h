#pragma once

// The elementwise formulas on one complex number. Each has the id of its real counterpart.

#include <spool/backends/math/formulas.h>

#include <array>
#include <limits>

namespace spool::detail::formula {

// Those that have no real counterpart.
struct Conj;
struct Angle;
struct Sgn;
struct MulConj;
struct AddTimesI;
struct Rectangular;
struct Polar;
using ComplexOnly = List<Conj, Angle, Sgn, MulConj, AddTimesI, Rectangular, Polar>;

/// What `kernel::ComplexMap::formula` holds for F.
template <class F>
inline constexpr int complex_id = All::index_of<F>() < All::size
                                      ? All::index_of<F>()
                                      : All::size + ComplexOnly::index_of<F>();

inline constexpr int complex_id_count = All::size + ComplexOnly::size;

/// `none` is for a formula that has no meaning for complex numbers.
enum class ComplexResult : uint8_t { none, complex, real, truth };

namespace on_complex {
#define SPOOL_COMPLEX_INLINE SPOOL_HOST_DEVICE
#define SPOOL_COMPLEX_CALL [[gnu::noinline]] SPOOL_HOST_DEVICE
#include <spool/backends/math/complex_definitions.inc>
#undef SPOOL_COMPLEX_CALL
#undef SPOOL_COMPLEX_INLINE
}  // namespace on_complex

struct ComplexTraits {
  ComplexResult result = ComplexResult::none;
  int arity = 0;
};

template <class... F>
constexpr std::array<ComplexTraits, complex_id_count> complex_traits_by_id(List<F...> /*all*/) {
  std::array<ComplexTraits, complex_id_count> traits;
  ((traits[F::id] = {F::result, F::arity}), ...);
  return traits;
}

inline ComplexTraits complex_traits(int id) {
  static constexpr auto traits = complex_traits_by_id(on_complex::All());
  return traits[id];
}

}  // namespace spool::detail::formula
