#include <spool/ops/index/indexing.h>

#include "spool_mex.h"

using namespace spool;

void mexFunction(int nlhs, mxArray* plhs[], int nrhs, const mxArray* prhs[]) {
  mex::run(nlhs, plhs, nrhs, prhs, [](const mex::Call& call) {
    call.expect("B = matrixExpansion(A, idx)", 2, 2);
    const Tensor A = call.input(0, "A").matrix();
    const Tensor idx = call.input(1, "idx").indices(A.size(0));
    index_select_out(call.output(0, {idx.numel(), A.size(1)}, A.dtype()), A, 0, idx);
  });
}
