#pragma once

// Sizes such as `stride` take one number for every spatial axis, or a list with one for each. The
// batch axis may be left out. A convolution's result has its channels last in memory, so flatten it
// with `flatten` or `reshape`, and not with `view`.

#include <spool/ops/shape/shaping.h>
#include <spool/tensor/tensor.h>

namespace spool {

/// Values for a convolution's `padding`, besides numbers.
struct Padding {
  /// None.
  static constexpr int64_t valid = 0;
  /// As much as keeps the size, with a stride of 1. If that is odd, the far end gets the extra.
  static constexpr int64_t same = INT64_MIN;
};

struct ConvOptions {
  Shape stride = 1;
  Shape padding = 0;
  Shape dilation = 1;
  int64_t groups = 1;
  /// What the padding holds; `constant` is zeros.
  PadMode padding_mode = PadMode::constant;
};

/// Correlates `x` [N, C, L] with `weight` [O, C / groups, K]. `bias` is [O] or undefined.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});
/// Correlates `x` [N, C, H, W] with `weight` [O, C / groups, KH, KW].
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});
/// Correlates `x` [N, C, D, H, W] with `weight` [O, C / groups, KD, KH, KW].
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});

struct ConvTransposeOptions {
  Shape stride = 1;
  Shape padding = 0;
  /// Added to the far end of the result, to choose among the sizes that a stride leaves open.
  Shape output_padding = 0;
  int64_t groups = 1;
  Shape dilation = 1;
};

/// The adjoint of conv1d, for `x` [N, C, L] and `weight` [C, O / groups, K].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
/// The adjoint of conv2d, for `x` [N, C, H, W] and `weight` [C, O / groups, KH, KW].
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
/// The adjoint of conv3d, for `x` [N, C, D, H, W] and `weight` [C, O / groups, KD, KH, KW].
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

struct Im2colOptions {
  Shape dilation = 1;
  Shape padding = 0;
  Shape stride = 1;
};

/// Each window of `x` [N, C, H, W] as a column of [N, C * KH * KW, windows]: PyTorch's F.unfold.
Tensor im2col(const Tensor& x, const Shape& kernel_size, const Im2colOptions& options = {});
/// Sums such columns back into images of `output_size`: PyTorch's F.fold.
Tensor col2im(const Tensor& columns, const Shape& output_size, const Shape& kernel_size,
              const Im2colOptions& options = {});

}  // namespace spool
