#include "spool_mex.h"

using namespace spool;

void mexFunction(int nlhs, mxArray* plhs[], int nrhs, const mxArray* prhs[]) {
  mex::run(nlhs, plhs, nrhs, prhs, [](const mex::Call& call) {
    call.expect("A = matrixExpansionTranspose(B, idx, m)", 2, 3);
    const Tensor B = call.input(0, "B").matrix();
    const bool has_rows = call.input_count() == 3;
    int64_t rows = has_rows ? call.input(2, "m").integer(0) : detail::largest_mex_size;
    const Tensor idx = call.input(1, "idx").indices(rows);
    if (idx.numel() != B.size(0)) {
      throw Error("B has " + std::to_string(B.size(0)) + " rows and idx gives " +
                  std::to_string(idx.numel()) + " indices; give one index for each row");
    }
    if (!has_rows) rows = idx.numel() == 0 ? 0 : idx.max().item<int64_t>() + 1;
    call.output(0, {rows, B.size(1)}, B.dtype()).zero_().index_add_(0, idx, B);
  });
}
