#include "tests/backends/cuda/emulation/counters.h"

[[gnu::visibility("default")]] const spool::detail::gpu::Counters* spool_emulation_counters() {
  return &spool::detail::gpu::counters;
}
