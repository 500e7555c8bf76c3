#pragma once

#include <spool/backends/kernels/convolution.h>
#include <spool/backends/math/scalar_math.h>

#include <cstdint>

namespace spool::detail::math {

/// Positions along one axis, from `begin` up to but not including `end`.
struct Span {
  int64_t begin = 0;
  int64_t end = 0;
  /// For a window's taps, this axis's factor of an average's divisor.
  int64_t count = 1;
};

/// The windows of a kernel::Pooling along the height or the width. A Divider is made from a
/// positive divisor, and has `divisor()` and `(dividend).quotient`; a GPU's avoids dividing.
template <class Divider>
class PoolingWindows {
 public:
  PoolingWindows(const kernel::Pooling& pooling, const kernel::Slide& slide, int64_t input,
                 int64_t output)
      : is_adaptive_(pooling.is_adaptive),
        counts_padding_(pooling.count_padding),
        slide_(is_adaptive_ ? kernel::Slide{} : slide),
        input_(input),
        output_(output),
        by_stride_(slide_.stride),
        by_dilation_(slide_.dilation) {}

  SPOOL_HOST_DEVICE const Divider& input() const { return input_; }
  SPOOL_HOST_DEVICE const Divider& output() const { return output_; }
  /// The distance between taps. It is 1 for an average.
  SPOOL_HOST_DEVICE int64_t step() const { return slide_.dilation; }

  /// The taps of output position `o` that lie inside the input.
  SPOOL_HOST_DEVICE Span taps(int64_t o) const {
    if (is_adaptive_) return rescale(o, input_, output_);
    const int64_t start = o * slide_.stride - slide_.padding;
    const int64_t stop = start + step() * (slide_.size - 1) + 1;
    const int64_t skipped = start >= 0 ? 0 : by_dilation_(-start - 1).quotient + 1;
    const int64_t begin = start + skipped * step();
    const int64_t end = least(stop, input_.divisor());
    return {begin, end,
            counts_padding_ ? least(stop, input_.divisor() + slide_.padding) - start : end - begin};
  }

  /// The output positions whose windows span input position `i`.
  SPOOL_HOST_DEVICE Span windows_over(int64_t i) const {
    if (is_adaptive_) return rescale(i, output_, input_);
    const int64_t beyond = i + slide_.padding - step() * (slide_.size - 1);
    return {beyond <= 0 ? 0 : by_stride_(beyond - 1).quotient + 1,
            least(by_stride_(i + slide_.padding).quotient + 1, output_.divisor())};
  }

 private:
  SPOOL_HOST_DEVICE static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

  /// The cells out of `to` that overlap cell `i` out of `from`.
  SPOOL_HOST_DEVICE static Span rescale(int64_t i, const Divider& to, const Divider& from) {
    const int64_t begin = from(i * to.divisor()).quotient;
    const int64_t end = from((i + 1) * to.divisor() - 1).quotient + 1;
    return {begin, end, end - begin};
  }

  bool is_adaptive_;
  bool counts_padding_;
  kernel::Slide slide_;
  Divider input_, output_, by_stride_, by_dilation_;
};

}  // namespace spool::detail::math
