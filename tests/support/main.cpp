#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#include <spool/backends/cpu/isa.h>
#include <spool/runtime/runtime.h>
#include <spool/tensor/error.h>

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "tests/support/device.h"
#include "tests/support/differential.h"

namespace {

constexpr int skipped = 77;  // CTest's SKIP_RETURN_CODE

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string why_there_is_no_gpu() {
  try {
    spool::memory_stats(spool::Device::cuda(0));
  } catch (const spool::Error& error) {
    return error.message();
  }
  return "there is no GPU";
}

}  // namespace

spool::Device spool::test::test_device() {
  static const bool on_gpu = setting("SPOOL_TEST_DEVICE") == "cuda";
  return on_gpu ? Device::cuda(0) : Device::cpu();
}

bool spool::test::is_async() { return setting("SPOOL_TEST_ASYNC") == "1"; }

int main(int argc, char** argv) {
  const std::string_view device = setting("SPOOL_TEST_DEVICE");
  if (!device.empty() && device != "cpu" && device != "cuda") {
    std::printf("SPOOL_TEST_DEVICE is %s, but must be cpu or cuda\n", device.data());
    return EXIT_FAILURE;
  }
  if (device == "cuda" && spool::device_count(spool::DeviceType::cuda) == 0) {
    std::printf("skipped: %s\n", why_there_is_no_gpu().c_str());
    return skipped;
  }
  const std::string_view isa = setting("SPOOL_CPU_ISA");
  if (!isa.empty() && isa != spool::detail::cpu::cpu_instruction_set()) {
    std::printf("skipped: this machine lacks %s\n", isa.data());
    return skipped;
  }
  std::optional<spool::AsyncScope> async;
  if (spool::test::is_async()) {
    // With one thread, no two kernels would ever run side by side.
    if (spool::get_num_threads() == 1) spool::set_num_threads(2);
    async.emplace();
  }
  return spool::test::run_tests(argc, argv);
}
