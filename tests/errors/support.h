#pragma once

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <string>

namespace spool::test {

/// what() of the Error that `call` throws, or a note that it threw none.
template <class Call>
std::string what_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

inline bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

}  // namespace spool::test

#define WHAT(...) spool::test::what_of([&] { static_cast<void>(__VA_ARGS__); })
