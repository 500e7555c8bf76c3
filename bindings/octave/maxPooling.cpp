#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/nn/pooling.h>

#include <algorithm>

#include "dimensions.h"
#include "spool_mex.h"

using namespace spool;

namespace {

/// The first of the two adjacent dimensions that the windows slide along.
int64_t first_pooled_dimension(const Shape& window, const Shape& stride) {
  const auto is_pooled = [&](int64_t dim) { return window[dim] > 1 || stride[dim] > 1; };
  int64_t first = 0;
  while (first + 2 < window.size() && !is_pooled(first)) ++first;
  for (int64_t dim = first + 2; dim < window.size(); ++dim) {
    if (is_pooled(dim)) {
      throw Error("window or stride is above 1 in dimensions " + std::to_string(first + 1) +
                  " and " + std::to_string(dim + 1) +
                  "; pool at most two adjacent dimensions at a time");
    }
  }
  return first;
}

Shape window_counts(const Shape& sizes, const Shape& window, const Shape& stride) {
  Shape counts;
  for (int64_t dim = 0; dim < sizes.size(); ++dim) {
    if (window[dim] > std::max<int64_t>(sizes[dim], 1)) {
      throw Error("a window of " + std::to_string(window[dim]) + " does not fit in dimension " +
                  std::to_string(dim + 1) + " of A, whose size is " + std::to_string(sizes[dim]));
    }
    counts.push_back(sizes[dim] == 0 ? 0 : (sizes[dim] - window[dim]) / stride[dim] + 1);
  }
  return counts;
}

/// Column-major memory of these `sizes` as spool's images [N, C, H, W]. W is dimension `first` and
/// H the next; the dimensions before them are the channels, and those after them the batch.
Tensor as_images(const Tensor& x, const Shape& sizes, int64_t first) {
  int64_t channels = 1;
  for (int64_t dim = 0; dim < first; ++dim) channels *= sizes[dim];
  Shape last_to_first;
  for (int64_t dim = x.ndim() - 1; dim >= 0; --dim) last_to_first.push_back(dim);
  return x.permute(last_to_first)
      .view({-1, sizes[first + 1], sizes[first], channels})
      .movedim(-1, 1);
}

/// Turns `positions` in their channels into 1-based indices of the memory of `images`.
void write_linear_indices(const Tensor& out, const Tensor& positions, const Tensor& images) {
  const int64_t channels = images.size(1);
  const Tensor image_starts = arange(0, images.numel(), images.numel() / images.size(0), {float64});
  const Tensor starts = image_starts.view({-1, 1, 1, 1}) + arange(1, channels + 1).view({-1, 1, 1});
  out.copy_(positions).mul_(channels).add_(starts);
}

}  // namespace

void mexFunction(int nlhs, mxArray* plhs[], int nrhs, const mxArray* prhs[]) {
  mex::run(nlhs, plhs, nrhs, prhs, [](const mex::Call& call) {
    call.expect("[B, winners] = maxPooling(A, window, stride)", 2, 3, 2);
    const Tensor A = call.input(0, "A").floats();
    Shape window = detail::per_dimension(call, 1, "window", 1);
    Shape stride = call.input_count() == 3 ? detail::per_dimension(call, 2, "stride", 1) : window;
    const int64_t ndim = std::max({A.ndim(), window.size(), stride.size()});
    const Shape sizes = detail::extended(A.shape(), ndim, 1);
    window = detail::extended(window, ndim, 1);
    stride = detail::extended(stride, ndim, 1);
    const int64_t first = first_pooled_dimension(window, stride);
    const Shape counts = window_counts(sizes, window, stride);

    const Tensor B = call.output(0, counts, A.dtype());
    const Tensor winners = call.output_count() == 2 ? call.output(1, counts, float64) : Tensor();
    if (B.numel() == 0) return;

    const Tensor images = as_images(A, sizes, first);
    const Shape kernel = {window[first + 1], window[first]};
    const MaxPoolOptions options = {.stride = {stride[first + 1], stride[first]}};
    if (winners.defined()) {
      const auto [values, positions] = max_pool2d_with_indices(images, kernel, options);
      as_images(B, counts, first).copy_(values);
      write_linear_indices(as_images(winners, counts, first), positions, images);
    } else {
      as_images(B, counts, first).copy_(max_pool2d(images, kernel, options));
    }
  });
}
