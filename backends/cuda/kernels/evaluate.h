#pragma once

// Formulas are chosen inside a kernel, by a branch that all threads take alike, since a kernel for
// each formula and dtype would take many minutes to build.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/formulas.h>

#include <tuple>

namespace spool::detail::gpu {

/// Formulas of one or two inputs have kernels of their own, which use fewer registers.
SPOOL_HOST_DEVICE constexpr int slots_for(int arity) {
  return arity <= 2 ? 2 : kernel::Map::max_arity;
}

/// Overwrites the first pack with the results. A bool, taken or given, is held as a T.
template <class F, class T, int Width, int Slots>
SPOOL_DEVICE void apply_formula([[maybe_unused]] Pack<T, Width> (&x)[Slots]) {
  if constexpr (formula::accepts<F, T> && slots_for(F::arity) == Slots) {
    SPOOL_UNROLL
    for (int i = 0; i < Width; ++i) {
      if constexpr (F::arity == 1) {
        x[0][i] = F::apply(x[0][i]);
      } else if constexpr (F::arity == 2) {
        x[0][i] = F::apply(x[0][i], x[1][i]);
      } else if constexpr (F::arity == 3) {
        x[0][i] = F::apply(x[0][i], x[1][i], x[2][i]);
      } else {
        x[0][i] = F::apply(x[0][i], x[1][i], x[2][i], x[3][i]);
      }
    }
  }
}

/// Finds the formula among those from `Low` up to `High` by bisection. nvcc would try them in turn.
template <int Low, int High, class T, int Width, int Slots, class... F>
SPOOL_DEVICE void evaluate([[maybe_unused]] int id, Pack<T, Width> (&x)[Slots],
                           [[maybe_unused]] formula::List<F...> all) {
  constexpr int middle = (Low + High) / 2;
  if constexpr (Low == middle) {
    apply_formula<std::tuple_element_t<Low, std::tuple<F...>>>(x);
  } else if (id < middle) {
    evaluate<Low, middle>(id, x, all);
  } else {
    evaluate<middle, High>(id, x, all);
  }
}

}  // namespace spool::detail::gpu
