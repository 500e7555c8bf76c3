#pragma once

// The 1d ops take [N, C, L], the 2d ops [N, C, H, W] and the 3d ops [N, C, D, H, W]; the batch axis
// may be left out. Sizes take one number for every spatial axis, or a list with one for each.

#include <spool/tensor/tensor.h>

#include <optional>

namespace spool {

struct MaxPoolOptions {
  /// Empty, it is the kernel's size.
  Shape stride = {};
  Shape padding = 0;
  Shape dilation = 1;
  /// Keeps a last window that reaches past the padding.
  bool ceil_mode = false;
};

/// The largest element of each window, or NaN if it holds one.
Tensor max_pool1d(const Tensor& x, const Shape& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const Shape& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool3d(const Tensor& x, const Shape& kernel_size, const MaxPoolOptions& options = {});
/// The same with each maximum's row-major position in its channel: the first largest element, or
/// the last NaN. A window that lies wholly in the padding gives -1.
ValuesAndIndices max_pool1d_with_indices(const Tensor& x, const Shape& kernel_size,
                                         const MaxPoolOptions& options = {});
ValuesAndIndices max_pool2d_with_indices(const Tensor& x, const Shape& kernel_size,
                                         const MaxPoolOptions& options = {});
ValuesAndIndices max_pool3d_with_indices(const Tensor& x, const Shape& kernel_size,
                                         const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  /// Empty, it is the kernel's size.
  Shape stride = {};
  Shape padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<int64_t> divisor_override = {};
};

/// The mean of each window.
Tensor avg_pool1d(const Tensor& x, const Shape& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const Shape& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool3d(const Tensor& x, const Shape& kernel_size, const AvgPoolOptions& options = {});

/// The means of windows that are chosen to give `output_size`.
Tensor adaptive_avg_pool1d(const Tensor& x, const Shape& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const Shape& output_size);
Tensor adaptive_avg_pool3d(const Tensor& x, const Shape& output_size);

/// The largest elements of the same windows.
Tensor adaptive_max_pool1d(const Tensor& x, const Shape& output_size);
Tensor adaptive_max_pool2d(const Tensor& x, const Shape& output_size);
Tensor adaptive_max_pool3d(const Tensor& x, const Shape& output_size);
/// The same with each maximum's row-major position in its channel.
ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& x, const Shape& output_size);
ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& x, const Shape& output_size);
ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& x, const Shape& output_size);

}  // namespace spool
