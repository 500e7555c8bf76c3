// Batch norm, and group norm, which takes the same passes over each sample. A channel's sums are
// taken about its first element, so that a large mean costs no accuracy.

#include <spool/backends/cpu/nn/optional_operands.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/normalization.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/batch_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/nn/channel_layouts-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

/// How many elements of `x` each channel has.
double rows_of(const View& x) {
  const int64_t rows = x.numel / x.shape[1];
  return static_cast<double>(rows);
}

/// Each channel's mean, and after those each one's sum of squared deviations.
template <class T, class Layout>
Scratch<double> channel_statistics(const Layout& runs, const View& x) {
  const double rows = rows_of(x);
  const int64_t columns = x.shape[1];
  const Scratch<T> first(columns);
  convert(dtype_of<T>, first.data(), 1, x.dtype, x.data, x.strides[1], columns);
  const Scratch<T> origin =
      runs.repeated([&](int64_t c) { return std::isfinite(first[c]) ? first[c] : 0; });
  Scratch<double> sums = runs.moments(x, origin.data(), x, origin.data());
  for (int64_t c = 0; c < columns; ++c) {
    sums[columns + c] = std::abs(sums[columns + c] - sums[c] * sums[c] / rows);
    sums[c] = origin[c] + sums[c] / rows;
  }
  return sums;
}

template <class T, class Layout>
void batch_statistics(const kernel::BatchNorm& kernel, const Operands& operands,
                      const Layout& runs) {
  const View& x = operands.in(0);
  const double rows = rows_of(x);
  const int64_t columns = x.shape[1];
  const Scratch<double> statistics = channel_statistics<T>(runs, x);
  const auto blend = [&](size_t running, int64_t c, double value) {
    if (T* old = output<T>(operands, running)) {
      old[c] = static_cast<T>((1 - kernel.momentum) * old[c] + kernel.momentum * value);
    }
  };
  for (int64_t c = 0; c < columns; ++c) {
    const double mean = statistics[c];
    const double squares = statistics[columns + c];
    operands.out(1).as<T>()[c] = static_cast<T>(mean);
    operands.out(2).as<T>()[c] = static_cast<T>(1 / std::sqrt(squares / rows + kernel.eps));
    blend(3, c, mean);
    blend(4, c, squares / (rows - 1));
  }
}

/// `mean` and `rstd` have an element for each channel.
template <class T, class Layout>
void normalize(const Layout& runs, const Operands& operands, const View& y, const View& x,
               const T* mean, const T* rstd) {
  const T* weight = input<T>(operands, 1);
  const T* bias = input<T>(operands, 2);
  transform<T>(
      runs, y, x, runs.repeated([&](int64_t c) { return mean[c]; }).data(),
      runs.repeated([&](int64_t c) { return weight ? weight[c] * rstd[c] : rstd[c]; }).data(),
      runs.repeated([&](int64_t c) { return bias ? bias[c] : 0; }).data());
}

/// grad_x = grad * scale - level - (x - mean) * slope.
template <class T, class Layout>
void input_gradient(const Layout& runs, const View& grad_x, const View& grad_y, const View& in,
                    const T* mean, const T* scale, const T* level, const T* slope) {
  const auto body = [=](auto along, auto grad, auto x) HWY_ATTR {
    const auto trend = hn::Mul(hn::Sub(x, along(mean)), along(slope));
    return hn::Sub(hn::Sub(hn::Mul(grad, along(scale)), along(level)), trend);
  };
  map_elements<T>(runs, body, grad_x, grad_y, in);
}

template <class T, class Layout>
void batch_norm_forward(const kernel::BatchNorm& kernel, const Operands& operands,
                        const Layout& runs) {
  T* mean = operands.out(1).as<T>();
  T* rstd = operands.out(2).as<T>();
  if (kernel.training) {
    batch_statistics<T>(kernel, operands, runs);
  } else {
    for (int64_t c = 0; c < operands.in(0).shape[1]; ++c) {
      mean[c] = operands.in(3).as<T>()[c];
      rstd[c] = static_cast<T>(1 / std::sqrt(operands.in(4).as<T>()[c] + kernel.eps));
    }
  }
  normalize<T>(runs, operands, operands.out(0), operands.in(0), mean, rstd);
}

template <class T, class Layout>
void batch_norm_backward(const kernel::BatchNorm& kernel, const Operands& operands,
                         const Layout& runs) {
  const double rows = rows_of(operands.in(0));
  const int64_t columns = operands.in(0).shape[1];
  const T* rstd = operands.in(3).as<T>();
  const T* weight = input<T>(operands, 4);
  const Scratch<T> zeros = runs.repeated([](int64_t) { return 0; });
  const Scratch<T> means = runs.repeated([&](int64_t c) { return operands.in(2).as<T>()[c]; });
  const Scratch<double> sums =
      runs.moments(operands.in(0), zeros.data(), operands.in(1), means.data());
  for (int64_t c = 0; c < columns; ++c) {
    if (T* grad_weight = output<T>(operands, 1))
      grad_weight[c] = static_cast<T>(sums[columns + c] * rstd[c]);
    if (T* grad_bias = output<T>(operands, 2)) grad_bias[c] = static_cast<T>(sums[c]);
  }
  if (!operands.has_out(0)) return;

  const Scratch<T> scales =
      runs.repeated([&](int64_t c) { return weight ? weight[c] * rstd[c] : rstd[c]; });
  if (!kernel.training) {
    transform<T>(runs, operands.out(0), operands.in(0), zeros.data(), scales.data(), zeros.data());
    return;
  }
  const Scratch<T> levels = runs.repeated([&](int64_t c) { return sums[c] / rows * scales[c]; });
  const Scratch<T> slopes = runs.repeated(
      [&](int64_t c) { return sums[columns + c] * rstd[c] * rstd[c] / rows * scales[c]; });
  input_gradient<T>(runs, operands.out(0), operands.in(0), operands.in(1), means.data(),
                    scales.data(), levels.data(), slopes.data());
}

template <template <class> class Layout>
void batch_norm_in(const kernel::BatchNorm& kernel, const Operands& operands) {
  dispatch_widened(operands.op, operands.in(0).dtype, [&]<class T>() HWY_ATTR {
    const Layout<T> runs(operands.in(0));
    if (kernel.pass == kernel::Pass::forward) {
      batch_norm_forward<T>(kernel, operands, runs);
    } else {
      batch_norm_backward<T>(kernel, operands, runs);
    }
  });
}

/// One sample of an operand of GroupNorm, as the layouts take a whole batch.
View sample_of(const kernel::GroupNorm& kernel, View x, int64_t sample) {
  x.numel /= x.shape[0];
  x.data += sample * x.numel * element_size(x.dtype);
  x.shape[0] = 1;
  if (kernel.channels_last) {
    x.shape.erase(0);
    x.strides.erase(0);
  }
  return x;
}

/// For each channel, the sum of `term` over the channels of its group.
template <class Term>
Scratch<double> group_sums(int64_t channels, int64_t size, const Term& term) {
  Scratch<double> sums(channels);
  for (int64_t first = 0; first < channels; first += size) {
    double sum = 0;
    for (int64_t c = first; c < first + size; ++c) sum += term(c);
    std::fill_n(&sums[first], size, sum);
  }
  return sums;
}

template <class T, class Layout>
void group_norm_forward(const kernel::GroupNorm& kernel, const Operands& operands, int64_t sample) {
  const View x = sample_of(kernel, operands.in(0), sample);
  const int64_t channels = x.shape[1];
  const int64_t size = channels / kernel.groups;
  // The planes of a group are neighbours in memory, so they are summed as one.
  View parts = x;
  if (!kernel.channels_last) {
    parts.shape = {1, kernel.groups, size * x.shape[2]};
    parts.strides[1] = parts.shape[2];
  }
  const int64_t count = parts.shape[1] / kernel.groups;
  const double share = 1 / static_cast<double>(count);
  const double pixel_share = 1 / rows_of(parts);
  const Scratch<double> statistics = channel_statistics<T>(Layout(parts), parts);
  T* mean = operands.out(1).as<T>() + sample * channels;
  T* rstd = operands.out(2).as<T>() + sample * channels;
  for (int64_t group = 0; group < kernel.groups; ++group) {
    const double* means = &statistics[group * count];
    const double* squares = means + parts.shape[1];
    const double center = std::accumulate(means, means + count, 0.0) * share;
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) {
      sum += squares[i] * pixel_share + (means[i] - center) * (means[i] - center);
    }
    std::fill_n(mean + group * size, size, static_cast<T>(center));
    std::fill_n(rstd + group * size, size, static_cast<T>(1 / std::sqrt(sum * share + kernel.eps)));
  }
  normalize<T>(Layout(x), operands, sample_of(kernel, operands.out(0), sample), x, mean, rstd);
}

template <class T, class Layout>
void group_norm_backward(const kernel::GroupNorm& kernel, const Operands& operands,
                         int64_t sample) {
  const View grad = sample_of(kernel, operands.in(0), sample);
  const View x = sample_of(kernel, operands.in(1), sample);
  const Layout runs(x);
  const int64_t channels = x.shape[1];
  const int64_t first = sample * channels;
  const T* rstd = operands.in(3).as<T>() + first;
  const Scratch<T> zeros = runs.repeated([](int64_t) { return 0; });
  const Scratch<T> means =
      runs.repeated([&](int64_t c) { return operands.in(2).as<T>()[first + c]; });
  const Scratch<double> sums = runs.moments(grad, zeros.data(), x, means.data());
  for (int64_t c = 0; c < channels; ++c) {
    if (T* grad_weight = output<T>(operands, 1))
      grad_weight[first + c] = static_cast<T>(sums[channels + c] * rstd[c]);
    if (T* grad_bias = output<T>(operands, 2)) grad_bias[first + c] = static_cast<T>(sums[c]);
  }
  if (!operands.has_out(0)) return;

  const T* weight = input<T>(operands, 4);
  const Scratch<T> scales =
      runs.repeated([&](int64_t c) { return weight ? weight[c] * rstd[c] : rstd[c]; });
  const int64_t size = channels / kernel.groups;
  const double share = 1 / (rows_of(x) * static_cast<double>(size));
  const auto levels =
      group_sums(channels, size, [&](int64_t c) { return sums[c] * scales[c] * share; });
  const auto slopes = group_sums(channels, size, [&](int64_t c) {
    return sums[channels + c] * scales[c] * rstd[c] * rstd[c] * share;
  });
  input_gradient<T>(runs, sample_of(kernel, operands.out(0), sample), grad, x, means.data(),
                    scales.data(), runs.repeated([&](int64_t c) { return levels[c]; }).data(),
                    runs.repeated([&](int64_t c) { return slopes[c]; }).data());
}

template <template <class> class Layout>
void group_norm_in(const kernel::GroupNorm& kernel, const Operands& operands) {
  const View& x = operands.in(0);
  const int64_t samples = x.shape[0];
  // With few samples, the threads share each one.
  const int64_t grain = samples < available_threads() ? samples : grain_for(x.numel / samples);
  dispatch_widened(operands.op, x.dtype, [&]<class T>() HWY_ATTR {
    const auto pass = kernel.pass == kernel::Pass::forward ? group_norm_forward<T, Layout<T>>
                                                           : group_norm_backward<T, Layout<T>>;
    parallel_for(samples, grain, [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin; sample < end; ++sample) pass(kernel, operands, sample);
    });
  });
}

}  // namespace

void group_norm(const kernel::GroupNorm& kernel, const Operands& operands) {
  (kernel.channels_last ? group_norm_in<Runs> : group_norm_in<Planes>)(kernel, operands);
}

void batch_norm(const kernel::BatchNorm& kernel, const Operands& operands) {
  batch_norm_in<Runs>(kernel, operands);
}

void planar_batch_norm(const kernel::BatchNorm& kernel, const Operands& operands) {
  batch_norm_in<Planes>(kernel, operands);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(batch_norm);
HWY_EXPORT(planar_batch_norm);
HWY_EXPORT(group_norm);

void run(const kernel::GroupNorm& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(group_norm)(kernel, operands);
}

void run(const kernel::BatchNorm& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(batch_norm)(kernel, operands);
}

void run(const kernel::PlanarBatchNorm& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(planar_batch_norm)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif
