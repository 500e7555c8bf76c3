// kernel::Pooling. Each thread gathers for one element, in both passes, so sums have one order.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/math/pooling_windows.h>

namespace spool::detail::gpu {
namespace {

using PoolKind = kernel::Pooling::Kind;
using math::Span;

/// Elements are stored as S and computed as T.
template <class S, class T = Widened<S>>
struct PoolingKernel {
  math::PoolingWindows<Divider> height, width;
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
                 : pool(i, start, height.taps(row.remainder), width.taps(column.remainder)));
  }

  SPOOL_DEVICE T divisor_for(const Span& rows, const Span& columns) const {
    return static_cast<T>(divisor != 0 ? divisor : rows.count * columns.count);
  }

  SPOOL_DEVICE T pool(int64_t i, int64_t start, const Span& rows, const Span& columns) const {
    T best = std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -math::infinity<T>;
    int64_t position = -1;
    double sum = 0;
    for (int64_t h = rows.begin; h < rows.end; h += height.step()) {
      SPOOL_ROLLED
      for (int64_t w = columns.begin; w < columns.end; w += width.step()) {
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
    const Span over_rows = height.windows_over(h);
    const Span over_columns = width.windows_over(w);
    T sum = 0;
    for (int64_t oh = over_rows.begin; oh < over_rows.end; ++oh) {
      SPOOL_ROLLED
      for (int64_t ow = over_columns.begin; ow < over_columns.end; ++ow) {
        const int64_t at = start + (oh * width.output().divisor() + ow) * channels.divisor();
        if (is_max) {
          if (positions[at] == h * width.input().divisor() + w) sum += widen(in[at]);
          continue;
        }
        sum += widen(in[at]) / divisor_for(height.taps(oh), width.taps(ow));
      }
    }
    return sum;
  }
};

}  // namespace

void run(OpContext& context, const kernel::Pooling& pooling, const Operands& operands) {
  const View& out = operands.out();
  const View& in = operands.in();
  const Shape& x = pooling.pass == kernel::Pass::backward ? out.shape : in.shape;
  const Shape& y = pooling.pass == kernel::Pass::backward ? in.shape : out.shape;
  const bool is_max = pooling.kind == PoolKind::max;
  int32_t* positions = pooling.pass == kernel::Pass::backward && is_max
                           ? operands.in(1).as<int32_t>()
                           : output_or_null<int32_t>(operands, 1);
  const auto launch = [&]<class T>() {
    launch_threads(context, out.numel,
                   PoolingKernel<T>{{pooling, pooling.height, x[1], y[1]},
                                    {pooling, pooling.width, x[2], y[2]},
                                    Divider(x[3]),
                                    is_max,
                                    pooling.pass == kernel::Pass::backward,
                                    pooling.kind == PoolKind::average ? pooling.divisor : 0,
                                    out.as<T>(),
                                    in.as<T>(),
                                    positions});
  };
  dispatch<UnionOf<FloatingTypes, TypeSet<int64_t>>>(operands.op, out.dtype, launch);
}

const Registration<kernel::Pooling, run> pooling_registration;

}  // namespace spool::detail::gpu
