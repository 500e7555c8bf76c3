#pragma once

#include <spool/tensor/device.h>
#include <spool/tensor/memory/pool.h>

namespace spool::test {

/// Where the op table, the fixtures and the property test put their tensors: the first GPU under
/// SPOOL_TEST_DEVICE=cuda, and otherwise the CPU. It is not made the default device, so an op that
/// makes a helper tensor in the wrong place fails.
Device test_device();

/// Whether the tests run inside an AsyncScope, as they do under SPOOL_TEST_ASYNC=1.
bool is_async();

inline constexpr bool is_sanitized = !detail::caches_memory;

/// Whether the program was cross-compiled, and runs under qemu.
#ifdef SPOOL_TEST_EMULATED
inline constexpr bool is_emulated = true;
#else
inline constexpr bool is_emulated = false;
#endif

/// Such code is ten to thirty times slower, so there the longest tests take fewer samples.
inline constexpr bool runs_slowly = is_sanitized || is_emulated;

}  // namespace spool::test
