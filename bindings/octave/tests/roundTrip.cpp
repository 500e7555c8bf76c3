// [copy, element] = roundTrip(x, write) takes any array through a tensor and gives x(2, 1) too.
// With a second input it tries to write to x.

#include "spool_mex.h"

void mexFunction(int nlhs, mxArray* plhs[], int nrhs, const mxArray* prhs[]) {
  spool::mex::run(nlhs, plhs, nrhs, prhs, [](const spool::mex::Call& call) {
    const spool::Tensor x = call.input(0, "x").tensor();
    if (call.input_count() == 2) x.zero_();
    call.set_output(0, x);
    if (call.output_count() == 2) call.set_output(1, x.select(0, 1).select(0, 0));
  });
}
