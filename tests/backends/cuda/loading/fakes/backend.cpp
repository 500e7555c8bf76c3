// A backend without GPUs. A macro gives it a fault that keeps it from loading.

#include <spool/backends/gpu_plugin.h>

extern "C" int function_of_another_version();

const spool::detail::GpuPlugin* spool_gpu_plugin() {
  static spool::detail::GpuPlugin plugin = {.absence = "the backend's own reason"};
#if defined(STALE)
  plugin.source_hash = ~spool::detail::gpu_source_hash;
#elif defined(UNRESOLVED)
  plugin.device_count = function_of_another_version();
#endif
  return &plugin;
}
