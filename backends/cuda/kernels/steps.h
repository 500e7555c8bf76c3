#pragma once

#include <spool/backends/cuda/runtime/op_context.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/kernels/reduce.h>

#include <initializer_list>

namespace spool::detail::gpu {

// Defined in copy.cpp, map.cpp and reduce.cpp.
void run(OpContext& context, const kernel::Copy& copy, const Operands& operands);
void run(OpContext& context, const kernel::Map& map, const Operands& operands);
void run(OpContext& context, const kernel::Reduce& reduce, const Operands& operands);

/// Queues another family's kernel as a step of this op.
template <class Kernel>
void run_step(OpContext& context, const Kernel& kernel, const View& out,
              std::initializer_list<const View*> inputs) {
  const View* outputs[] = {&out};
  run(context, kernel, {context.op(), outputs, 1, inputs.begin(), inputs.size()});
}

}  // namespace spool::detail::gpu
