#pragma once

#include <spool/backends/family.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// How a window slides along one axis. At output position `o`, its tap `k` lies over the input
/// position o * stride - padding + k * dilation.
struct Slide {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

/// Two-dimensional cross-correlation with zero padding.
///
///   forward        outputs: y                          inputs: x, weight, bias (optional)
///   backward_data  outputs: grad_x                     inputs: grad_y, weight
///   backward_weight  outputs: grad_weight, grad_bias (optional)    inputs: grad_y, x
///
/// `x` is [N, C, H, W] and `y` is [N, O, OH, OW], both dense and channels-last (NHWC in memory).
/// OH is (H + 2 * padding - dilation * (size - 1) - 1) / stride + 1, and OW likewise. `weight` is
/// [O, C / groups, KH, KW]: contiguous or channels-last, as the backend says. `bias` is a
/// contiguous [O]. Each gradient has its tensor's shape and layout, and is overwritten.
///
/// All have one floating dtype, and none is empty. Halves are summed in float32. Every size and
/// every field of a Slide fits in an int32. packed_filters.h says what else the CPU takes.
struct Convolution {
  enum class Pass : uint8_t { forward, backward_data, backward_weight };

  Pass pass = Pass::forward;
  Slide height;
  Slide width;
  int64_t groups = 1;
  /// A GPU may round float32 operands to TF32.
  bool tf32 = false;
};

/// Reduces windows of `x`, which is [N, H, W, C], to `y`, which is [N, OH, OW, C]. Every operand is
/// contiguous and has elements. The dtype is floating, or for a forward max also int64. Halves are
/// summed in float32.
///
///   forward   outputs: y, positions (max only, optional)    inputs: x
///   backward  outputs: grad_x, overwritten                  inputs: grad_y, positions (max only)
struct Pooling {
  enum class Kind : uint8_t {
    /// The first largest tap inside the image, or the last NaN. `positions` is int32 with the shape
    /// of `y` and holds that tap's h * W + w. A window with no tap inside gives the lowest value
    /// (-inf if there is one) and the position -1, which receives no gradient.
    max,
    /// The sum of the taps inside the image over `divisor` if that is not 0, and otherwise over
    /// their count. With `count_padding` the taps in the padding count too, but not those past it.
    /// The dilation is 1.
    average
  };

  Kind kind = Kind::max;
  Pass pass = Pass::forward;
  Slide height;
  Slide width;
  bool count_padding = true;
  /// The window of row `o` has the rows from floor(o * H / OH) up to ceil((o + 1) * H / OH), and
  /// columns likewise. The Slides are not used.
  bool is_adaptive = false;
  int64_t divisor = 0;
};

}  // namespace kernel

namespace cpu {
void run(const kernel::Convolution& kernel, const Operands& operands);
void run(const kernel::Pooling& kernel, const Operands& operands);
}  // namespace cpu

template <>
inline constexpr Descriptor<kernel::Convolution> descriptor<kernel::Convolution> = {
    .name = "Convolution",
    .on_cpu = cpu::run,
    .cpu_dtypes = is_floating_point,
    .cost = [](const kernel::Convolution& kernel, const Operands& operands) {
      const bool writes_weight = kernel.pass == kernel::Convolution::Pass::backward_weight;
      const View& weight = writes_weight ? operands.out() : operands.in(1);
      const int64_t taps = weight.numel / weight.shape[0];
      return Cost{operands.largest(), 1 + static_cast<double>(taps) / 16};
    }};

template <>
inline constexpr Descriptor<kernel::Pooling> descriptor<kernel::Pooling> = {.name = "Pooling",
                                                                            .on_cpu = cpu::run};

}  // namespace spool::detail
