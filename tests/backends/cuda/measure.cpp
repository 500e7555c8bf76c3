#include "tests/backends/cuda/measure.h"

#include <dlfcn.h>
#include <spool/ops/creation.h>
#include <spool/runtime/runtime.h>

#include <cstdlib>

#include "tests/backends/cuda/compare.h"
#include "tests/backends/cuda/emulation/counters.h"

namespace spool::test {
namespace {

Work work_so_far() {
  wait_all();
  if (!is_emulated()) return {0, 0};
  static const detail::gpu::Counters* const counters = [] {
    void* library = dlopen(std::getenv("SPOOL_CUDA_LIBRARY"), RTLD_NOW);
    void* function = dlsym(library, "spool_emulation_counters");
    REQUIRE(function != nullptr);
    return reinterpret_cast<decltype(&spool_emulation_counters)>(function)();
  }();
  return {counters->launches, counters->wide_bytes};
}

}  // namespace

Work work_of(const std::function<void()>& action) {
  const Work before = work_so_far();
  action();
  const Work after = work_so_far();
  return {after.launches - before.launches, after.wide_bytes - before.wide_bytes};
}

int64_t peak_bytes_of(const std::function<void()>& action) {
  wait_all();
  // The peak is the whole process's, so blocks first fill the gap below it.
  const int64_t peak = memory_stats(gpu).peak_allocated_bytes;
  Tensors gap;
  int64_t start = 0;
  while ((start = memory_stats(gpu).allocated_bytes) < peak - 1024) {
    gap.push_back(empty({(peak - start) / 2}, {uint8, gpu}));
  }
  action();
  wait_all();
  return memory_stats(gpu).peak_allocated_bytes - start;
}

}  // namespace spool::test
