#pragma once

#include <spool/backends/cpu/threads/num_threads.h>
#include <spool/tensor/device.h>
#include <spool/tensor/memory/memory_stats.h>

namespace spool {

/// How many devices of a type can be used: 0 GPUs where there is no driver or no CUDA backend.
int device_count(DeviceType type);

/// Until the end of the scope, an op on this thread checks its arguments, is queued and returns.
/// Queued ops are ordered only by the storages that they read and write, so independent ones run
/// side by side. Reading a value waits for what it needs; the end of the scope does not wait.
class AsyncScope {
 public:
  [[nodiscard]] AsyncScope();
  ~AsyncScope();
  AsyncScope(const AsyncScope&) = delete;
  AsyncScope& operator=(const AsyncScope&) = delete;

 private:
  bool previous_;
};

/// Waits for all queued work on every device, and throws the first error that no wait has thrown.
void wait_all();

MemoryStats memory_stats(Device device = Device::cpu());
/// Returns the cached memory of every device to the system.
void empty_cache();

}  // namespace spool
