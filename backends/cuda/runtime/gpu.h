#pragma once

#include <spool/backends/cuda/runtime/allocator.h>
#include <spool/backends/cuda/runtime/op_context.h>
#include <spool/backends/cuda/runtime/staging.h>
#include <spool/backends/gpu_plugin.h>

#include <mutex>

namespace spool::detail::gpu {

/// One GPU. Every thread's work goes to its one stream, in the order of the calls.
class Gpu final : public GpuBackend {
 public:
  /// Opens the device on first use.
  static Gpu& at(int index);

  Allocator& allocator() override { return allocator_; }
  bool has(const Family& family, DType dtype) const override;
  bool takes_channels_last_weights() const override { return true; }
  void run(const Family& family, const void* kernel, const Operands& operands) override;
  void wait() override;
  void synchronize() override;
  void wait_for_stream(void* stream) override;
  void make_stream_wait(void* stream) override;
  void abandon() noexcept override { allocator_.abandon(); }

 private:
  friend class OpContext;

  explicit Gpu(int index);
  void transfer(const Operands& operands);
  void copy_from(Gpu& peer, std::byte* target, const std::byte* source, int64_t bytes);
  void order(platform::Stream* earlier, platform::Stream* later);
  void throw_fault();

  int index_;
  int64_t resident_threads_;
  platform::Stream* stream_;
  /// Where a stream of this device has got to, for another to wait on.
  platform::Event* progress_;
  CachingAllocator allocator_;
  Fault* fault_;
  FaultFlags* fault_flags_;

  /// Guards what follows, the fault, and the libraries' handles.
  std::mutex mutex_;
  Staging staging_;
  uint64_t op_count_ = 0;
};

}  // namespace spool::detail::gpu
