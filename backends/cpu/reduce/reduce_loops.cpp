// The SIMD loops of reductions. "Along" loops read a vector of one output's terms, and "across"
// loops one term of a vector of outputs. Both finish with a vector that overlaps the one before, so
// that they read nothing outside the block.

#include <spool/backends/cpu/reduce/reduce_loops.h>
#include <spool/tensor/dispatch.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/reduce/reduce_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd/widened-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class Fold>
constexpr bool is_moments = std::is_same_v<Fold, fold::Moments>;
template <class Fold>
constexpr bool is_max = std::is_same_v<Fold, fold::Extreme<double, true>>;
template <class Fold>
constexpr bool is_extreme = is_max<Fold> || std::is_same_v<Fold, fold::Extreme<double, false>>;

HWY_INLINE double total_of(Wide x) { return hn::GetLane(hn::SumOfLanes(wide, x)); }

/// The same bits as `Add`, but from the multipliers, which on Zen leaves the adders free to widen.
HWY_INLINE Wide add_beside(Wide x, Wide y) {
  return HWY_TARGET == HWY_AVX2 ? hn::MulAdd(x, hn::Set(wide, 1), y) : hn::Add(x, y);
}

template <class Fold, class T>
HWY_INLINE Wide load_term(const T* from, Wide center) {
  return is_moments<Fold> ? hn::Sub(load_wide(from), center) : load_wide(from);
}

// A row that `is_short` fills at most two vectors, and would spend most of its time on the loops.
template <class Fold, bool is_short, class T>
void add_along(const TermBlock block, const States<double> states) {
  const int64_t lanes = wide_lanes();
  const int64_t last = block.terms - lanes;
  const auto counted_already = hn::FirstN(wide, (lanes - block.terms % lanes) % lanes);
  for (int64_t output = 0; output < block.outputs; ++output) {
    const T* terms = static_cast<const T*>(block.data) + output * block.output_stride;
    const Wide center = hn::Set(wide, is_moments<Fold> ? states.centers[output] : 0);
    Wide sum = hn::IfThenZeroElse(counted_already, load_term<Fold>(terms + last, center));
    Wide squares = hn::Mul(sum, sum);
    int64_t t = 0;
    prefetch_ahead(terms);
    for (; !is_short && t + 3 * lanes < last; t += 4 * lanes) {
      prefetch_ahead(terms + t);
      if (4 * lanes * int64_t{sizeof(T)} > cache_line) prefetch_ahead(terms + t + 2 * lanes);
      const Wide a = load_term<Fold>(terms + t, center);
      const Wide b = load_term<Fold>(terms + t + lanes, center);
      const Wide c = load_term<Fold>(terms + t + 2 * lanes, center);
      const Wide d = load_term<Fold>(terms + t + 3 * lanes, center);
      sum = hn::Add(sum, add_beside(add_beside(a, b), add_beside(c, d)));
      squares =
          hn::Add(squares, hn::MulAdd(a, a, hn::MulAdd(b, b, hn::MulAdd(c, c, hn::Mul(d, d)))));
    }
    for (; t < last; t += lanes) {
      const Wide a = load_term<Fold>(terms + t, center);
      sum = hn::Add(sum, a);
      squares = hn::MulAdd(a, a, squares);
      if constexpr (is_short) break;
    }
    states.values[output] += total_of(sum);
    if constexpr (is_moments<Fold>) states.extras[output] += total_of(squares);
  }
}

template <class Fold, class V>
HWY_INLINE V better_of(V a, V b) {
  return is_max<Fold> ? hn::Max(a, b) : hn::Min(a, b);
}

// Finds the extreme first, and its position, from the cache, only if it beats the one so far.
template <class Fold, class D, class T = hn::TFromD<D>>
void pick_along(D d, const TermBlock block, const States<double> states) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t last = block.terms - lanes;
  for (int64_t output = 0; output < block.outputs; ++output) {
    const T* terms = static_cast<const T*>(block.data) + output * block.output_stride;
    auto best = hn::LoadU(d, terms + last);
    auto nans = hn::IsNaN(best);  // Max and Min treat NaN differently on each processor
    for (int64_t t = 0; t < last; t += 2 * lanes) {
      prefetch_ahead(terms + t);
      prefetch_ahead(terms + t + lanes);
      const auto a = hn::LoadU(d, terms + t);
      const auto b = hn::LoadU(d, terms + std::min(t + lanes, last));
      best = better_of<Fold>(best, better_of<Fold>(a, b));
      nans = hn::Or(nans, hn::Or(hn::IsNaN(a), hn::IsNaN(b)));
    }
    best = is_max<Fold> ? hn::MaxOfLanes(d, best) : hn::MinOfLanes(d, best);
    const bool has_nan = !hn::AllFalse(d, nans);
    const double candidate = has_nan ? std::numeric_limits<double>::quiet_NaN() : hn::GetLane(best);
    if (!Fold::beats(candidate, states.values[output])) continue;

    for (int64_t t = 0;; t = std::min(t + lanes, last)) {
      const auto x = hn::LoadU(d, terms + t);
      const auto found = has_nan ? hn::IsNaN(x) : hn::Eq(x, best);
      if (hn::AllFalse(d, found) && t != last) continue;
      const int64_t position = t + std::max<int64_t>(hn::FindFirstTrue(d, found), 0);
      states.values[output] = terms[position];
      states.extras[output] = static_cast<double>(block.first_position + position);
      break;
    }
  }
}

// Folds `count` terms of the vector of outputs that starts at `output`.
template <class Fold, int count, class T>
HWY_INLINE void fold_vector(const TermBlock& block, const States<double>& states, int64_t output,
                            Wide& value, Wide& extra) {
  const T* terms = static_cast<const T*>(block.data) + output;
  const Wide center = is_moments<Fold> ? load_wide(states.centers + output) : hn::Zero(wide);
  value = load_wide(states.values + output);
  extra = Fold::has_extra ? load_wide(states.extras + output) : hn::Zero(wide);
#pragma GCC unroll 8
  for (int t = 0; t < count; ++t) {
    const Wide x = load_term<Fold>(terms + t * block.term_stride, center);
    if constexpr (is_extreme<Fold>) {
      const auto stays =
          hn::Or(is_max<Fold> ? hn::Le(x, value) : hn::Ge(x, value), hn::IsNaN(value));
      value = hn::IfThenElse(stays, value, x);
      extra = hn::IfThenElse(stays, extra,
                             hn::Set(wide, static_cast<double>(block.first_position + t)));
    } else {
      value = hn::Add(value, x);
      extra = hn::MulAdd(x, x, extra);
    }
  }
}

// Folds the block's first terms, `count` at a time, and leaves the rest in it.
template <class Fold, int count, class T>
HWY_INLINE void fold_across(TermBlock& block, const States<double>& states) {
  const int64_t last = block.outputs - wide_lanes();
  for (; block.terms >= count; block.terms -= count, block.first_position += count) {
    // The last vector is read before and written after the one that it overlaps, so the two agree.
    Wide last_value, last_extra, value, extra;
    fold_vector<Fold, count, T>(block, states, last, last_value, last_extra);
    for (int64_t output = 0; output < last; output += wide_lanes()) {
      fold_vector<Fold, count, T>(block, states, output, value, extra);
      store_wide(value, states.values + output);
      if constexpr (Fold::has_extra) store_wide(extra, states.extras + output);
    }
    store_wide(last_value, states.values + last);
    if constexpr (Fold::has_extra) store_wide(last_extra, states.extras + last);
    if (block.terms > count)
      block.data = static_cast<const T*>(block.data) + count * block.term_stride;
  }
}

template <class Fold, class T>
void across(TermBlock block, const States<double> states) {
  fold_across<Fold, 8, T>(block, states);
  fold_across<Fold, 1, T>(block, states);
}

template <class Fold, class T>
void simd_loop(const TermBlock& block, const States<double>& states) {
  if (block.term_stride == 1 && block.terms >= wide_lanes()) {
    if constexpr (!is_extreme<Fold>) {
      const bool is_short = block.terms <= 2 * wide_lanes();
      (is_short ? add_along<Fold, true, T> : add_along<Fold, false, T>)(block, states);
    } else if (block.terms >= static_cast<int64_t>(hn::Lanes(hn::ScalableTag<T>()))) {
      pick_along<Fold>(hn::ScalableTag<T>(), block, states);
    } else {
      pick_along<Fold>(hn::Rebind<T, WideTag>(), block, states);
    }
  } else if (block.output_stride == 1 && block.outputs >= wide_lanes()) {
    across<Fold, T>(block, states);
  } else {
    plain_loop<Fold, T>(block, states);
  }
}

template <class T>
constexpr FloatingLoops loops = {simd_loop<fold::Sum<double>, T>, simd_loop<fold::Moments, T>,
                                 simd_loop<fold::Extreme<double, true>, T>,
                                 simd_loop<fold::Extreme<double, false>, T>};

}  // namespace

const FloatingLoops* find_floating_loops(DType element) {
  return dispatch<FloatAndDouble>("reduction", element, []<class T>() { return &loops<T>; });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(find_floating_loops);

const FloatingLoops& floating_loops(DType element) {
  return *HWY_DYNAMIC_DISPATCH(find_floating_loops)(element);
}

}  // namespace spool::detail::cpu
#endif
