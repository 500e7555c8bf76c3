// kernel::Pooling. Each thread gathers for its own elements, in both passes, so sums have one
// order. The input is stored as S, and computed as T.

#include <spool/backends/cuda/kernels/nn/rows.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/math/pooling_windows.h>

#include <cmath>

namespace spool::detail::gpu {
namespace {

using PoolKind = kernel::Pooling::Kind;
using math::Span;

/// Sums of packs that do not drift over a large window. Now and then the recent terms join the
/// totals, and what rounding leaves over starts the next run.
template <class T, int Width>
class WindowSums {
 public:
  SPOOL_DEVICE void add(const Pack<T, Width>& terms) {
    SPOOL_UNROLL
    for (int i = 0; i < Width; ++i) recent_[i] += terms[i];
    if (++count_ % run_length != 0) return;
    SPOOL_UNROLL
    for (int i = 0; i < Width; ++i) {
      const T total = (*this)[i];
      recent_[i] = std::isfinite(total) ? recent_[i] - (total - totals_[i]) : 0;
      totals_[i] = total;
    }
  }
  SPOOL_DEVICE T operator[](int i) const { return totals_[i] + recent_[i]; }

 private:
  static constexpr unsigned run_length = 32;

  Pack<T, Width> totals_{}, recent_{};
  unsigned count_ = 0;
};

/// A thread takes `Width` neighbouring channels of one pixel.
template <class S, int Width, class T = Widened<S>>
struct PoolingKernel {
  using Values = Pack<T, Width>;

  math::PoolingWindows<Divider> height, width;
  /// In a pixel.
  Divider packs;
  bool is_max;
  bool backward;
  int64_t divisor;
  WidensTo<T> out;
  const S* in;
  int32_t* positions;

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const Divider::Result pack = packs(thread);
    const Divider::Result column = (backward ? width.input() : width.output())(pack.quotient);
    const Divider::Result row = (backward ? height.input() : height.output())(column.quotient);
    const int64_t image_pixels = backward ? height.output().divisor() * width.output().divisor()
                                          : height.input().divisor() * width.input().divisor();
    const int64_t start = row.quotient * image_pixels * packs.divisor() + pack.remainder;
    Values result = {};
    if (!backward) {
      const Span rows = height.taps(row.remainder);
      const Span columns = width.taps(column.remainder);
      if (is_max) {
        result = largest(thread, start, rows, columns);
      } else if constexpr (std::is_floating_point_v<T>) {
        result = average(start, rows, columns);
      }
    } else if constexpr (std::is_floating_point_v<T>) {
      result = gradient(start, row.remainder, column.remainder);
    }
    out.store(chunk_at(thread), result);
  }

  SPOOL_DEVICE static Chunk<Width> chunk_at(int64_t pack) { return {pack * Width, 0}; }

  SPOOL_DEVICE T divisor_for(const Span& rows, const Span& columns) const {
    return static_cast<T>(divisor != 0 ? divisor : rows.count * columns.count);
  }

  /// Calls `use(pixel, values)` for each tap.
  template <class Use>
  SPOOL_DEVICE void each_tap(int64_t start, const Span& rows, const Span& columns,
                             const Use& use) const {
    SPOOL_ROLLED
    for (int64_t h = rows.begin; h < rows.end; h += height.step()) {
      SPOOL_ROLLED
      for (int64_t w = columns.begin; w < columns.end; w += width.step()) {
        const int64_t pixel = h * width.input().divisor() + w;
        use(pixel, load_chunk(in, chunk_at(start + pixel * packs.divisor())).widened());
      }
    }
  }

  SPOOL_DEVICE Values largest(int64_t thread, int64_t start, const Span& rows,
                              const Span& columns) const {
    Values best = make_pack<Width>([](int) {
      return std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -math::infinity<T>;
    });
    auto chosen = make_pack<Width>([](int) { return int32_t{-1}; });
    each_tap(start, rows, columns, [&](int64_t pixel, const Values& x) {
      SPOOL_UNROLL
      for (int i = 0; i < Width; ++i) {
        // NOLINTNEXTLINE(misc-redundant-expression): the test for NaN
        if (chosen[i] < 0 || x[i] > best[i] || x[i] != x[i]) {
          best[i] = x[i];
          chosen[i] = static_cast<int32_t>(pixel);
        }
      }
    });
    if (positions != nullptr) store_chunk(positions, chunk_at(thread), chosen);
    return best;
  }

  SPOOL_DEVICE Values average(int64_t start, const Span& rows, const Span& columns) const {
    WindowSums<T, Width> sums;
    each_tap(start, rows, columns, [&](int64_t, const Values& x) { sums.add(x); });
    return make_pack<Width>([&](int i) { return sums[i] / divisor_for(rows, columns); });
  }

  SPOOL_DEVICE Values gradient(int64_t start, int64_t h, int64_t w) const {
    const Span over_rows = height.windows_over(h);
    const Span over_columns = width.windows_over(w);
    const int64_t pixel = h * width.input().divisor() + w;
    Values sums = {};
    SPOOL_ROLLED
    for (int64_t oh = over_rows.begin; oh < over_rows.end; ++oh) {
      SPOOL_ROLLED
      for (int64_t ow = over_columns.begin; ow < over_columns.end; ++ow) {
        const Chunk<Width> chunk =
            chunk_at(start + (oh * width.output().divisor() + ow) * packs.divisor());
        const auto grad = load_chunk(in, chunk);
        if (is_max) {
          const auto chosen = load_chunk(positions, chunk);
          sums =
              make_pack<Width>([&](int i) { return sums[i] + (chosen[i] == pixel ? grad[i] : 0); });
        } else {
          const T taps = divisor_for(height.taps(oh), width.taps(ow));
          sums = make_pack<Width>([&](int i) { return sums[i] + grad[i] / taps; });
        }
      }
    }
    return sums;
  }
};

/// The mean of each whole plane, by a group for each.
template <class S, class T = Widened<S>>
struct PlaneMeans {
  static constexpr int width = pack_width<S>;

  int64_t pixels;
  WidensTo<T> out;
  const S* in;

  SPOOL_DEVICE void operator()(int64_t plane, const ThreadGroup& group) const {
    const auto term = [](const Chunk<width>& chunk, const Stored<S, width>& x) {
      return sum_over(chunk, [&](int i) { return Sums<T>{x[i], 0}; });
    };
    const Line<width> line(plane * pixels, pixels);
    const Sums<T> sums = hold_elements<0>(group, line, in).reduce(Sums<T>{}, term);
    if (group.is_leader()) out.set(plane, sums.first / static_cast<T>(pixels));
  }
};

template <class S, int Width>
void pool_windows(OpContext& context, const kernel::Pooling& pooling, const Operands& operands) {
  const bool backward = pooling.pass == kernel::Pass::backward;
  const Shape& x = (backward ? operands.out() : operands.in()).shape;
  const Shape& y = (backward ? operands.in() : operands.out()).shape;
  const bool is_max = pooling.kind == PoolKind::max;
  int32_t* positions =
      backward && is_max ? operands.in(1).as<int32_t>() : output_or_null<int32_t>(operands, 1);
  launch_threads(context, operands.out().numel / Width,
                 PoolingKernel<S, Width>{{pooling, pooling.height, x[1], y[1]},
                                         {pooling, pooling.width, x[2], y[2]},
                                         Divider(x[3] / Width),
                                         is_max,
                                         backward,
                                         pooling.kind == PoolKind::average ? pooling.divisor : 0,
                                         WidensTo<Widened<S>>::output(operands, 0),
                                         operands.in().as<S>(),
                                         positions});
}

}  // namespace

void run(OpContext& context, const kernel::Pooling& pooling, const Operands& operands) {
  const View& in = operands.in();
  const int64_t images = in.shape[0];
  if (in.dtype == int64) return pool_windows<int64_t, 1>(context, pooling, operands);
  dispatch<FloatingTypes>(operands.op, in.dtype, [&]<class S>() {
    if (pooling.is_adaptive && pooling.kind == PoolKind::average &&
        pooling.pass == kernel::Pass::forward && operands.out().numel == images) {
      const Lines planes = {images, in.numel / images};
      launch_groups(
          context, images, layout_of_chunks<S>(planes),
          PlaneMeans<S>{planes.length, WidensTo<Widened<S>>::output(operands, 0), in.as<S>()});
    } else if (in.shape[3] % pack_width<S> == 0) {
      pool_windows<S, pack_width<S>>(context, pooling, operands);
    } else {
      pool_windows<S, 1>(context, pooling, operands);
    }
  });
}

const Registration<kernel::Pooling, run> pooling_registration;

}  // namespace spool::detail::gpu
