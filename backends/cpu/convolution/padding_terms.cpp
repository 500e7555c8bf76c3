// Most algorithms read padding as 0, and 0 times a gradient that is not finite is NaN. Such a term
// spoils its tap in every channel of a filter, so the first channel shows which to sum again.

#include <spool/backends/cpu/convolution/correlation.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace spool::detail::cpu {
namespace {

/// One tap along one axis.
struct Tap {
  Tap(const kernel::Slide& slide, int64_t number, int64_t x_size, int64_t y_size)
      : first(number * slide.dilation - slide.padding),
        stride(slide.stride),
        inside(steps_inside(first, stride, y_size, x_size)) {}

  int64_t source(int64_t window) const { return first + window * stride; }

  int64_t first;
  int64_t stride;
  /// The windows in which it meets the image.
  Interval inside;
};

template <class T>
T* pixel_at(const View& images, int64_t image, int64_t row, int64_t column) {
  const Shape& shape = images.shape;
  return images.as<T>() + ((image * shape[2] + row) * shape[3] + column) * shape[1];
}

/// The gradient of one tap of a filter, for each of its channels.
template <class T>
std::vector<double> sum_inside(const ConvolutionCall& call, int64_t filter, const Tap& down,
                               const Tap& across) {
  const int64_t channels = call.weight->shape[1];
  const int64_t group = filter / (call.weight->shape[0] / call.kernel.groups);
  std::vector<double> sums(channels);
  for (int64_t image = 0; image < call.x->shape[0]; ++image) {
    for (int64_t row = down.inside.begin; row < down.inside.end; ++row) {
      for (int64_t column = across.inside.begin; column < across.inside.end; ++column) {
        const double grad = pixel_at<T>(*call.y, image, row, column)[filter];
        const T* x = pixel_at<T>(*call.x, image, down.source(row), across.source(column));
        for (int64_t c = 0; c < channels; ++c) sums[c] += grad * double{x[group * channels + c]};
      }
      // A run that has diverged gets here at once.
      if (std::ranges::all_of(sums, [](double sum) { return std::isnan(sum); })) return sums;
    }
  }
  return sums;
}

template <class T>
void mend_filter(const ConvolutionCall& call, int64_t filter) {
  const Shape& x = call.x->shape;
  const Shape& y = call.y->shape;
  const Shape& shape = call.weight->shape;
  const int64_t taps = shape[2] * shape[3];
  T* grads = call.weight->as<T>() + filter * shape[1] * taps;
  for (int64_t tap = 0; tap < taps; ++tap) {
    if (!std::isnan(Widened<T>{grads[tap]})) continue;
    const Tap down(call.kernel.height, tap / shape[3], x[2], y[2]);
    const Tap across(call.kernel.width, tap % shape[3], x[3], y[3]);
    if (down.inside.size() == y[2] && across.inside.size() == y[3]) continue;
    const std::vector<double> sums = sum_inside<T>(call, filter, down, across);
    for (int64_t c = 0; c < shape[1]; ++c) {
      grads[c * taps + tap] = static_cast<T>(static_cast<Widened<T>>(sums[c]));
    }
  }
}

}  // namespace

void remove_padding_terms(const ConvolutionCall& call) {
  if (call.kernel.height.padding == 0 && call.kernel.width.padding == 0) return;
  const Shape& shape = call.weight->shape;
  dispatch<FloatingTypes>("convolution", call.weight->dtype, [&]<class T>() {
    parallel_for(shape[0], grain_for(shape[2] * shape[3]), [&](int64_t begin, int64_t end) {
      for (int64_t filter = begin; filter < end; ++filter) mend_filter<T>(call, filter);
    });
  });
}

}  // namespace spool::detail::cpu
