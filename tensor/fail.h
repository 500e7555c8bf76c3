#pragma once

#include <fmt/core.h>
#include <spool/tensor/error.h>

#if FMT_VERSION >= 110000  // where fmt::format left the light header
#include <fmt/format.h>
#endif

#include <string>
#include <type_traits>
#include <utility>

namespace spool::detail {

/// Lets a message take a Shape, DType, Device or Scalar as it is.
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (!std::is_arithmetic_v<T> && requires { to_string(value); }) {
    return to_string(value);
  } else {
    return (value);
  }
}

template <class... Args>
using Message = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

template <class... Args>
std::string format_message(Message<Args...> message, const Args&... args) {
  return fmt::format(message, printable(args)...);
}

/// Throws an Error. Messages read "op: what is wrong, with the values; the remedy".
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Message<Args...> message, const Args&... args) {
  throw Error(fmt::format(message, printable(args)...));
}

}  // namespace spool::detail
