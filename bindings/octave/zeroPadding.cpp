#include "dimensions.h"
#include "spool_mex.h"

using namespace spool;

void mexFunction(int nlhs, mxArray* plhs[], int nrhs, const mxArray* prhs[]) {
  mex::run(nlhs, plhs, nrhs, prhs, [](const mex::Call& call) {
    call.expect("B = zeroPadding(A, padding)", 2, 2);
    Tensor A = call.input(0, "A").floats();
    const Shape padding =
        detail::extended(detail::per_dimension(call, 1, "padding", 0), A.ndim(), 0);
    while (A.ndim() < padding.size()) A = A.unsqueeze(-1);

    Shape shape = A.shape();
    for (int64_t dim = 0; dim < A.ndim(); ++dim) shape[dim] += 2 * padding[dim];
    Tensor inside = call.output(0, shape, A.dtype());
    // The slowest dimension goes first, since its margins are the longest runs.
    for (int64_t dim = A.ndim() - 1; dim >= 0; --dim) {
      inside.narrow(dim, 0, padding[dim]).zero_();
      inside.narrow(dim, padding[dim] + A.size(dim), padding[dim]).zero_();
      inside = inside.narrow(dim, padding[dim], A.size(dim));
    }
    inside.copy_(A);
  });
}
