#pragma once

// The way that a kernel takes from the launch point while the profiler or the engine is at work.

#include <spool/runtime/launch.h>
#include <spool/runtime/profiler/recording.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace spool::detail {

/// Counts the open AsyncScopes and running profilers of all threads, and one more while any storage
/// has a ledger. While it is 0, reading it is all that they cost.
[[gnu::visibility("hidden")]] extern std::atomic<int> launch_watchers;

inline bool launches_are_watched() { return launch_watchers.load(std::memory_order_acquire) != 0; }

/// A kernel with its operands, and what the engine and the profiler need to know of it.
struct Launch {
  KernelStarter start = nullptr;
  Backend* backend = nullptr;
  const void* kernel = nullptr;
  size_t kernel_size = 0;
  /// Each view is part of a TensorImpl, until the queue has copied it.
  Operands operands = {};

  bool on_gpu = false;
  /// Whether it is large enough to be split between threads.
  bool wants_team = false;
  /// Whether it sets every element of its outputs without reading them.
  bool overwrites = false;
  /// The outputs from this one on are inputs too.
  size_t first_updated_output = SIZE_MAX;

  ProfileLabel label = {};
  int64_t issued = 0;
  int64_t bytes = 0;

  /// Runs it on this thread, and times it if it has a label.
  void run() const;
};

Launch inspect(KernelStarter start, Backend& backend, const void* kernel, const Operands& operands);

/// Queues the kernel inside an AsyncScope, and otherwise runs it after the queued work that it
/// depends on.
void start_watched(KernelStarter start, Backend& backend, const void* kernel,
                   const Operands& operands);

}  // namespace spool::detail
