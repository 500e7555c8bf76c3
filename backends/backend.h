#pragma once

#include <spool/backends/family.h>
#include <spool/tensor/memory/allocator.h>

namespace spool::detail {

/// One device. It sees strided views and never the tape, is called from any thread, and is never
/// destroyed.
class Backend {
 public:
  virtual Allocator& allocator() = 0;
  /// Whether it has a kernel of this family for operands of `dtype`.
  virtual bool has(const Family& family, DType dtype) const = 0;
  /// Whether a convolution's weight is channels-last here. Otherwise it is contiguous.
  virtual bool takes_channels_last_weights() const = 0;
  /// `kernel` is the family's struct. The work may still be running when this returns.
  virtual void run(const Family& family, const void* kernel, const Operands& operands) = 0;
  /// Finishes the queued work, and throws the first error that it met.
  virtual void wait() = 0;
  /// Work that is queued here from now on starts after what another library has queued on `stream`.
  virtual void wait_for_stream(void* /*stream*/) {}
  /// Work that another library queues on `stream` from now on starts after what is queued here.
  virtual void make_stream_wait(void* /*stream*/) {}

 protected:
  ~Backend() = default;
};

}  // namespace spool::detail
