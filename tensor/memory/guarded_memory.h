#pragma once

// Finds overruns in code that no sanitizer instruments, such as oneDNN's generated kernels.

#include <cstddef>
#include <cstdint>

namespace spool::detail {

/// Whether SPOOL_GUARD_MEMORY=1. Every host tensor and workspace is then a guarded block.
bool guards_memory();

/// A block aligned to 64 bytes between two inaccessible pages, as near to the second as that
/// allows. Its bytes are 0xFF, so an element that nothing writes reads as NaN. Null if out of
/// memory.
std::byte* allocate_guarded(int64_t bytes);

/// Aborts if the bytes between the block and its inaccessible pages have been written.
void release_guarded(std::byte* block, int64_t bytes) noexcept;

}  // namespace spool::detail
