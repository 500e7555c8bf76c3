// The memory, streams and events of backends/cuda/runtime/platform.h on the host, where work is
// done as soon as it is queued.

#include <spool/backends/cuda/runtime/platform.h>
#include <spool/tensor/fail.h>

#include <cstring>
#include <deque>
#include <mutex>
#include <new>
#include <utility>

namespace spool::detail::gpu::platform {

struct Stream {
  int device;
};

struct Event {
  int device;
  /// A GPU may be any distance behind, so an event has passed only once it has been waited for.
  bool has_passed = true;
};

namespace {

constexpr std::align_val_t alignment{256};
constexpr int64_t largest_block = int64_t{16} << 30;
thread_local int current_device = 0;

/// Keeps each handle reachable, so that the leak checker knows it is meant to last.
template <class Handle>
Handle* make_handle() {
  static auto& all = *new std::deque<Handle>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return &all.emplace_back(Handle{current_device});
}

void check_current(const Stream* stream) {
  if (stream->device != current_device) fail("emulation: the stream's device is not current");
}

}  // namespace

int select_device(int index) { return std::exchange(current_device, index); }
void restore_device(int index) noexcept { current_device = index; }

/// Those of a small GPU, so that lines are cut into parts at sizes that tests can afford.
int64_t resident_threads() { return 16 * 2048; }

std::byte* allocate(int64_t bytes) {
  if (bytes > largest_block) return nullptr;
  auto* block = static_cast<std::byte*>(operator new(bytes, alignment, std::nothrow));
  // An element that no kernel writes reads as NaN or -1.
  if (block != nullptr) std::memset(block, 0xFF, bytes);
  return block;
}

void release(std::byte* block) noexcept { operator delete(block, alignment); }
std::byte* allocate_pinned(int64_t bytes) { return allocate(bytes); }

Stream* make_stream() { return make_handle<Stream>(); }

void copy(Stream* stream, void* target, const void* source, int64_t bytes) {
  check_current(stream);
  std::memcpy(target, source, bytes);
}

void clear(Stream* stream, void* target, int64_t bytes) {
  check_current(stream);
  std::memset(target, 0, bytes);
}

void wait(Stream* stream) { check_current(stream); }

Event* make_event() { return make_handle<Event>(); }

void record(Event* event, Stream* stream) {
  if (event->device != stream->device) fail("emulation: the event is of another device");
  event->has_passed = false;
}

bool has_passed(Event* event) { return event->has_passed; }
void wait(Event* event) { event->has_passed = true; }
void order_after(Stream* stream, Event* /*event*/) { check_current(stream); }

}  // namespace spool::detail::gpu::platform
