// Layer norm and batch norm. Sums are taken in blocks that depend only on the shape, so the results
// are the same at any thread count, and about the first element, so that a large mean costs no
// accuracy.

#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/staged.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/normalization.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/normalization.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/simd/widened-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
const T* input(const Operands& operands, size_t i) {
  return operands.has_in(i) ? operands.in(i).as<T>() : nullptr;
}

template <class T>
T* output(const Operands& operands, size_t i) {
  return operands.has_out(i) ? operands.out(i).as<T>() : nullptr;
}

/// The sum of `term(d, i)`, which gives the vector of terms from position i.
template <class T, class Term>
HWY_INLINE double sum_terms(int64_t count, const Term& term) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  double total = 0;
  int64_t i = 0;
  while (i + lanes <= count) {
    auto sum = hn::Zero(d);
    for (const int64_t stop = std::min(count, i + 64 * lanes); i + lanes <= stop; i += lanes) {
      sum = hn::Add(sum, term(d, i));
    }
    total += hn::GetLane(hn::SumOfLanes(d, sum));
  }
  for (; i < count; ++i) total += hn::GetLane(term(hn::CappedTag<T, 1>(), i));
  return total;
}

/// An optional vector, or `fallback` in each of its places.
template <class T>
class VectorOr {
 public:
  VectorOr(const T* given, int64_t count, T fallback)
      : filler_(given == nullptr ? count : 1), data_(given == nullptr ? filler_.data() : given) {
    if (given == nullptr) std::fill_n(filler_.data(), count, fallback);
  }
  const T* data() const { return data_; }

 private:
  Scratch<T> filler_;
  const T* data_;
};

template <class T>
void layer_norm_forward(double eps, const Operands& operands) {
  const int64_t n = operands.in(0).shape[1];
  const double share = 1 / static_cast<double>(n);
  const VectorOr<T> weights(input<T>(operands, 1), n, 1);
  const VectorOr<T> biases(input<T>(operands, 2), n, 0);
  parallel_for(operands.in(0).shape[0], grain_for(n), [&](int64_t begin, int64_t end) HWY_ATTR {
    const T* weight = weights.data();
    const T* bias = biases.data();
    const int64_t step = rows_per_tile(operands.in(0), n, end - begin);
    const Staged<T> inputs(operands.in(0), {step * n});
    const Staged<T> results(operands.out(0), {step * n});
    for (int64_t first = begin; first < end; first += step) {
      const int64_t count = std::min(step, end - first);
      const T* x = inputs.load(first * n, count * n);
      T* y = results.target(first * n);
      for (int64_t row = first; row < first + count; ++row, x += n, y += n) {
        const T origin = x[0];
        const auto mean =
            static_cast<T>(origin + share * sum_terms<T>(n, [&](auto d, int64_t i) HWY_ATTR {
                                      return hn::Sub(hn::LoadU(d, x + i), hn::Set(d, origin));
                                    }));
        const double squares = sum_terms<T>(n, [&](auto d, int64_t i) HWY_ATTR {
          const auto centred = hn::Sub(hn::LoadU(d, x + i), hn::Set(d, mean));
          return hn::Mul(centred, centred);
        });
        const T rstd = 1 / std::sqrt(static_cast<T>(squares * share + eps));
#pragma omp simd
        for (int64_t i = 0; i < n; ++i) y[i] = (x[i] - mean) * rstd * weight[i] + bias[i];
        operands.out(1).as<T>()[row] = mean;
        operands.out(2).as<T>()[row] = rstd;
      }
      results.store(first * n, count * n);
    }
  });
}

template <class T>
void layer_norm_backward(const Operands& operands) {
  const int64_t rows = operands.in(0).shape[0];
  const int64_t n = operands.in(0).shape[1];
  const double share = 1 / static_cast<double>(n);
  const VectorOr<T> weights(input<T>(operands, 4), n, 1);
  const int64_t block_rows = std::clamp<int64_t>(rows / 4, 1, 64);
  const int64_t blocks = ceil_div(rows, block_rows);
  const Scratch<T> partials(blocks * 2 * n);
  parallel_for(blocks, grain_for(block_rows * n), [&](int64_t begin, int64_t end) HWY_ATTR {
    const T* weight = weights.data();
    std::fill(partials.data() + begin * 2 * n, partials.data() + end * 2 * n, T{0});
    const int64_t stop = std::min(rows, end * block_rows);
    const int64_t step = rows_per_tile(operands.in(0), n, stop - begin * block_rows);
    const Staged<T> grads(operands.in(0), {step * n});
    const Staged<T> inputs(operands.in(1), {step * n});
    std::optional<Staged<T>> results;
    if (operands.has_out(0)) results.emplace(operands.out(0), StagedShape{step * n});
    for (int64_t first = begin * block_rows; first < stop; first += step) {
      const int64_t count = std::min(step, stop - first);
      const T* grad = grads.load(first * n, count * n);
      const T* x = inputs.load(first * n, count * n);
      T* grad_x = results ? results->target(first * n) : nullptr;
      for (int64_t row = first; row < first + count; ++row, grad += n, x += n) {
        const T mean = operands.in(2).as<T>()[row];
        const T rstd = operands.in(3).as<T>()[row];
        T* grad_weight = partials.data() + row / block_rows * 2 * n;
        T* grad_bias = grad_weight + n;
#pragma omp simd
        for (int64_t i = 0; i < n; ++i) {
          grad_weight[i] += grad[i] * ((x[i] - mean) * rstd);
          grad_bias[i] += grad[i];
        }
        if (grad_x == nullptr) continue;
        const auto scaled = [&](auto d, int64_t i) HWY_ATTR {
          return hn::Mul(hn::LoadU(d, grad + i), hn::LoadU(d, weight + i));
        };
        const auto level = static_cast<T>(share * sum_terms<T>(n, scaled));
        const auto slope = static_cast<T>(
            share * rstd * rstd * sum_terms<T>(n, [&](auto d, int64_t i) HWY_ATTR {
              return hn::Mul(scaled(d, i), hn::Sub(hn::LoadU(d, x + i), hn::Set(d, mean)));
            }));
#pragma omp simd
        for (int64_t i = 0; i < n; ++i) {
          grad_x[i] = (grad[i] * weight[i] - level - (x[i] - mean) * slope) * rstd;
        }
        grad_x += n;
      }
      if (results) results->store(first * n, count * n);
    }
  });

  const Scratch<double> totals(2 * n);
  double* total = totals.data();
  std::fill_n(total, 2 * n, 0.0);
  for (int64_t block = 0; block < blocks; ++block) {
    const T* partial = partials.data() + block * 2 * n;
#pragma omp simd
    for (int64_t i = 0; i < 2 * n; ++i) total[i] += partial[i];
  }
  if (operands.has_out(1)) std::copy_n(total, n, operands.out(1).as<T>());
  if (operands.has_out(2)) std::copy_n(total + n, n, operands.out(2).as<T>());
}

/// A matrix seen as runs of several rows, so that even a few columns fill whole vectors. A
/// coefficient for each column is then repeated to the length of a run.
template <class T>
class Runs {
 public:
  explicit Runs(const View& matrix)
      : columns_(matrix.shape[1]),
        count_(matrix.numel),
        length_(std::min(count_, columns_ >= 256 ? columns_ : run_length(columns_))) {}

  template <class Coefficient>
  Scratch<T> repeated(const Coefficient& coefficient) const {
    Scratch<T> run(length_);
    for (int64_t c = 0; c < columns_; ++c) run[c] = static_cast<T>(coefficient(c));
    for (int64_t i = columns_; i < length_; ++i) run[i] = run[i - columns_];
    return run;
  }

  /// Calls `body(length, along, run of out, run of each input...)` for each run, where
  /// `along(coefficients)[i]` is the coefficient of the run's element i.
  template <class Body, class... Views>
  void map(const Body& body, const View& out, const Views&... inputs) const {
    parallel_for(
        ceil_div(count_, length_), grain_for(length_), [&](int64_t begin, int64_t end) HWY_ATTR {
          map_runs(body, begin, end, Staged<T>(out, {length_}), Staged<T>(inputs, {length_})...);
        });
  }

  /// For each column the sum of a - a_origin, and after those the sums of that times x - x_origin.
  Scratch<double> moments(const View& a, const T* a_origin, const View& x,
                          const T* x_origin) const {
    const int64_t block_length = length_ * std::max<int64_t>(32, count_ / length_ / 64);
    const int64_t blocks = ceil_div(count_, block_length);
    const Scratch<double> partials(blocks * 2 * length_);
    parallel_for(blocks, grain_for(block_length), [&](int64_t begin, int64_t end) HWY_ATTR {
      const Staged<T> a_runs(a, {length_});
      const Staged<T> x_runs(x, {length_});
      for (int64_t block = begin; block < end; ++block) {
        double* first = partials.data() + block * 2 * length_;
        double* second = first + length_;
        std::fill_n(first, 2 * length_, 0.0);
        const int64_t stop = std::min(count_, (block + 1) * block_length);
        for (int64_t start = block * block_length; start < stop; start += length_) {
          const int64_t length = std::min(length_, stop - start);
          const T* a_run = a_runs.load(start, length);
          const T* x_run = &x == &a ? a_run : x_runs.load(start, length);
          accumulate(first, second, a_run, a_origin, x_run, x_origin, length);
        }
      }
    });
    double* total = partials.data();
    for (int64_t block = 1; block < blocks; ++block) {
      const double* partial = total + block * 2 * length_;
#pragma omp simd
      for (int64_t i = 0; i < 2 * length_; ++i) total[i] += partial[i];
    }
    Scratch<double> sums(2 * columns_);
    std::fill_n(sums.data(), 2 * columns_, 0.0);
    for (int64_t start = 0; start < length_; start += columns_) {
      for (int64_t c = 0; c < columns_; ++c) {
        sums[c] += total[start + c];
        sums[columns_ + c] += total[length_ + start + c];
      }
    }
    return sums;
  }

 private:
  template <class Body, class... Inputs>
  void map_runs(Body body, int64_t begin, int64_t end, const Staged<T>& out,
                const Inputs&... inputs) const {
    for (int64_t start = begin * length_; start < end * length_; start += length_) {
      const int64_t length = std::min(length_, count_ - start);
      body(length, std::identity(), out.target(start), inputs.load(start, length)...);
      out.store(start, length);
    }
  }

  static int64_t run_length(int64_t columns) {
    const int64_t whole_vectors = std::lcm(columns, int64_t{16});
    return whole_vectors * ceil_div(256, whole_vectors);
  }

  static void accumulate(double* first, double* second, const T* a, const T* a_origin, const T* x,
                         const T* x_origin, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const double term = a[i] - a_origin[i];
      first[i] += term;
      second[i] += term * (x[i] - x_origin[i]);
    }
  }

  int64_t columns_;
  int64_t count_;
  int64_t length_;
};

/// [N, C, pixels] seen as runs that each lie in one channel, with the members of `Runs`.
template <class T>
class Planes {
 public:
  explicit Planes(const View& x)
      : channels_(x.shape[1]),
        pixels_(x.shape[2]),
        pieces_(ceil_div(pixels_, longest)),
        length_(std::min(pixels_, longest)),
        runs_(x.shape[0] * channels_ * pieces_) {}

  template <class Coefficient>
  Scratch<T> repeated(const Coefficient& coefficient) const {
    Scratch<T> values(channels_);
    for (int64_t c = 0; c < channels_; ++c) values[c] = static_cast<T>(coefficient(c));
    return values;
  }

  template <class Body, class... Views>
  void map(const Body& body, const View& out, const Views&... inputs) const {
    parallel_for(runs_, grain_for(length_), [&](int64_t begin, int64_t end) HWY_ATTR {
      map_runs(body, begin, end, Staged<T>(out, {length_}), Staged<T>(inputs, {length_})...);
    });
  }

  Scratch<double> moments(const View& a, const T* a_origin, const View& x,
                          const T* x_origin) const {
    const Scratch<double> partials(2 * runs_);
    parallel_for(runs_, grain_for(length_), [&](int64_t begin, int64_t end) HWY_ATTR {
      const Staged<T> a_runs(a, {length_});
      const Staged<T> x_runs(x, {length_});
      for (Run run = run_at(begin); run.number < end; advance(run)) {
        const T* a_run = a_runs.load(run.start, run.length);
        const T* x_run = &x == &a ? a_run : x_runs.load(run.start, run.length);
        sum_run(&partials[2 * run.number], a_run, a_origin[run.channel], x_run,
                x_origin[run.channel], run.length);
      }
    });
    Scratch<double> sums(2 * channels_);
    std::fill_n(sums.data(), 2 * channels_, 0.0);
    for (Run run = run_at(0); run.number < runs_; advance(run)) {
      sums[run.channel] += partials[2 * run.number];
      sums[channels_ + run.channel] += partials[2 * run.number + 1];
    }
    return sums;
  }

 private:
  /// A staged run stays in the L1 cache.
  static constexpr int64_t longest = 2048;

  struct Run {
    int64_t number;
    int64_t channel;
    int64_t pixel;
    int64_t start;
    int64_t length;
  };
  struct Constant {
    T value;
    T operator[](int64_t) const { return value; }
  };

  Run run_at(int64_t number) const {
    const int64_t plane = number / pieces_;
    const int64_t pixel = number % pieces_ * length_;
    return {number, plane % channels_, pixel, plane * pixels_ + pixel,
            std::min(length_, pixels_ - pixel)};
  }

  /// `run_at` for the next run, without its divisions.
  HWY_INLINE void advance(Run& run) const {
    ++run.number;
    run.start += run.length;
    run.pixel += run.length;
    if (run.pixel == pixels_) {
      run.pixel = 0;
      if (++run.channel == channels_) run.channel = 0;
    }
    run.length = std::min(length_, pixels_ - run.pixel);
  }

  template <class Body, class... Inputs>
  void map_runs(Body body, int64_t begin, int64_t end, const Staged<T>& out,
                const Inputs&... inputs) const {
    for (Run run = run_at(begin); run.number < end; advance(run)) {
      const auto along = [&](const T* values) HWY_ATTR { return Constant{values[run.channel]}; };
      body(run.length, along, out.target(run.start), inputs.load(run.start, run.length)...);
      out.store(run.start, run.length);
    }
  }

  static void sum_run(double* sums, const T* a, double a_origin, const T* x, double x_origin,
                      int64_t count) {
    const auto add = [=](int64_t i, Wide& first, Wide& second) HWY_ATTR {
      const Wide term = hn::Sub(load_wide(a + i), hn::Set(wide, a_origin));
      first = hn::Add(first, term);
      second = hn::MulAdd(term, hn::Sub(load_wide(x + i), hn::Set(wide, x_origin)), second);
    };
    Wide even_first = hn::Zero(wide), even_second = even_first;
    Wide odd_first = even_first, odd_second = even_first;
    int64_t i = 0;
    for (; i + 2 * wide_lanes() <= count; i += 2 * wide_lanes()) {
      add(i, even_first, even_second);
      add(i + wide_lanes(), odd_first, odd_second);
    }
    double first = hn::GetLane(hn::SumOfLanes(wide, hn::Add(even_first, odd_first)));
    double second = hn::GetLane(hn::SumOfLanes(wide, hn::Add(even_second, odd_second)));
    for (; i < count; ++i) {
      first += a[i] - a_origin;
      second += (a[i] - a_origin) * (x[i] - x_origin);
    }
    sums[0] = first;
    sums[1] = second;
  }

  int64_t channels_;
  int64_t pixels_;
  int64_t pieces_;
  int64_t length_;
  int64_t runs_;
};

/// y = (x - origin) * scale + shift.
template <class T, class Layout>
void transform(const Layout& runs, const View& out, const View& in, const T* origins,
               const T* scales, const T* shifts) {
  const auto body = [=](int64_t length, auto along, T* y, const T* x) HWY_ATTR {
    const auto origin = along(origins), scale = along(scales), shift = along(shifts);
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) y[i] = (x[i] - origin[i]) * scale[i] + shift[i];
  };
  runs.map(body, out, in);
}

/// How many elements of `x` each channel has.
double rows_of(const View& x) {
  const int64_t rows = x.numel / x.shape[1];
  return static_cast<double>(rows);
}

template <class T, class Layout>
void batch_statistics(const kernel::BatchNorm& kernel, const Operands& operands,
                      const Layout& runs) {
  const View& x = operands.in(0);
  const double rows = rows_of(x);
  const int64_t columns = x.shape[1];
  const Scratch<T> first(columns);
  convert(dtype_of<T>, first.data(), 1, x.dtype, x.data, x.strides[1], columns);
  const Scratch<T> origin =
      runs.repeated([&](int64_t c) { return std::isfinite(first[c]) ? first[c] : 0; });
  const Scratch<double> sums = runs.moments(x, origin.data(), x, origin.data());
  const auto blend = [&](size_t running, int64_t c, double value) {
    if (T* old = output<T>(operands, running)) {
      old[c] = static_cast<T>((1 - kernel.momentum) * old[c] + kernel.momentum * value);
    }
  };
  for (int64_t c = 0; c < columns; ++c) {
    const double mean = origin[c] + sums[c] / rows;
    const double squares = std::abs(sums[columns + c] - sums[c] * sums[c] / rows);
    operands.out(1).as<T>()[c] = static_cast<T>(mean);
    operands.out(2).as<T>()[c] = static_cast<T>(1 / std::sqrt(squares / rows + kernel.eps));
    blend(3, c, mean);
    blend(4, c, squares / (rows - 1));
  }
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
  const T* weight = input<T>(operands, 1);
  const T* bias = input<T>(operands, 2);
  transform<T>(
      runs, operands.out(0), operands.in(0),
      runs.repeated([&](int64_t c) { return mean[c]; }).data(),
      runs.repeated([&](int64_t c) { return weight ? weight[c] * rstd[c] : rstd[c]; }).data(),
      runs.repeated([&](int64_t c) { return bias ? bias[c] : 0; }).data());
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
  const Scratch<T> levels = runs.repeated([&](int64_t c) { return sums[c] / rows; });
  const Scratch<T> slopes =
      runs.repeated([&](int64_t c) { return sums[columns + c] * rstd[c] * rstd[c] / rows; });
  const auto body = [&](int64_t length, auto along, T* grad_x, const T* grad, const T* x) HWY_ATTR {
    const auto mean = along(means.data()), scale = along(scales.data());
    const auto level = along(levels.data()), slope = along(slopes.data());
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) {
      grad_x[i] = (grad[i] - level[i] - (x[i] - mean[i]) * slope[i]) * scale[i];
    }
  };
  runs.map(body, operands.out(0), operands.in(0), operands.in(1));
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

}  // namespace

void layer_norm(const kernel::LayerNorm& kernel, const Operands& operands) {
  dispatch_widened(operands.op, operands.in(0).dtype, [&]<class T>() HWY_ATTR {
    if (kernel.pass == kernel::Pass::forward) {
      layer_norm_forward<T>(kernel.eps, operands);
    } else {
      layer_norm_backward<T>(operands);
    }
  });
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

HWY_EXPORT(layer_norm);
HWY_EXPORT(batch_norm);
HWY_EXPORT(planar_batch_norm);

void run(const kernel::LayerNorm& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(layer_norm)(kernel, operands);
}

void run(const kernel::BatchNorm& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(batch_norm)(kernel, operands);
}

void run(const kernel::PlanarBatchNorm& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(planar_batch_norm)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif
