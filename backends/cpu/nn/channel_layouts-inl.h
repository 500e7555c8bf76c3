// Sums and maps with a coefficient for each channel, with the channels last in memory (`Runs`) or
// in planes (`Planes`). Sums are taken in blocks that depend only on the shape, so the results are
// the same at any thread count.

#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/staged.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <numeric>
#include <type_traits>

#if defined(SPOOL_CHANNEL_LAYOUTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CHANNEL_LAYOUTS_INL_H
#undef SPOOL_CHANNEL_LAYOUTS_INL_H
#else
#define SPOOL_CHANNEL_LAYOUTS_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/gemm/widen-inl.h>
#include <spool/backends/cpu/simd/narrow-inl.h>
#include <spool/backends/cpu/simd/widened-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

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

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
