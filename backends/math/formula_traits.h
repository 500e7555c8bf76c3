#pragma once

// The properties of a formula that is known only by its id.

#include <spool/backends/math/formulas.h>

namespace spool::detail::formula {

struct Traits {
  int arity;
  bool is_predicate;
  bool takes_mask;
  bool divides;
  bool reads_integers;
  /// It takes a few instructions, as every formula that serves integers and is not costly does.
  bool is_cheap;
};

template <class... F>
const Traits& traits_of(int id, List<F...> /*all*/) {
  static constexpr Traits traits[] = {{F::arity, F::is_predicate, F::takes_mask, F::divides,
                                       F::reads_integers, F::types != floats && !F::is_costly}...};
  return traits[id];
}

inline const Traits& traits_of(int id) { return traits_of(id, All()); }

}  // namespace spool::detail::formula
