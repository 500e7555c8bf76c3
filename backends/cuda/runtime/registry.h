#pragma once

// The families that the GPU has. A file in kernels/ adds one as the library loads:
//
//   const Registration<kernel::Sort, run> sort_registration;

#include <spool/backends/cuda/runtime/op_context.h>
#include <spool/backends/family.h>

#include <string_view>

namespace spool::detail::gpu {

struct Implementation {
  void (*run)(OpContext& context, const void* kernel, const Operands& operands);
  bool (*dtypes)(DType);
};

void add_implementation(std::string_view family, Implementation implementation);
/// Null if the GPU lacks that family.
const Implementation* find_implementation(std::string_view family);

template <class Kernel, void (&run)(OpContext&, const Kernel&, const Operands&)>
struct Registration {
  explicit Registration(bool (*dtypes)(DType) = any_dtype) {
    // A constant, since the descriptor itself refers to the CPU's kernel, which is not linked here.
    constexpr std::string_view name = descriptor<Kernel>.name;
    add_implementation(name, {run_erased, dtypes});
  }

 private:
  static void run_erased(OpContext& context, const void* kernel, const Operands& operands) {
    run(context, *static_cast<const Kernel*>(kernel), operands);
  }
};

}  // namespace spool::detail::gpu
