// The kernels of kernels/resample.h. Vectors run along a row, and each sum adds its taps in order.

#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/resample.h>
#include <spool/backends/math/fixed_point.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/resample/resample.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// After Highway, which sets the target.
#include <spool/backends/cpu/simd/tail-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

/// The taps of one sum, which lie `step` apart.
template <class T>
struct TapList {
  const int64_t* positions;
  const math::WeightFor<T>* weights;
  int64_t count;
  int64_t step = 1;
  int fraction_bits = 0;
};

/// `Count` sums with the same taps, over rows of `width` elements. From one sum to the next, `x`
/// and `y` advance by their steps.
template <int Count, class T>
HWY_INLINE void sum_group(const TapList<T>& taps, const T* __restrict x, int64_t width,
                          int64_t x_step, T* __restrict y, int64_t y_step) {
  math::WeightFor<T> sums[Count] = {};
  for (int64_t t = 0; t < taps.count; ++t) {
    const T* row = x + taps.positions[t] * width;
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) sums[i] += taps.weights[t] * row[i * x_step];
  }
#pragma GCC unroll 8
  for (int i = 0; i < Count; ++i) {
    y[i * y_step] = math::from_weighted_sum<T>(sums[i], taps.fraction_bits);
  }
}

template <class T>
HWY_INLINE void sum_rows(const TapList<T>& taps, const T* x, int64_t width, T* y) {
  if constexpr (std::is_integral_v<T>) {
    // A fixed count is what lets the compiler vectorise.
    constexpr int group = 64;
    int64_t at = 0;
    for (; at + group <= width; at += group) sum_group<group>(taps, x + at, width, 1, y + at, 1);
    for (; at < width; ++at) sum_group<1>(taps, x + at, width, 1, y + at, 1);
  } else {
    const hn::ScalableTag<T> d;
    for_each_vector<T>(0, width, [&](int64_t at, auto part) HWY_ATTR {
      auto sum = hn::Zero(d);
      for (int64_t t = 0; t < taps.count * taps.step; t += taps.step) {
        if (taps.positions[t] < 0) continue;
        const auto row = part.load(x + taps.positions[t] * width + at);
        sum = hn::Add(sum, hn::Mul(hn::Set(d, taps.weights[t]), row));
      }
      part.store(sum, y + at);
    });
  }
}

template <class T>
void resample_as(const kernel::Resample& kernel, const Operands& operands) {
  const T* x = operands.in().as<T>();
  T* y = operands.out().as<T>();
  const int64_t* starts = operands.in(1).as<int64_t>();
  const int64_t* positions = operands.in(2).as<int64_t>();
  const auto* weights = operands.in(3).as<math::WeightFor<T>>();
  const int64_t batch = operands.out().shape[0];
  const int64_t to = operands.out().shape[1];
  const int64_t width = operands.out().shape[2];
  const int64_t x_step = operands.in().shape[1] * width;
  const int64_t y_step = to * width;

  // Rows that are too short for vectors are summed for several of the batch at once.
  constexpr int group = 8;
  const bool is_short = width < 3;
  const int64_t together = is_short ? group : 1;
  const int64_t cost = together * width * (1 + starts[to] / to);
  const auto sum_range = [=](int64_t begin, int64_t end) HWY_ATTR {
    while (begin < end) {
      const int64_t first = begin / to * together;
      const int64_t low = begin % to;
      const int64_t high = std::min(to, low + end - begin);
      const int64_t count = std::min(together, batch - first);
      const T* in = x + first * x_step;
      for (int64_t o = low; o < high; ++o) {
        const TapList<T> taps = {positions + starts[o], weights + starts[o],
                                 starts[o + 1] - starts[o], 1, kernel.fraction_bits};
        T* out = y + first * y_step + o * width;
        if (count == group) {
          for (int64_t c = 0; c < width; ++c) {
            sum_group<group>(taps, in + c, width, x_step, out + c, y_step);
          }
        } else {
          for (int64_t i = 0; i < count; ++i) {
            sum_rows(taps, in + i * x_step, width, out + i * y_step);
          }
        }
      }
      begin += high - low;
    }
  };
  parallel_for(ceil_div(batch, together) * to, grain_for(cost), sum_range);
}

/// The operands of a WeightedGather, whichever of them the pass writes.
template <class T>
struct Gather {
  const int64_t* positions;
  T *x, *y, *weights;
  int64_t batch, taps, points, rows, width;

  /// Calls `body(first tap, x's rows, y's row)` for each point of each image.
  template <class Body>
  HWY_INLINE void for_each_point(const Body& body) const {
    parallel_for(batch * points, grain_for(taps * width), [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t n = begin / points; begin < end; ++n) {
        for (; begin < std::min(end, (n + 1) * points); ++begin) {
          body(begin + n * (taps - 1) * points, x + n * rows * width, y + begin * width);
        }
      }
    });
  }

  void forward() const {
    for_each_point([this](int64_t tap, const T* image, T* out) HWY_ATTR {
      sum_rows<T>({positions + tap, weights + tap, taps, points}, image, width, out);
    });
  }

  void backward_weights() const {
    for_each_point([this](int64_t tap, const T* image, const T* grad) HWY_ATTR {
      const hn::ScalableTag<T> d;
      for (int64_t t = tap; t < tap + taps * points; t += points) {
        auto sum = hn::Zero(d);
        if (positions[t] >= 0) {
          const T* row = image + positions[t] * width;
          for_each_vector<T>(0, width, [&](int64_t at, auto part) HWY_ATTR {
            sum = hn::Add(sum, hn::Mul(part.load(grad + at), part.load(row + at)));
          });
        }
        weights[t] = hn::GetLane(hn::SumOfLanes(d, sum));
      }
    });
  }

  /// Adds the channels from `low` up to `high` of image `n`.
  void scatter(int64_t n, int64_t low, int64_t high) const {
    const hn::ScalableTag<T> d;
    for (int64_t p = 0; p < points; ++p) {
      const T* grad = y + (n * points + p) * width;
      for (int64_t k = 0; k < taps; ++k) {
        const int64_t t = (n * taps + k) * points + p;
        if (positions[t] < 0) continue;
        T* row = x + (n * rows + positions[t]) * width;
        const T weight = weights[t];
        // A load that overlaps a recent masked store has to wait for it.
        if (high - low < 8) {
          for (int64_t c = low; c < high; ++c) row[c] += weight * grad[c];
          continue;
        }
        for_each_vector<T>(low, high, [&](int64_t at, auto part) HWY_ATTR {
          const auto term = hn::Mul(hn::Set(d, weight), part.load(grad + at));
          part.store(hn::Add(part.load(row + at), term), row + at);
        });
      }
    }
  }

  /// Any point may add to any row, so threads divide the images and the channels.
  void backward_data() const {
    constexpr int64_t block = 64;
    const int64_t blocks = ceil_div(width, block);
    const int64_t cost = points * taps * std::min(width, block);
    parallel_for(batch * blocks, grain_for(cost), [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t i = begin; i < end; ++i) {
        scatter(i / blocks, i % blocks * block, std::min(width, (i % blocks + 1) * block));
      }
    });
  }
};

template <class T>
void gather_as(const kernel::WeightedGather& kernel, const Operands& operands) {
  using Pass = kernel::WeightedGather::Pass;
  const auto [x, y, weights] = gather_operands(kernel, operands);
  const Gather<T> gather = {operands.in().as<int64_t>(),
                            x.template as<T>(),
                            y.template as<T>(),
                            weights.template as<T>(),
                            x.shape[0],
                            weights.shape[1],
                            y.shape[1],
                            x.shape[1],
                            x.shape[2]};
  if (kernel.pass == Pass::forward) gather.forward();
  if (kernel.pass == Pass::backward_data) gather.backward_data();
  if (kernel.pass == Pass::backward_weights) gather.backward_weights();
}

}  // namespace

void resample_rows(const kernel::Resample& kernel, const Operands& operands) {
  dispatch<TypeSet<float, double, uint8_t>>(operands.op, operands.out().dtype,
                                            [&]<class T>() { resample_as<T>(kernel, operands); });
}

void gather_rows(const kernel::WeightedGather& kernel, const Operands& operands) {
  dispatch<FloatAndDouble>(operands.op, operands.out().dtype,
                           [&]<class T>() { gather_as<T>(kernel, operands); });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(resample_rows);
HWY_EXPORT(gather_rows);

void run(const kernel::Resample& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(resample_rows)(kernel, operands);
}

void run(const kernel::WeightedGather& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(gather_rows)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif
