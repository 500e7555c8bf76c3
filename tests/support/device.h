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

/// Instrumented code is ten to thirty times slower, so there the longest tests take fewer samples.
inline constexpr bool is_sanitized = !detail::caches_memory;

}  // namespace spool::test
