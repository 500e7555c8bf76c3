#pragma once

#include <spool/tensor/memory/allocator.h>
#include <spool/tensor/view.h>

#include <cstddef>

namespace spool::detail {

/// The views that one kernel writes and reads. An optional one that is absent is null.
///
/// The launch point has seen to it that they share a device, that some output has elements, that
/// no output overlaps itself, and that no input overlaps an output (see `Aliasing`).
struct Operands {
  /// The op's name, for messages.
  const char* op;
  const View* const* outputs;
  size_t output_count;
  const View* const* inputs;
  size_t input_count;

  const View& out(size_t i = 0) const { return *outputs[i]; }
  const View& in(size_t i = 0) const { return *inputs[i]; }
  bool has_out(size_t i) const { return i < output_count && outputs[i] != nullptr; }
  bool has_in(size_t i) const { return i < input_count && inputs[i] != nullptr; }
};

// One struct for each family of kernels: plain values, so that a queue can own a copy. Each states
// its contract where it is defined, in kernels/.
// clang-format off
#define SPOOL_KERNEL_FAMILIES(X)                                     \
  X(Copy) X(Map) X(Sequence) X(Random)                               \
  X(Reduce) X(Scan) X(Sort) X(Search) X(Gather) X(Scatter) X(Compact) \
  X(Matmul) X(Softmax) X(CrossEntropy) X(OptimizerStep)              \
  X(LayerNorm) X(BatchNorm) X(Convolution) X(Pooling) X(Attention)
// clang-format on

namespace kernel {
#define SPOOL_DECLARE(Family) struct Family;
SPOOL_KERNEL_FAMILIES(SPOOL_DECLARE)
#undef SPOOL_DECLARE
struct Transfer;
}  // namespace kernel

/// One device. It sees strided views and never the tape, is called from any thread, and is never
/// destroyed. A kernel may still be running when `run` returns.
class Backend {
 public:
  virtual Allocator& allocator() = 0;
  /// Finishes the queued work, and throws the first error that it met.
  virtual void wait() = 0;
  virtual void run(const kernel::Transfer& kernel, const Operands& operands) = 0;

#define SPOOL_DECLARE(Family) \
  virtual void run(const kernel::Family& kernel, const Operands& operands) = 0;
  SPOOL_KERNEL_FAMILIES(SPOOL_DECLARE)
#undef SPOOL_DECLARE

 protected:
  ~Backend() = default;
};

}  // namespace spool::detail
