#pragma once

#include <spool/backends/cuda/runtime/platform.h>

#include <deque>

namespace spool::detail::gpu {

/// Moves bytes between ordinary host memory and a device through pinned buffers, so that an upload
/// need not wait for the stream, and the host copies one piece while the device copies another.
class Staging {
 public:
  explicit Staging(platform::Stream* stream) : stream_(stream) {}

  /// On return `source` may be reused.
  void upload(std::byte* target, const std::byte* source, int64_t bytes);
  /// On return `target` is ready.
  void download(std::byte* target, const std::byte* source, int64_t bytes);

 private:
  struct Buffer {
    std::byte* data;
    platform::Event* last_use;
  };

  Buffer take_buffer();

  platform::Stream* stream_;
  /// The least recently used comes first.
  std::deque<Buffer> buffers_;
};

}  // namespace spool::detail::gpu
