#include <spool/backends/cpu/softmax.h>

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/softmax_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd_math-inl.h>
#include <spool/backends/cpu/simd_tail-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Lines = typename SoftmaxLoops<T>::Lines;

template <class T>
HWY_INLINE int64_t lanes() {
  return static_cast<int64_t>(hn::Lanes(Tag<T>()));
}

/// What `Tail` is to the last vector of a row, for all the others.
template <class T>
struct Whole {
  HWY_INLINE Vec<T> load(const T* from) const { return hn::LoadU(Tag<T>(), from); }
  HWY_INLINE void store(Vec<T> values, T* to) const { hn::StoreU(values, Tag<T>(), to); }
  HWY_INLINE Vec<T> or_else(Vec<T> values, Vec<T>) const { return values; }
};

/// Calls `body(position, part)` for each vector of [begin, end).
template <class T, class Body>
HWY_INLINE void for_each_vector(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
  for (; i + lanes<T>() < end; i += lanes<T>()) body(i, Whole<T>());
  body(i, Tail<T>(end - i));
}

/// The sum of `term(position, part)` over a row, in every lane.
template <class T, class Term>
HWY_INLINE Vec<T> sum_over_row(int64_t length, const Term& term) {
  const Tag<T> d;
  // Each block starts from 0, so that the rounding of a long row stays small.
  constexpr int64_t block = 2048;
  double earlier = 0;
  for (int64_t begin = 0;; begin += block) {
    Vec<T> sum = hn::Zero(d);
    for_each_vector<T>(begin, std::min(begin + block, length), [&](int64_t i, auto part) HWY_ATTR {
      sum = hn::Add(sum, part.or_else(term(i, part), hn::Zero(d)));
    });
    sum = hn::SumOfLanes(d, sum);
    if (length <= block) return sum;
    earlier += hn::GetLane(sum);
    if (begin + block >= length) return hn::Set(d, static_cast<T>(earlier));
  }
}

/// In every lane. It may pass over a NaN, which still reaches the sum of exponentials.
template <class T>
HWY_INLINE Vec<T> max_of_row(const T* x, int64_t length) {
  const Tag<T> d;
  Vec<T> even = hn::Set(d, -std::numeric_limits<T>::infinity());
  Vec<T> odd = even;
  int64_t i = 0;
  for (; i + 2 * lanes<T>() < length; i += 2 * lanes<T>()) {
    even = hn::Max(even, hn::LoadU(d, x + i));
    odd = hn::Max(odd, hn::LoadU(d, x + i + lanes<T>()));
  }
  for_each_vector<T>(i, length, [&](int64_t j, auto part) HWY_ATTR {
    even = hn::Max(even, part.or_else(part.load(x + j), even));
  });
  return hn::MaxOfLanes(d, hn::Max(even, odd));
}

/// exp(x - max). Idle lanes take exp(0), since an extreme value could send it down a slow path.
template <class T, class Part>
HWY_INLINE Vec<T> shifted_exp(const T* x, Vec<T> max, Part part) {
  return vector_exp(part.or_else(hn::Sub(part.load(x), max), hn::Zero(Tag<T>())));
}

template <class T>
HWY_INLINE T log_sum_of_row(const T* x, int64_t length, Vec<T> max) {
  return std::log(hn::GetLane(sum_over_row<T>(
      length, [&](int64_t i, auto part) HWY_ATTR { return shifted_exp(x + i, max, part); })));
}

/// out = `scale` * softmax(x).
template <class T>
HWY_INLINE void softmax_row(const T* x, T* out, int64_t length, T scale) {
  const Tag<T> d;
  if (length <= lanes<T>()) {
    const Tail<T> row(length);
    const Vec<T> lowest = hn::Set(d, -std::numeric_limits<T>::infinity());
    const Vec<T> max = hn::MaxOfLanes(d, row.or_else(row.load(x), lowest));
    const Vec<T> exps = row.or_else(shifted_exp(x, max, row), hn::Zero(d));
    row.store(hn::Mul(exps, hn::Set(d, scale / hn::GetLane(hn::SumOfLanes(d, exps)))), out);
    return;
  }
  const Vec<T> max = max_of_row(x, length);
  const Vec<T> sum = sum_over_row<T>(length, [&](int64_t i, auto part) HWY_ATTR {
    const Vec<T> exps = shifted_exp(x + i, max, part);
    part.store(exps, out + i);
    return exps;
  });
  const Vec<T> factor = hn::Set(d, scale / hn::GetLane(sum));
  for_each_vector<T>(0, length, [&](int64_t i, auto part) HWY_ATTR {
    part.store(hn::Mul(part.load(out + i), factor), out + i);
  });
}

template <class T>
HWY_INLINE void log_softmax_row(const T* x, T* out, int64_t length) {
  const Vec<T> max = max_of_row(x, length);
  const Vec<T> log_sum = hn::Set(Tag<T>(), log_sum_of_row(x, length, max));
  for_each_vector<T>(0, length, [&](int64_t i, auto part) HWY_ATTR {
    part.store(hn::Sub(hn::Sub(part.load(x + i), max), log_sum), out + i);
  });
}

/// What a backward pass sums along a line.
template <class T, class Part>
HWY_INLINE Vec<T> backward_term(bool log, const T* grad, const T* y, Part part) {
  return log ? part.load(grad) : hn::Mul(part.load(grad), part.load(y));
}

template <class T, class Part>
HWY_INLINE Vec<T> backward_result(bool log, const T* grad, const T* y, Vec<T> sum, Part part) {
  return log ? hn::NegMulAdd(vector_exp(part.load(y)), sum, part.load(grad))
             : hn::Mul(part.load(y), hn::Sub(part.load(grad), sum));
}

template <class T>
HWY_INLINE void backward_row(const T* grad, const T* y, T* out, int64_t length, bool log) {
  const Vec<T> sum = sum_over_row<T>(length, [&](int64_t i, auto part) HWY_ATTR {
    return backward_term(log, grad + i, y + i, part);
  });
  for_each_vector<T>(0, length, [&](int64_t i, auto part) HWY_ATTR {
    part.store(backward_result(log, grad + i, y + i, sum, part), out + i);
  });
}

template <class T>
HWY_FLATTEN void rows(const Lines<T>& given) {
  const Lines<T> lines = given;
  const int64_t length = lines.length;
  const int64_t end = lines.count * length;
  if (lines.y != nullptr) {
    for (int64_t i = 0; i < end; i += length) {
      backward_row(lines.x + i, lines.y + i, lines.out + i, length, lines.log);
    }
  } else if (lines.log) {
    for (int64_t i = 0; i < end; i += length) log_softmax_row(lines.x + i, lines.out + i, length);
  } else {
    for (int64_t i = 0; i < end; i += length) softmax_row(lines.x + i, lines.out + i, length, T{1});
  }
}

/// Calls `body(offset, column, part)` for each vector of the positions [begin, end) of the lines.
template <class T, class Body>
HWY_INLINE void sweep(const Lines<T>& lines, int64_t begin, int64_t end, const Body& body) {
  for (int64_t position = begin; position < end; ++position) {
    for_each_vector<T>(0, lines.count, [&](int64_t column, auto part) HWY_ATTR {
      body(position * lines.stride + column, column, part);
    });
  }
}

template <class T, class Term>
HWY_INLINE void sum_over_columns(const Lines<T>& lines, int64_t width, T* sums, const Term& term) {
  const Tag<T> d;
  constexpr int64_t block = 128;
  HWY_ALIGN T parts[SoftmaxLoops<T>::max_width];
  double totals[SoftmaxLoops<T>::max_width];
  std::fill_n(totals, width, 0.0);
  for (int64_t begin = 0; begin < lines.length; begin += block) {
    std::fill_n(parts, width, T{0});
    sweep<T>(lines, begin, std::min(begin + block, lines.length),
             [&](int64_t i, int64_t column, auto part) HWY_ATTR {
               hn::Store(hn::Add(hn::Load(d, parts + column), term(i, column, part)), d,
                         parts + column);
             });
    for (int64_t column = 0; column < width; ++column) totals[column] += parts[column];
  }
  for (int64_t column = 0; column < width; ++column) sums[column] = static_cast<T>(totals[column]);
}

template <class T>
HWY_FLATTEN void columns(const Lines<T>& given) {
  const Tag<T> d;
  const Lines<T> lines = given;
  const T* x = lines.x;
  const int64_t width = (lines.count + lanes<T>() - 1) / lanes<T>() * lanes<T>();
  HWY_ALIGN T sums[SoftmaxLoops<T>::max_width];
  if (lines.y != nullptr) {
    sum_over_columns(lines, width, sums, [&](int64_t i, int64_t, auto part) HWY_ATTR {
      return backward_term(lines.log, x + i, lines.y + i, part);
    });
    sweep<T>(lines, 0, lines.length, [&](int64_t i, int64_t column, auto part) HWY_ATTR {
      const Vec<T> sum = hn::Load(d, sums + column);
      part.store(backward_result(lines.log, x + i, lines.y + i, sum, part), lines.out + i);
    });
    return;
  }

  HWY_ALIGN T maxima[SoftmaxLoops<T>::max_width];
  std::fill_n(maxima, width, -std::numeric_limits<T>::infinity());
  sweep<T>(lines, 0, lines.length, [&](int64_t i, int64_t column, auto part) HWY_ATTR {
    hn::Store(hn::Max(hn::Load(d, maxima + column), part.load(x + i)), d, maxima + column);
  });
  sum_over_columns(lines, width, sums, [&](int64_t i, int64_t column, auto part) HWY_ATTR {
    const Vec<T> exps = shifted_exp(x + i, hn::Load(d, maxima + column), part);
    if (!lines.log) part.store(exps, lines.out + i);
    return exps;
  });
  for (int64_t column = 0; column < width; column += lanes<T>()) {
    const Vec<T> sum = hn::Load(d, sums + column);
    hn::Store(lines.log ? vector_log(sum) : hn::Div(hn::Set(d, 1), sum), d, sums + column);
  }
  sweep<T>(lines, 0, lines.length, [&](int64_t i, int64_t column, auto part) HWY_ATTR {
    const Vec<T> normaliser = hn::Load(d, sums + column);
    part.store(lines.log
                   ? hn::Sub(hn::Sub(part.load(x + i), hn::Load(d, maxima + column)), normaliser)
                   : hn::Mul(part.load(lines.out + i), normaliser),
               lines.out + i);
  });
}

template <class T>
HWY_FLATTEN void cross_entropy(const typename SoftmaxLoops<T>::Losses& given) {
  const auto losses = given;
  const int64_t classes = losses.classes;
  for (int64_t row = 0; row < losses.count; ++row) {
    const T* x = losses.logits + row * classes;
    const int64_t target = losses.targets[row];
    const bool is_ignored = target == losses.ignore_index;
    if (losses.grads != nullptr) {
      T* out = losses.out + row * classes;
      if (is_ignored) {
        std::fill_n(out, classes, T{0});
      } else {
        const T grad = losses.grads[row * losses.grad_stride];
        softmax_row(x, out, classes, grad);
        out[target] -= grad;
      }
    } else if (is_ignored) {
      losses.out[row] = 0;
    } else {
      const Vec<T> max = max_of_row(x, classes);
      losses.out[row] = log_sum_of_row(x, classes, max) - (x[target] - hn::GetLane(max));
    }
  }
}

template <class T>
constexpr SoftmaxLoops<T> loops = {rows<T>, columns<T>, cross_entropy<T>};

}  // namespace

const SoftmaxLoops<float>* float_softmax_loops() { return &loops<float>; }
const SoftmaxLoops<double>* double_softmax_loops() { return &loops<double>; }

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(float_softmax_loops);
HWY_EXPORT(double_softmax_loops);

template <>
const SoftmaxLoops<float>& softmax_loops() {
  return *HWY_DYNAMIC_DISPATCH(float_softmax_loops)();
}

template <>
const SoftmaxLoops<double>& softmax_loops() {
  return *HWY_DYNAMIC_DISPATCH(double_softmax_loops)();
}

}  // namespace spool::detail::cpu
#endif
