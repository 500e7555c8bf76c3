// Batch norm. Sums are taken in blocks that depend only on the shape, so the results are the same
// at any thread count, and about the first element, so that a large mean costs no accuracy.

#include <spool/backends/cpu/nn/optional_operands.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/staged.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/normalization.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/batch_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/gemm/widen-inl.h>
#include <spool/backends/cpu/simd/narrow-inl.h>
#include <spool/backends/cpu/simd/widened-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

/// Writes `body(along, a vector of each input...)` to `length` elements of `out`, and widens halves
/// in registers. `along(coefficients)` is `coefficients_at(coefficients, the vector's position)`.
template <class T, class Body, class At, class Stored, class... Inputs>
HWY_INLINE void map_run(const Body& body, const At& coefficients_at, int64_t length, Stored* out,
                        const Inputs*... inputs) {
  using Load = Widen<T, Stored>;
  const typename Load::D d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  const auto along = [&](const T* coefficients)
                         HWY_ATTR { return coefficients_at(coefficients, i); };
  if (length < lanes) {
    Stored results[hn::MaxLanes(d)];
    store_narrowed(body(along, Load::load_first(inputs, length)...), results);
    std::copy_n(results, length, out);
    return;
  }
  for (int64_t next = 0; next < length; next += lanes) {
    // The last vector overlaps the one before.
    i = std::min(next, length - lanes);
    prefetch_ahead(out + i);
    (prefetch_ahead(inputs + i), ...);
    store_narrowed(body(along, Load::load(inputs + i)...), out + i);
  }
}

/// `runs.map` on the elements of these views, which have one dtype whose compute type is T.
template <class T, class Layout, class Body, class... Views>
void map_elements(const Layout& runs, const Body& body, const View& out, const Views&... inputs) {
  if constexpr (std::is_same_v<T, float>) {
    if (out.dtype == float16)
      return runs.map(body, out.as<Float16>(), inputs.template as<Float16>()...);
    if (out.dtype == bfloat16)
      return runs.map(body, out.as<BFloat16>(), inputs.template as<BFloat16>()...);
  }
  runs.map(body, out.as<T>(), inputs.template as<T>()...);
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
    // Even a short run is read as a whole vector.
    const int64_t size = std::max<int64_t>(length_, hn::Lanes(hn::ScalableTag<T>()));
    Scratch<T> run(size);
    for (int64_t c = 0; c < columns_; ++c) run[c] = static_cast<T>(coefficient(c));
    for (int64_t i = columns_; i < size; ++i) run[i] = run[i - columns_];
    return run;
  }

  /// Calls `map_run` on each run.
  template <class Body, class Stored, class... Inputs>
  void map(const Body& body, Stored* out, const Inputs*... inputs) const {
    parallel_for(ceil_div(count_, length_), grain_for(length_),
                 [&](int64_t begin, int64_t end)
                     HWY_ATTR { map_runs(body, begin, end, out, inputs...); });
  }

  /// For each column the sum of a - a_origin, and after those the sums of that times x - x_origin.
  Scratch<double> moments(const View& a, const T* a_origin, const View& x,
                          const T* x_origin) const {
    const int64_t block_length = length_ * std::max<int64_t>(32, count_ / length_ / 64);
    const int64_t blocks = ceil_div(count_, block_length);
    const Scratch<double> partials(blocks * 2 * length_);
    parallel_for(blocks, grain_for(block_length), [&](int64_t begin, int64_t end) HWY_ATTR {
      const Staged<T> a_runs(a, {std::min(count_, 4 * length_)});
      const Staged<T> x_runs(x, {std::min(count_, 4 * length_)});
      for (int64_t block = begin; block < end; ++block) {
        double* first = partials.data() + block * 2 * length_;
        double* second = first + length_;
        std::fill_n(first, 2 * length_, 0.0);
        const int64_t stop = std::min(count_, (block + 1) * block_length);
        for (int64_t start = block * block_length, length = 0; start < stop; start += length) {
          length = stop - start >= 4 * length_ ? 4 * length_ : std::min(length_, stop - start);
          const T* a_run = a_runs.load(start, length);
          const T* x_run = &x == &a ? a_run : x_runs.load(start, length);
          if (length > length_) {
            accumulate<0, 1, 2, 3>(first, second, a_run, a_origin, x_run, x_origin, length_);
          } else {
            accumulate<0>(first, second, a_run, a_origin, x_run, x_origin, length);
          }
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
  template <class Body, class Stored, class... Inputs>
  HWY_FLATTEN void map_runs(Body body, int64_t begin, int64_t end, Stored* out,
                            const Inputs*... inputs) const {
    const auto at = [](const T* values, int64_t i)
                        HWY_ATTR { return hn::LoadU(hn::ScalableTag<T>(), values + i); };
    for (int64_t start = begin * length_; start < end * length_; start += length_) {
      map_run<T>(body, at, std::min(length_, count_ - start), out + start, inputs + start...);
    }
  }

  static int64_t run_length(int64_t columns) {
    const int64_t whole_vectors = std::lcm(columns, int64_t{16});
    return whole_vectors * ceil_div(256, whole_vectors);
  }

  /// Adds several runs of `count`, in order, for one load and store of the sums.
  template <int... runs>
  static void accumulate(double* first, double* second, const T* a, const T* a_origin, const T* x,
                         const T* x_origin, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      first[i] = (first[i] + ... + double{a[runs * count + i] - a_origin[i]});
      second[i] =
          (second[i] + ... +
           (double{a[runs * count + i] - a_origin[i]} * (x[runs * count + i] - x_origin[i])));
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

  template <class Body, class Stored, class... Inputs>
  void map(const Body& body, Stored* out, const Inputs*... inputs) const {
    parallel_for(runs_, grain_for(length_), [&](int64_t begin, int64_t end) HWY_ATTR {
      map_runs(body, begin, end, out, inputs...);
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

  template <class Body, class Stored, class... Inputs>
  HWY_FLATTEN void map_runs(Body body, int64_t begin, int64_t end, Stored* out,
                            const Inputs*... inputs) const {
    for (Run run = run_at(begin); run.number < end; advance(run)) {
      const auto at = [&](const T* values, int64_t)
                          HWY_ATTR { return hn::Set(hn::ScalableTag<T>(), values[run.channel]); };
      map_run<T>(body, at, run.length, out + run.start, inputs + run.start...);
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
  const auto body = [=](auto along, auto x) HWY_ATTR {
    return hn::Add(hn::Mul(hn::Sub(x, along(origins)), along(scales)), along(shifts));
  };
  map_elements<T>(runs, body, out, in);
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
  const auto body = [mean = means.data(), scale = scales.data(), level = levels.data(),
                     slope = slopes.data()](auto along, auto grad, auto x) HWY_ATTR {
    const auto trend = hn::Mul(hn::Sub(x, along(mean)), along(slope));
    return hn::Mul(hn::Sub(hn::Sub(grad, along(level)), trend), along(scale));
  };
  map_elements<T>(runs, body, operands.out(0), operands.in(0), operands.in(1));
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

void run(const kernel::BatchNorm& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(batch_norm)(kernel, operands);
}

void run(const kernel::PlanarBatchNorm& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(planar_batch_norm)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif
