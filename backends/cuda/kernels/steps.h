#pragma once

#include <spool/backends/cuda/runtime/op_context.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/kernels/indexing.h>
#include <spool/backends/kernels/matmul.h>
#include <spool/backends/kernels/reduce.h>

#include <initializer_list>

namespace spool::detail::gpu {

// Defined in copy.cpp, indexing.cpp, map.cpp, products.cpp and reduce.cpp.
void run(OpContext& context, const kernel::Copy& copy, const Operands& operands);
void run(OpContext& context, const kernel::Scatter& scatter, const Operands& operands);
void run(OpContext& context, const kernel::Map& map, const Operands& operands);
void run(OpContext& context, const kernel::Matmul& product, const Operands& operands);
void run(OpContext& context, const kernel::Reduce& reduce, const Operands& operands);

/// A matrix in a kernel's own memory, whose rows are `pitch` apart.
template <class T>
View scratch_matrix(const OpContext& context, const T* first, int64_t rows, int64_t columns,
                    int64_t pitch) {
  return {reinterpret_cast<std::byte*>(const_cast<T*>(first)),
          {rows, columns},
          {pitch, 1},
          rows * columns,
          Device::cuda(context.device()),
          dtype_of<T>,
          pitch == columns};
}

/// Queues another family's kernel as a step of this op.
template <class Kernel>
void run_step(OpContext& context, const Kernel& kernel, const View& out,
              std::initializer_list<const View*> inputs) {
  const View* outputs[] = {&out};
  run(context, kernel, {context.op(), outputs, 1, inputs.begin(), inputs.size()});
}

}  // namespace spool::detail::gpu
