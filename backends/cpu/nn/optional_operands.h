#pragma once

// The elements of an operand, or null if it is absent.

#include <spool/backends/family.h>

namespace spool::detail::cpu {

template <class T>
const T* input(const Operands& operands, size_t i) {
  return operands.has_in(i) ? operands.in(i).as<T>() : nullptr;
}

template <class T>
T* output(const Operands& operands, size_t i) {
  return operands.has_out(i) ? operands.out(i).as<T>() : nullptr;
}

}  // namespace spool::detail::cpu
