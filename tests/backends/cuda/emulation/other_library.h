#pragma once

// Lets a test play another library on the first emulated GPU. What it queues runs as late as it
// can: when the test finishes its stream, or when spool's stream is ordered after it.

#include <cstddef>
#include <cstdint>
#include <functional>

namespace spool::detail::gpu::emulation {

/// An emulated GPU's addresses have its number plus one from this bit up.
inline constexpr int tag_shift = 52;

/// A null stream is the legacy default one.
struct OtherLibrary {
  void* (*make_stream)();
  void (*queue)(void* stream, std::function<void()> work);
  void (*finish)(void* stream);
  /// Whether what is queued on the stream now is sure to start after all of spool's kernels.
  bool (*follows_spool)(void* stream);
  /// Whether the host has waited for all of spool's kernels.
  bool (*spool_has_finished)();
  /// Has `action` run inside spool's next allocation of new memory, which holds the allocator's
  /// lock.
  void (*interrupt_allocation)(std::function<void()> action);
};

/// Counts a kernel of spool's, which the host must take to be running until it has waited.
void note_kernel(int device);

}  // namespace spool::detail::gpu::emulation

extern "C" const spool::detail::gpu::emulation::OtherLibrary* spool_other_library();
