#include <spool/backends/cpu/convolution/winograd.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/convolution/winograd_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/convolution/winograd_transforms-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr FloatTag d;
constexpr int64_t vector = lanes<float>;

/// A sum of squares in several parts, so that no addition waits for the last.
class Energy {
 public:
  HWY_INLINE Energy() : newer_(hn::Zero(d)), middle_(newer_), older_(newer_) {}

  HWY_INLINE Floats of(Floats x) {
    const Floats sum = hn::MulAdd(x, x, older_);
    older_ = middle_;
    middle_ = newer_;
    newer_ = sum;
    return x;
  }
  HWY_INLINE float total() const {
    return hn::GetLane(hn::SumOfLanes(d, hn::Add(hn::Add(newer_, middle_), older_)));
  }

 private:
  Floats newer_;
  Floats middle_;
  Floats older_;
};

template <class Down, class Across>
struct Steps {
  static float input(const float* const* pixels, Interval channels, PointMatrices row) {
    Energy energy;
    for (int64_t c = channels.begin; c < channels.end; c += vector, row.data += vector) {
      const Tail<float> tail(std::min(vector, channels.end - c));
      transform_tile<Down, Across, Transform::input>(
          [&](int i) HWY_ATTR { return energy.of(tail.load(pixels[i] + c)); },
          [&](int i, Floats x) HWY_ATTR { hn::Store(x, d, row.data + i * row.point_stride); });
    }
    return energy.total();
  }

  static float output_gradient(const float* const* pixels, Interval channels, PointMatrices row,
                               float* bias) {
    Energy energy;
    for (int64_t c = channels.begin; c < channels.end; c += vector, row.data += vector) {
      const Tail<float> tail(std::min(vector, channels.end - c));
      Floats sum = hn::Zero(d);
      transform_tile<Down, Across, Transform::output_gradient>(
          [&](int i) HWY_ATTR {
            const Floats x = tail.load(pixels[i] + c);
            sum = hn::Add(sum, x);
            return energy.of(x);
          },
          [&](int i, Floats x) HWY_ATTR { hn::Store(x, d, row.data + i * row.point_stride); });
      float* total = bias + (c - channels.begin);
      hn::Store(hn::Add(hn::Load(d, total), sum), d, total);
    }
    return energy.total();
  }

  static float filter(const Panels& panels, const float* panel, Interval channels, int64_t columns,
                      PointMatrices rows) {
    const int64_t tap_stride = panels.channels * panels.width;
    Energy energy;
    for (int64_t c = channels.begin; c < channels.end; ++c, rows.data += rows.row_stride) {
      for (int64_t j = 0; j < columns; j += vector) {
        const float* from = panel + c * panels.width + j;
        float* to = rows.data + j;
        transform_tile<Down, Across, Transform::filter>(
            [&](int i) HWY_ATTR { return energy.of(hn::Load(d, from + i * tap_stride)); },
            [&](int i, Floats x) HWY_ATTR { hn::Store(x, d, to + i * rows.point_stride); });
      }
    }
    return energy.total();
  }

  static void filter_gradient(const Panels& panels, float* panel, Interval channels,
                              int64_t columns, PointMatrices rows, bool accumulates) {
    const int64_t tap_stride = panels.channels * panels.width;
    for (int64_t c = channels.begin; c < channels.end; ++c, rows.data += rows.row_stride) {
      for (int64_t j = 0; j < columns; j += vector) {
        const float* from = rows.data + j;
        float* sums = panel + c * panels.width + j;
        transform_tile<Down, Across, Transform::filter_gradient>(
            [&](int i) HWY_ATTR { return hn::Load(d, from + i * rows.point_stride); },
            [&](int i, Floats x) HWY_ATTR {
              float* to = sums + i * tap_stride;
              hn::Store(accumulates ? hn::Add(x, hn::Load(d, to)) : x, d, to);
            });
      }
    }
  }

  static void output(PointMatrices row, float* const* pixels, Interval channels, const float* bias,
                     float* energies, bool accumulates) {
    for (int64_t c = channels.begin; c < channels.end; c += vector, row.data += vector) {
      const Tail<float> tail(std::min(vector, channels.end - c));
      const Floats addend = bias != nullptr ? tail.load(bias + c) : hn::Zero(d);
      transform_tile<Down, Across, Transform::output>(
          [&](int i) HWY_ATTR { return hn::Load(d, row.data + i * row.point_stride); },
          [&](int i, Floats x) HWY_ATTR {
            float* energy = energies + i * vector;
            hn::Store(hn::MulAdd(x, x, accumulates ? hn::Load(d, energy) : hn::Zero(d)), d, energy);
            tail.store(hn::Add(x, addend), pixels[i] + c);
          });
      accumulates = true;
    }
  }

  static constexpr WinogradSteps all = {Down::outputs,  Across::outputs, Down::points,
                                        Across::points, input,           output_gradient,
                                        filter,         filter_gradient, output};
};

}  // namespace

const WinogradSteps* steps_for(Algorithm algorithm) {
  if (algorithm == Algorithm::winograd_1x4) return &Steps<F1, F4>::all;
  return algorithm == Algorithm::winograd_2x2 ? &Steps<F2, F2>::all : &Steps<F4, F4>::all;
}

void sum_each_vector(const float* vectors, int64_t count, float* sums) {
  int64_t i = 0;
  for (; i + vector <= count; i += vector) {
    Square<float> square;
    SPOOL_UNROLL for (int j = 0; j < vector; ++j) square[j] =
        hn::Load(d, vectors + (i + j) * vector);
    transpose_square<float>(square);
    SPOOL_UNROLL for (int j = 1; j < vector; ++j) square[0] = hn::Add(square[0], square[j]);
    hn::StoreU(square[0], d, sums + i);
  }
  for (; i < count; ++i)
    sums[i] = hn::GetLane(hn::SumOfLanes(d, hn::Load(d, vectors + i * vector)));
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(steps_for);
HWY_EXPORT(sum_each_vector);

const WinogradSteps& winograd_steps(Algorithm algorithm) {
  return *HWY_DYNAMIC_DISPATCH(steps_for)(algorithm);
}

void sum_lanes(const float* vectors, int64_t count, float* sums) {
  HWY_DYNAMIC_DISPATCH(sum_each_vector)(vectors, count, sums);
}

}  // namespace spool::detail::cpu
#endif
