#pragma once

// All that the backend asks of CUDA from the host. vendor/ answers with NVIDIA's libraries, and
// tests/backends/cuda/emulation with plain C++. Every function throws an Error if the call behind
// it fails.

#include <cstddef>
#include <cstdint>

namespace spool::detail::gpu {

class OpContext;
struct GemmCall;
struct ConvolutionCall;

namespace platform {

struct Stream;
struct Event;

/// Makes `index` this thread's current device, and returns the one to go back to.
int select_device(int index);
void restore_device(int index) noexcept;

// The rest act on the current device.

/// How many threads the device holds at once.
int64_t resident_threads();

/// Null if the device has no room.
std::byte* allocate(int64_t bytes);
void release(std::byte* block) noexcept;
/// Host memory that the device reaches at the same address. It is never released.
std::byte* allocate_pinned(int64_t bytes);

Stream* make_stream();
/// The stream that another library's handle stands for. Null is the legacy default stream.
Stream* foreign_stream(void* handle);
/// Queues a copy between any two of pinned memory and the devices' memories.
void copy(Stream* stream, void* target, const void* source, int64_t bytes);
void clear(Stream* stream, void* target, int64_t bytes);
void wait(Stream* stream);

Event* make_event();
void record(Event* event, Stream* stream);
bool has_passed(Event* event);
void wait(Event* event);
/// Holds the stream's later work back until the event has passed.
void order_after(Stream* stream, Event* event);

void gemm(OpContext& context, const GemmCall& call);
/// Adds `bias`, which has c's dtype, to each column as it is written. False, with nothing done, if
/// cuBLASLt has no algorithm for that.
bool gemm_with_bias(OpContext& context, const GemmCall& call, const std::byte* bias);
/// False, with nothing done, if cuDNN has no repeatable algorithm for it. The call is aligned.
bool convolve(OpContext& context, const ConvolutionCall& call);

struct Pairs {
  uint64_t* keys;
  int64_t* values;
};
/// Sorts stably by the low `bits` of the keys. Returns whichever of the two holds the result.
Pairs sort_pairs(OpContext& context, Pairs pairs, Pairs alternate, int64_t count, int bits);

}  // namespace platform

/// Selects a device until the end of the scope, leaving the program's own choice as it was.
class CurrentDevice {
 public:
  [[nodiscard]] explicit CurrentDevice(int index)
      : index_(index), previous_(platform::select_device(index)) {}
  ~CurrentDevice() {
    if (previous_ != index_) platform::restore_device(previous_);
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  int index_;
  int previous_;
};

}  // namespace spool::detail::gpu
