// Average pooling whose one window is the whole image.

#include <spool/backends/cpu/nn/pooling.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/pooling_global.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/nn/pooling_rows-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void global_means(const Operands& operands) {
  const Shape& shape = operands.in().shape;
  const int64_t pixels = shape[1] * shape[2];
  const int64_t channels = shape[3];
  constexpr int64_t strip = 256;
  // The sum of more blocks than this would drift in its turn.
  constexpr int64_t most_rows = block_terms * block_terms;
  const int64_t strips = ceil_div(channels, strip);
  const int64_t grain = grain_for(pixels * std::min(strip, channels) / 2);
  parallel_for(shape[0] * strips, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    const T* x = operands.in().as<T>();
    T* y = operands.out().as<T>();
    const auto count = static_cast<T>(pixels);
    for (int64_t i = begin; i < end; ++i) {
      if (channels == 1) {
        y[i] = sum_of_run(x + i * pixels, pixels) / count;
        continue;
      }
      const int64_t image = i / strips;
      const int64_t first = i % strips * strip;
      const int64_t width = std::min(strip, channels - first);
      HWY_ALIGN T sums[strip];
      double totals[strip];
      std::fill_n(totals, width, 0.0);
      for (int64_t pixel = 0; pixel < pixels; pixel += most_rows) {
        sum_rows(sums, x + (image * pixels + pixel) * channels + first,
                 std::min(most_rows, pixels - pixel), channels, width);
#pragma omp simd
        for (int64_t c = 0; c < width; ++c) totals[c] += sums[c];
      }
      T* means = y + image * channels + first;
#pragma omp simd
      for (int64_t c = 0; c < width; ++c) means[c] = static_cast<T>(totals[c]) / count;
    }
  });
}

template <class T>
void global_gradients(const Operands& operands) {
  const Shape& shape = operands.out().shape;
  const int64_t pixels = shape[1] * shape[2];
  const int64_t channels = shape[3];
  parallel_for(shape[0] * pixels, grain_for(channels), [&](int64_t begin, int64_t end) HWY_ATTR {
    const Tag<T> d;
    const Scratch<T> scratch(round_up(channels, lanes<T>));
    T* shares = scratch.data();
    T* grad_x = operands.out().as<T>();
    const int64_t last = end * channels;
    const auto count = static_cast<T>(pixels);
    for (int64_t image = begin / pixels, pixel = begin; pixel < end; ++image) {
      const T* grad = operands.in().as<T>() + image * channels;
      const int64_t stop = std::min(end, (image + 1) * pixels);
      if (channels == 1) {
        const Vec<T> share = hn::Set(d, *grad / count);
        for (int64_t i = pixel; i < stop; i += lanes<T>)
          store_within(share, d, grad_x + i, last - i);
      } else {
        for_each_vector<T>(0, channels, [&](int64_t c, auto part) HWY_ATTR {
          hn::Store(hn::Div(part.load(grad + c), hn::Set(d, count)), d, shares + c);
        });
        for (int64_t i = pixel * channels, step = channels; i < stop * step; i += step) {
          for (int64_t c = 0; c < step; c += lanes<T>) {
            store_within(hn::Load(d, shares + c), d, grad_x + i + c, last - i - c);
          }
        }
      }
      pixel = stop;
    }
  });
}

}  // namespace

void global_average(kernel::Pass pass, const Operands& operands) {
  dispatch_widened(operands.op, operands.in().dtype, [&]<class T>() HWY_ATTR {
    pool_widened(operands, pass == kernel::Pass::forward ? global_means<T> : global_gradients<T>);
  });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(global_average);

void pool_globally(kernel::Pass pass, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(global_average)(pass, operands);
}

}  // namespace spool::detail::cpu
#endif
