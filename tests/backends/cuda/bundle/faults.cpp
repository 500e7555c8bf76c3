// A test program that goes wrong in each way that one can on a GPU, for test_run.py. A case does so
// only if FAULTS has its name.

#include <doctest/doctest.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace {

bool has_sticky_error = false;

bool goes_wrong() {
  if (has_sticky_error) throw std::runtime_error("an illegal memory access was encountered");
  const char* faults = std::getenv("FAULTS");
  const std::string_view name = doctest::getContextOptions()->currentTest->m_name;
  return faults != nullptr && std::string_view(faults).find(name) != std::string_view::npos;
}

}  // namespace

TEST_CASE("smoke: cuBLAS") { CHECK_FALSE(goes_wrong()); }
TEST_CASE("smoke: cuFFT") { CHECK_FALSE(goes_wrong()); }

TEST_CASE("sticky") {
  has_sticky_error = goes_wrong();
  CHECK_FALSE(has_sticky_error);
}

TEST_CASE("kernels: barriers, \"odd\" <*> & \\") { CHECK_FALSE(goes_wrong()); }

TEST_CASE("crash") {
  if (goes_wrong()) std::raise(SIGKILL);
}

TEST_CASE("race") { CHECK_FALSE((goes_wrong() && std::getenv("CUDA_LAUNCH_BLOCKING") == nullptr)); }

TEST_CASE("hang") {
  if (goes_wrong()) pause();
}

TEST_CASE("last") { CHECK_FALSE(goes_wrong()); }
