// The memory, streams and events of backends/cuda/runtime/platform.h on the host. Spool's work is
// done as soon as it is queued, and another library's is put off: see other_library.h.

#include <spool/backends/cuda/runtime/platform.h>
#include <spool/tensor/fail.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "tests/backends/cuda/emulation/other_library.h"

namespace spool::detail::gpu::platform {

struct Stream {
  int device;
  /// The rest is for another library's stream.
  bool is_foreign = false;
  std::vector<std::function<void()>> work = {};
  size_t work_done = 0;
  /// How many of spool's kernels it has been ordered after.
  int64_t kernels_awaited = 0;
};

struct Event {
  int device;
  /// A GPU may be any distance behind, so an event has passed only once it has been waited for.
  bool has_passed = true;
  Stream* stream = nullptr;
  /// How much had been queued there.
  int64_t position = 0;
};

namespace {

constexpr std::align_val_t alignment{256};
constexpr int64_t largest_block = int64_t{16} << 30;
thread_local int current_device = 0;
thread_local std::function<void()> interruption;

/// Of spool's kernels on the first GPU.
std::atomic<int64_t> kernels_queued = 0;
std::atomic<int64_t> kernels_finished = 0;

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

void run_until(Stream* stream, size_t position) {
  while (stream->work_done < position) stream->work[stream->work_done++]();
}

void* make_foreign_stream() {
  auto* stream = make_handle<Stream>();
  stream->is_foreign = true;
  return stream;
}

}  // namespace

int select_device(int index) { return std::exchange(current_device, index); }
void restore_device(int index) noexcept { current_device = index; }

/// Those of a small GPU, so that lines are cut into parts at sizes that tests can afford.
int64_t resident_threads() { return 16 * 2048; }

std::byte* allocate(int64_t bytes) {
  if (interruption) std::exchange(interruption, {})();
  if (bytes > largest_block) return nullptr;
  auto* block = static_cast<std::byte*>(operator new(bytes, alignment, std::nothrow));
  // An element that no kernel writes reads as NaN or -1.
  if (block != nullptr) std::memset(block, 0xFF, bytes);
  return block;
}

void release(std::byte* block) noexcept { operator delete(block, alignment); }
std::byte* allocate_pinned(int64_t bytes) { return allocate(bytes); }

Stream* make_stream() { return make_handle<Stream>(); }

Stream* foreign_stream(void* handle) {
  if (handle != nullptr) return static_cast<Stream*>(handle);
  static void* const legacy[] = {make_foreign_stream(), make_foreign_stream()};
  auto* stream = static_cast<Stream*>(legacy[current_device]);
  stream->device = current_device;
  return stream;
}

void copy(Stream* stream, void* target, const void* source, int64_t bytes) {
  check_current(stream);
  std::memcpy(target, source, bytes);
}

void clear(Stream* stream, void* target, int64_t bytes) {
  check_current(stream);
  std::memset(target, 0, bytes);
}

void wait(Stream* stream) {
  check_current(stream);
  if (stream->device == 0) kernels_finished = kernels_queued.load();
}

Event* make_event() { return make_handle<Event>(); }

void record(Event* event, Stream* stream) {
  if (event->device != stream->device) fail("emulation: the event is of another device");
  event->has_passed = false;
  event->stream = stream;
  event->position = stream->is_foreign ? std::ssize(stream->work) : kernels_queued.load();
}

bool has_passed(Event* event) { return event->has_passed; }
void wait(Event* event) { event->has_passed = true; }

void order_after(Stream* stream, Event* event) {
  check_current(stream);
  if (event->stream->is_foreign) {
    run_until(event->stream, event->position);
  } else if (stream->is_foreign) {
    stream->kernels_awaited = event->position;
  }
}

}  // namespace spool::detail::gpu::platform

void spool::detail::gpu::emulation::note_kernel(int device) {
  if (device == 0) ++platform::kernels_queued;
}

[[gnu::visibility("default")]] const spool::detail::gpu::emulation::OtherLibrary*
spool_other_library() {
  using namespace spool::detail::gpu;
  using namespace platform;
  static constexpr emulation::OtherLibrary library = {
      .make_stream = make_foreign_stream,
      .queue =
          [](void* stream, std::function<void()> work) {
            foreign_stream(stream)->work.push_back(std::move(work));
          },
      .finish =
          [](void* stream) {
            run_until(foreign_stream(stream), foreign_stream(stream)->work.size());
          },
      .follows_spool =
          [](void* stream) {
            return kernels_finished == kernels_queued ||
                   foreign_stream(stream)->kernels_awaited == kernels_queued;
          },
      .spool_has_finished = [] { return kernels_finished == kernels_queued; },
      .interrupt_allocation =
          [](std::function<void()> action) { interruption = std::move(action); }};
  return &library;
}
