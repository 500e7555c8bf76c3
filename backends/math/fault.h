#pragma once

#include <spool/tensor/error.h>

#include <cstdint>
#include <string>

namespace spool::detail {

/// A bad value that a kernel found in its input. The CPU throws it at once. A GPU kernel stores it,
/// and the next wait throws it.
struct Fault {
  enum class Kind : int { none, index, target, division };

  Kind kind = Kind::none;
  const char* op = nullptr;
  /// An index or a target, which should have been from `lowest` to `size` - 1.
  int64_t value = 0;
  int64_t size = 0;
  int64_t lowest = 0;
};

/// Throws an Error whose message ends with `suffix`.
[[noreturn, gnu::cold, gnu::noinline]] inline void throw_fault(const Fault& fault,
                                                               const char* suffix = "") {
  std::string problem = "integer division by zero; check the divisor, or use a floating dtype";
  if (fault.kind == Fault::Kind::index) {
    problem = "index " + std::to_string(fault.value) + " is out of range for an axis of size " +
              std::to_string(fault.size) + "; it must be from " + std::to_string(fault.lowest) +
              " to " + std::to_string(fault.size - 1);
  } else if (fault.kind == Fault::Kind::target) {
    problem = "target " + std::to_string(fault.value) + " is out of range for " +
              std::to_string(fault.size) + " classes; number the classes from 0";
  }
  throw Error(fault.op + (": " + problem) + suffix);
}

}  // namespace spool::detail
