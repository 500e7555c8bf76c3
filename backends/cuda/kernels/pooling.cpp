// kernel::Pooling. Each thread gathers for one element, in both directions, so sums have one order.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/convolution.h>

namespace spool::detail::gpu {
namespace {

using PoolKind = kernel::Pooling::Kind;

/// The positions from `begin` up to `end`.
struct Range {
  int64_t begin;
  int64_t end;
};

/// The windows along the height or the width.
class PooledAxis {
 public:
  struct Window {
    /// Its taps inside the image, which are `step()` apart.
    Range taps;
    /// How many taps an average divides by.
    int64_t count;
  };

  PooledAxis(const kernel::Pooling& pooling, const kernel::Slide& slide, int64_t input,
             int64_t output)
      : is_adaptive_(pooling.kind == PoolKind::adaptive_average),
        counts_padding_(pooling.count_padding),
        slide_(is_adaptive_ ? kernel::Slide{} : slide),
        input_(input),
        output_(output),
        by_stride_(slide_.stride),
        by_dilation_(slide_.dilation) {}

  SPOOL_DEVICE const Divider& input() const { return input_; }
  SPOOL_DEVICE const Divider& output() const { return output_; }
  SPOOL_DEVICE int64_t step() const { return slide_.dilation; }

  SPOOL_DEVICE Window window(int64_t o) const {
    if (is_adaptive_) {
      const Range taps = rescale(o, input_, output_);
      return {taps, taps.end - taps.begin};
    }
    const int64_t origin = o * slide_.stride - slide_.padding;
    const auto taps_below = [&](int64_t limit) {
      const int64_t count = limit <= origin ? 0 : by_dilation_(limit - origin - 1).quotient + 1;
      return count < slide_.size ? count : slide_.size;
    };
    const int64_t first = taps_below(0);
    const int64_t last = taps_below(input_.divisor());
    return {{origin + first * step(), origin + last * step()},
            counts_padding_ ? taps_below(input_.divisor() + slide_.padding) : last - first};
  }

  /// The windows whose span takes in the input position `i`.
  SPOOL_DEVICE Range windows_over(int64_t i) const {
    if (is_adaptive_) return rescale(i, output_, input_);
    const int64_t beyond = i + slide_.padding - step() * (slide_.size - 1);
    const int64_t end = by_stride_(i + slide_.padding).quotient + 1;
    return {beyond <= 0 ? 0 : by_stride_(beyond - 1).quotient + 1,
            end < output_.divisor() ? end : output_.divisor()};
  }

  SPOOL_DEVICE bool has_tap(const Window& window, int64_t i) const {
    return by_dilation_(i - window.taps.begin).remainder == 0;
  }

 private:
  /// The cells out of `to` that overlap cell `i` out of `from`.
  SPOOL_DEVICE static Range rescale(int64_t i, const Divider& to, const Divider& from) {
    return {from(i * to.divisor()).quotient, from((i + 1) * to.divisor() - 1).quotient + 1};
  }

  bool is_adaptive_;
  bool counts_padding_;
  kernel::Slide slide_;
  Divider input_, output_, by_stride_, by_dilation_;
};

/// Elements are stored as S and computed as T.
template <class S, class T = Widened<S>>
struct PoolingKernel {
  PooledAxis height, width;
  Divider channels;
  bool is_max;
  bool backward;
  int64_t divisor;
  S* out;
  const S* in;
  int32_t* positions;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const Divider::Result channel = channels(i);
    const Divider::Result column = (backward ? width.input() : width.output())(channel.quotient);
    const Divider::Result row = (backward ? height.input() : height.output())(column.quotient);
    const int64_t image_pixels = backward ? height.output().divisor() * width.output().divisor()
                                          : height.input().divisor() * width.input().divisor();
    const int64_t start = row.quotient * image_pixels * channels.divisor() + channel.remainder;
    out[i] = convert<S>(
        backward ? gradient(start, row.remainder, column.remainder)
                 : pool(i, start, height.window(row.remainder), width.window(column.remainder)));
  }

  SPOOL_DEVICE T divisor_for(const PooledAxis::Window& rows,
                             const PooledAxis::Window& columns) const {
    return static_cast<T>(divisor != 0 ? divisor : rows.count * columns.count);
  }

  SPOOL_DEVICE T pool(int64_t i, int64_t start, const PooledAxis::Window& rows,
                      const PooledAxis::Window& columns) const {
    T best = std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -math::infinity<T>;
    int64_t position = -1;
    double sum = 0;
    for (int64_t h = rows.taps.begin; h < rows.taps.end; h += height.step()) {
      SPOOL_ROLLED
      for (int64_t w = columns.taps.begin; w < columns.taps.end; w += width.step()) {
        const int64_t pixel = h * width.input().divisor() + w;
        const T x = widen(in[start + pixel * channels.divisor()]);
        if (!is_max) {
          sum += static_cast<double>(x);
        } else if (position < 0 || x > best || x != x) {  // NOLINT(misc-redundant-expression)
          best = x;
          position = pixel;
        }
      }
    }
    if (positions != nullptr) positions[i] = static_cast<int32_t>(position);
    return is_max ? best : static_cast<T>(sum) / divisor_for(rows, columns);
  }

  SPOOL_DEVICE T gradient(int64_t start, int64_t h, int64_t w) const {
    const Range over_rows = height.windows_over(h);
    const Range over_columns = width.windows_over(w);
    T sum = 0;
    for (int64_t oh = over_rows.begin; oh < over_rows.end; ++oh) {
      SPOOL_ROLLED
      for (int64_t ow = over_columns.begin; ow < over_columns.end; ++ow) {
        const int64_t at = start + (oh * width.output().divisor() + ow) * channels.divisor();
        if (is_max) {
          if (positions[at] == h * width.input().divisor() + w) sum += widen(in[at]);
          continue;
        }
        const PooledAxis::Window rows = height.window(oh);
        const PooledAxis::Window columns = width.window(ow);
        if (height.has_tap(rows, h) && width.has_tap(columns, w)) {
          sum += widen(in[at]) / divisor_for(rows, columns);
        }
      }
    }
    return sum;
  }
};

}  // namespace

void run(OpContext& context, const kernel::Pooling& pooling, const Operands& operands) {
  const View& out = operands.out();
  const View& in = operands.in();
  const Shape& x = pooling.backward ? out.shape : in.shape;
  const Shape& y = pooling.backward ? in.shape : out.shape;
  const bool is_max = pooling.kind == PoolKind::max;
  int32_t* positions = pooling.backward && is_max ? operands.in(1).as<int32_t>()
                                                  : output_or_null<int32_t>(operands, 1);
  const auto launch = [&]<class T>() {
    launch_threads(context, out.numel,
                   PoolingKernel<T>{{pooling, pooling.height, x[1], y[1]},
                                    {pooling, pooling.width, x[2], y[2]},
                                    Divider(x[3]),
                                    is_max,
                                    pooling.backward,
                                    pooling.kind == PoolKind::average ? pooling.divisor : 0,
                                    out.as<T>(),
                                    in.as<T>(),
                                    positions});
  };
  dispatch<UnionOf<FloatingTypes, TypeSet<int64_t>>>(operands.op, out.dtype, launch);
}

const Registration<kernel::Pooling, run> pooling_registration;

}  // namespace spool::detail::gpu
