#pragma once

// Note [Autocast]
// An op joins with a row in the table in ops/autocast.cpp and, after its CalledOp, the line
//
//   if (autocasts()) return autocast("matmul", matmul, a, b);
//
// which converts the tensors as the row says and calls the op again with autocast off. A layer
// needs neither. An op that is composed of products must join, or hold a NoAutocast, to keep them
// from narrowing. Any other op runs as it does outside a scope.

#include <spool/autograd/autocast_state.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/tensor.h>

#include <type_traits>

namespace spool::detail {

inline bool autocasts() { return __builtin_expect(narrow_dtype.has_value(), false); }

bool widens_float16(const char* op);
/// Whether the op that the user called could overflow on this dtype, and so must compute and return
/// float32. It is true only of float16, in a scope of float16.
inline bool autocast_widens(DType dtype) {
  return autocasts() && dtype == float16 && narrow_dtype == float16 && widens_float16(called_op);
}

/// The dtype in which `op` runs on these operands, or nothing if they are to stay as they are.
std::optional<DType> autocast_target(const char* op, TensorList operands);

/// `x` as `target`, unless there is none or `x` is undefined or neither float32 nor a half.
Tensor autocast_operand(const Tensor& x, std::optional<DType> target);

/// `function(arguments...)` with autocast off, and each Tensor among them converted for `op`.
template <class Function, class... Arguments>
[[gnu::noinline]] auto autocast(const char* op, const Function& function,
                                const Arguments&... arguments) {
  const auto tensor_in = []<class T>(const T& argument) {
    if constexpr (std::is_same_v<T, Tensor>) return argument;
    return Tensor();
  };
  const std::optional<DType> target = autocast_target(op, {tensor_in(arguments)...});
  const auto converted = [target]<class T>(const T& argument) -> decltype(auto) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return autocast_operand(argument, target);
    } else {
      return argument;
    }
  };
  const NoAutocast off;
  return function(converted(arguments)...);
}

}  // namespace spool::detail
