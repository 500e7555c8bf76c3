// This program never touches a GPU itself. Each case forks a child that loads one backend.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include "tests/backends/cuda/child.h"

using namespace spool;
using namespace spool::test;
using doctest::Contains;

namespace {

std::string sum_on_gpu() {
  try {
    return std::to_string(ones({3}).to(Device::cuda(0)).sum().item<int>());
  } catch (const Error& error) {
    return error.message();
  }
}

doctest::String with_backend(const char* path,
                             const std::function<std::string()>& action = sum_on_gpu) {
  const std::string result = result_in_child([&] {
    setenv("SPOOL_CUDA_LIBRARY", path, 1);
    return action();
  });
  return result.c_str();
}

}  // namespace

TEST_CASE("a child of a process that never touched a GPU can use one") {
  CHECK(with_backend(EMULATION) == "3");
}

TEST_CASE("each reason for which a backend does not load has its own message") {
  CHECK(with_backend("/nowhere/libspool_cuda.so") == Contains("/libspool_cuda.so was not found"));
  CHECK(with_backend("libspool_nothing.so") == Contains("libspool_nothing.so was not found"));
  CHECK(with_backend("libm.so.6") == Contains("is not the CUDA backend"));
  CHECK(with_backend(STALE) == Contains("was built from other sources"));
  CHECK(with_backend(UNRESOLVED) == Contains("did not load"));
  CHECK(with_backend(UNRESOLVED) == Contains("function_of_another_version"));
  CHECK(with_backend(DEPENDENT) == Contains("did not load (libspool_fake_dependency.so"));
  CHECK(with_backend(EMPTY) == Contains("cuda:0 is not available: the backend's own reason"));
}

TEST_CASE("a child keeps its parent's reason for having no GPU") {
  const auto fork_after_counting = [] {
    return device_count(DeviceType::cuda) == 0 ? result_in_child(sum_on_gpu) : "a GPU was found";
  };
  CHECK(with_backend(EMPTY, fork_after_counting) == Contains("the backend's own reason"));
}
