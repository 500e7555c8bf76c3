#include <spool/backends/cuda/runtime/staging.h>

#include <algorithm>
#include <cstring>

namespace spool::detail::gpu {
namespace {

constexpr int64_t buffer_bytes = int64_t{1} << 20;
/// A download has two pieces under way. An upload waits only when the most are all in use.
constexpr size_t fewest_buffers = 2;
constexpr size_t most_buffers = 64;

}  // namespace

Staging::Buffer Staging::take_buffer() {
  if (buffers_.size() < fewest_buffers ||
      (buffers_.size() < most_buffers && !platform::has_passed(buffers_.front().last_use))) {
    buffers_.push_back({platform::allocate_pinned(buffer_bytes), platform::make_event()});
  } else {
    platform::wait(buffers_.front().last_use);
    buffers_.push_back(buffers_.front());
    buffers_.pop_front();
  }
  return buffers_.back();
}

void Staging::upload(std::byte* target, const std::byte* source, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += buffer_bytes) {
    const int64_t piece = std::min(buffer_bytes, bytes - done);
    const Buffer buffer = take_buffer();
    std::memcpy(buffer.data, source + done, piece);
    platform::copy(stream_, target + done, buffer.data, piece);
    platform::record(buffer.last_use, stream_);
  }
}

void Staging::download(std::byte* target, const std::byte* source, int64_t bytes) {
  const auto fetch = [&](int64_t from) {
    const Buffer buffer = take_buffer();
    platform::copy(stream_, buffer.data, source + from, std::min(buffer_bytes, bytes - from));
    platform::record(buffer.last_use, stream_);
    return buffer;
  };
  Buffer next = fetch(0);
  for (int64_t done = 0; done < bytes; done += buffer_bytes) {
    const Buffer arriving = next;
    if (done + buffer_bytes < bytes) next = fetch(done + buffer_bytes);
    platform::wait(arriving.last_use);
    std::memcpy(target + done, arriving.data, std::min(buffer_bytes, bytes - done));
  }
}

}  // namespace spool::detail::gpu
