// A MEX function of one's own: [y, gradient] = logSumExp(x) is log(sum(exp(x(:)))) without
// overflow, and its gradient by autograd. To build it: make('source', 'examples/logSumExp.cpp')

#include <spool/ops/reduce/reductions.h>

#include "spool_mex.h"

namespace sp = spool;

void mexFunction(int nlhs, mxArray* plhs[], int nrhs, const mxArray* prhs[]) {
  sp::mex::run(nlhs, plhs, nrhs, prhs, [](const sp::mex::Call& call) {
    call.expect("[y, gradient] = logSumExp(x)", 1, 1, 2);
    const bool wants_gradient = call.output_count() == 2;
    const sp::Tensor x = call.input(0, "x").floats().requires_grad_(wants_gradient);
    const sp::Tensor y = sp::logsumexp(x);
    call.set_output(0, y);
    if (wants_gradient) {
      y.backward();
      call.set_output(1, x.grad());
    }
  });
}
