// A CUDA library whose sources differ from libspool's.

#include <spool/backends/gpu_plugin.h>

const spool::detail::GpuPlugin* spool_gpu_plugin() {
  using namespace spool::detail;
  static const GpuPlugin plugin = {.source_hash = gpu_source_hash + 1, .device_count = 1};
  return &plugin;
}
