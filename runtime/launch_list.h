#pragma once

// Launches of the families in backends/kernels/lists.h.

#include <spool/runtime/launch.h>
#include <spool/runtime/nan_guard.h>

namespace spool::detail {

/// Whether to gather the tensors of `device` for a list kernel. DetectNan looks at one at a time,
/// so that it stops at the first that goes wrong.
template <class Kernel>
bool launches_lists(Device device) {
  return has_kernel<Kernel>(device, float32) && !launches_refuse_nan;
}

bool try_launch_erased_list(const char* op, const Family& family, const void* kernel,
                            const TensorList& outputs, const TensorList& inputs);

/// `launch` for any number of operands, on the device of the first output. An input may also be on
/// the host, where the backend reads it as it queues the kernel. If an output shares memory with
/// another operand the order of the tensors matters, so it writes nothing and returns false.
template <class Kernel>
[[nodiscard]] bool try_launch_list(const char* op, const Kernel& kernel, const TensorList& outputs,
                                   const TensorList& inputs = {}) {
  return try_launch_erased_list(op, family_of<Kernel>, &kernel, outputs, inputs);
}

}  // namespace spool::detail
