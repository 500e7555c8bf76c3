// kernel::Fused.

#include <spool/backends/cuda/kernels/program.h>
#include <spool/backends/cuda/runtime/registry.h>

namespace spool::detail::gpu {
namespace {

struct FusedKernel {
  Program program;

  SPOOL_DEVICE void operator()(int64_t position) const { interpret(program, position); }
};

}  // namespace

void run(OpContext& context, const kernel::Fused& kernel, const Operands& operands) {
  const View& out = operands.out();
  launch_threads(context, out.numel, FusedKernel{upload_program(context, kernel, out, operands)});
}

const Registration<kernel::Fused, run> fused_registration;

}  // namespace spool::detail::gpu
