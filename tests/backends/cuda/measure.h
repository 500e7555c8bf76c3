#pragma once

// What some work costs on the GPU.

#include <cstdint>
#include <functional>

namespace spool::test {

struct Work {
  /// Only the emulation counts these two. On a card they are 0.
  int64_t launches;
  int64_t wide_bytes;
};

/// The kernels that `action` launches, and the bytes that they move 16 at a time.
Work work_of(const std::function<void()>& action);

/// The most memory that `action` takes on the first GPU, scratch included.
int64_t peak_bytes_of(const std::function<void()>& action);

}  // namespace spool::test
