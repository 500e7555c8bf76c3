// The loops of reduce_loops.h, for each instruction set. They say how vectors cover a block, and
// read nothing outside it.

#include <spool/backends/cpu/reduce/reduce_loops.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/tensor/dispatch.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/reduce/reduce_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/reduce/rules-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <class R>
using Full = hn::ScalableTag<typename R::Lane>;
template <class R>
using StatesOf = States<typename R::Accumulator>;

template <class R>
HWY_INLINE R rule_for(const TermBlock& block) {
  R rule;
  rule.prepare(block);
  return rule;
}

template <class R>
HWY_INLINE auto terms_of(const TermBlock& block, int64_t output) {
  return static_cast<const typename R::Element*>(block.data) + output * block.output_stride;
}

template <class R, class D>
HWY_INLINE typename R::Lane combine_lanes([[maybe_unused]] D d, hn::Vec<D> x) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (lane_count < D >> 1) {
    const hn::Half<D> half;
    return combine_lanes<R>(half, R::combine(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
#endif
  return hn::GetLane(x);
}

/// Two terms combined.
template <class R, class D>
HWY_INLINE hn::Vec<D> two_terms(const R& rule, D d, const typename R::Element* from, int64_t step) {
  const auto first = rule.term(d, from);
  if constexpr (requires { R::has_add_term; }) {
    return rule.add_term(d, first, from + step);
  } else {
    return R::combine(first, rule.term(d, from + step));
  }
}

/// A tree, so that only one step in four waits for the running value.
template <class R, class D>
HWY_INLINE hn::Vec<D> four_terms(const R& rule, D d, const typename R::Element* from,
                                 int64_t step) {
  return R::combine(two_terms(rule, d, from, step), two_terms(rule, d, from + 2 * step, step));
}

template <class R, class D>
HWY_INLINE hn::Vec<D> eight_terms(const R& rule, D d, const typename R::Element* from,
                                  int64_t step) {
  return R::combine(four_terms(rule, d, from, step), four_terms(rule, d, from + 4 * step, step));
}

template <class D, class T>
HWY_INLINE hn::Mask<D> are_eight_zeros(D d, const T* from, int64_t step) {
  auto bits = load_lanes(d, from);
#pragma GCC unroll 7
  for (int64_t t = 1; t < 8; ++t) bits = hn::Or(bits, load_lanes(d, from + t * step));
  return hn::Eq(bits, hn::Zero(d));
}

/// Adds eight terms to each of two neighbouring vectors of doubles: see Note [Sums of floats].
template <class R, class D>
HWY_INLINE void add_sixteen_terms(const R& rule, D d, const typename R::Element* from, int64_t step,
                                  hn::Vec<D>& low, hn::Vec<D>& high) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (!R::can_cancel) {
    const hn::Repartition<float, D> floats;
    const hn::Rebind<float, D> half;
    const auto sums = eight_terms(typename R::InFloats(), floats, from, step);
    const auto in_range = hn::And(hn::Ge(sums, hn::Set(floats, R::least_float_sum)),
                                  hn::Lt(sums, hn::Set(floats, math::infinity<float>)));
    if (HWY_LIKELY(hn::AllTrue(floats, in_range)) ||
        hn::AllTrue(floats, hn::Or(in_range, are_eight_zeros(floats, from, step)))) {
      low = hn::Add(low, hn::PromoteTo(d, hn::LowerHalf(half, sums)));
      high = hn::Add(high, hn::PromoteTo(d, hn::UpperHalf(half, sums)));
      return;
    }
  }
#endif
  low = R::combine(eight_terms(rule, d, from, step), low);
  high = R::combine(eight_terms(rule, d, from + lane_count<D>, step), high);
}

template <int64_t count, class T>
HWY_INLINE void prefetch_terms_ahead(const T* terms) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; i += cache_line / sizeof(T)) prefetch_ahead(terms + i);
}

/// Combines a packed row that fills at least one vector.
template <class R, class T>
HWY_INLINE typename R::Lane combine_row(const R& rule, const T* terms, int64_t count) {
  const Full<R> d;
  constexpr int64_t lanes = lane_count<Full<R>>;
  const int64_t last = count - lanes;
  const auto counted_elsewhere = hn::FirstN(d, -count & (lanes - 1));
  auto total = hn::Set(d, R::identity);
  int64_t t = 0;
  if constexpr (R::is_widened_sum) {
    auto high = total;
    for (; t + 15 * lanes < last; t += 16 * lanes) {
      prefetch_terms_ahead<16 * lanes>(terms + t);
      add_sixteen_terms(rule, d, terms + t, 2 * lanes, total, high);
    }
    total = hn::Add(total, high);
  }
  for (; t + 3 * lanes < last; t += 4 * lanes) {
    prefetch_terms_ahead<4 * lanes>(terms + t);
    total = R::combine(total, four_terms(rule, d, terms + t, lanes));
  }
  prefetch_ahead(terms + t);
  for (; t < last; t += lanes) total = R::combine(total, rule.term(d, terms + t));
  const auto end =
      hn::IfThenElse(counted_elsewhere, hn::Set(d, R::identity), rule.term(d, terms + last));
  return combine_lanes<R>(d, R::combine(total, end));
}

template <class R>
HWY_INLINE void merge_lane(const R& rule, typename R::Accumulator& value, typename R::Lane lane) {
  value = R::Fold::merge({value, 0}, {rule.widen(lane) * R::lane_unit, 0}).value;
}

template <class R>
void combine_along(const TermBlock& shared_block, const StatesOf<R>& states) {
  const TermBlock block = shared_block;  // a copy, which `states` cannot alias
  const R rule = rule_for<R>(block);
  for (int64_t output = 0; output < block.outputs; ++output) {
    merge_lane(rule, states.values[output],
               combine_row(rule, terms_of<R>(block, output), block.terms));
  }
}

/// The loops across outputs read this many rows side by side.
constexpr int64_t row_group = 8;

/// A lane for each output of a block. The last vector overlaps the one before it in the input, so
/// it has a place of its own until `align_last`.
template <class D, class Lane = hn::TFromD<D>>
struct Partials {
  static constexpr int64_t lanes = lane_count<D>;

  HWY_INLINE hn::Vec<D> get(int64_t at) const { return hn::Load(D(), values + at); }
  HWY_INLINE void set(int64_t at, hn::Vec<D> x) { hn::Store(x, D(), values + at); }
  HWY_INLINE void align_last(int64_t outputs) {
    hn::StoreU(get((outputs - 1) & -lanes), D(), values + outputs - lanes);
  }

  HWY_ALIGN Lane values[max_block_outputs];
};

/// Merges lanes that lie `stride` apart into the states of `outputs`.
template <class R>
HWY_INLINE void merge_lanes(const R& rule, const typename R::Lane* lanes, int64_t stride,
                            int64_t outputs, typename R::Accumulator* __restrict values) {
  using Lane = typename R::Lane;
  using Wide = std::conditional_t<std::is_same_v<Lane, uint64_t>, Lane, typename R::Accumulator>;
  const hn::ScalableTag<Wide> d;
  constexpr int64_t count = lane_count<decltype(d)>;
  auto* totals = reinterpret_cast<Wide*>(values);
  int64_t at = 0;
  for (; stride == 1 && at + count <= outputs; at += count) {
    auto wide = load_lanes(d, lanes + at);
    if constexpr (R::lane_unit != 1) wide = hn::Mul(wide, hn::Set(d, R::lane_unit));
    if constexpr (std::is_unsigned_v<Lane>) wide = hn::Add(wide, hn::Set(d, rule.widen(0)));
    hn::StoreU(R::combine(hn::LoadU(d, totals + at), wide), d, totals + at);
  }
  for (; at < outputs; ++at) merge_lane(rule, values[at], lanes[at * stride]);
}

template <class R>
void combine_across(const TermBlock& shared_block, const StatesOf<R>& states) {
  const TermBlock block = shared_block;
  const R rule = rule_for<R>(block);
  const Full<R> d;
  constexpr int64_t lanes = lane_count<Full<R>>;
  const int64_t step = block.term_stride, span = block.span();
  Partials<Full<R>> partials;
  const auto* row = terms_of<R>(block, 0);
  const int64_t ungrouped = block.terms % row_group;
  for (int64_t at = 0; at < span; at += lanes) {
    const auto* terms = row + std::min(at, span - lanes);
    auto total = hn::Set(d, R::identity);
    for (int64_t t = 0; t < ungrouped; ++t, terms += step) {
      prefetch_ahead(terms);
      total = R::combine(total, rule.term(d, terms));
    }
    partials.set(at, total);
  }
  for (int64_t t = ungrouped; t < block.terms; t += row_group) {
    int64_t at = 0;
    if constexpr (R::is_widened_sum) {
      for (; at + 2 * lanes <= span; at += 2 * lanes) {
        auto low = partials.get(at), high = partials.get(at + lanes);
        add_sixteen_terms(rule, d, row + t * step + at, step, low, high);
        partials.set(at, low);
        partials.set(at + lanes, high);
      }
    }
    for (; at < span; at += lanes) {
      const auto* terms = row + t * step + std::min(at, span - lanes);
      partials.set(at, R::combine(partials.get(at), eight_terms(rule, d, terms, step)));
    }
  }
  partials.align_last(span);
  merge_lanes(rule, partials.values, block.output_stride, block.outputs, states.values);
}

template <class R>
void combine_strided(const TermBlock& shared_block, const StatesOf<R>& states) {
  const TermBlock block = shared_block;
  const R rule = rule_for<R>(block);
  const hn::CappedTag<typename R::Lane, 1> d;
  for (int64_t output = 0; output < block.outputs; ++output) {
    auto total = hn::Set(d, R::identity);
    for (int64_t t = 0; t < block.terms; ++t) {
      total = R::combine(total, rule.term(d, terms_of<R>(block, output) + t * block.term_stride));
    }
    merge_lane(rule, states.values[output], hn::GetLane(total));
  }
}

// Finds the extreme first, and its position, from the cache, only if it beats the one so far.
template <class R>
void locate_along(const TermBlock& shared_block, const StatesOf<R>& states) {
  using A = typename R::Accumulator;
  const TermBlock block = shared_block;
  const R rule = rule_for<R>(block);
  const Full<R> d;
  constexpr int64_t lanes = lane_count<Full<R>>;
  const int64_t last = block.terms - lanes;
  for (int64_t output = 0; output < block.outputs; ++output) {
    const auto* terms = terms_of<R>(block, output);
    const auto best = combine_row(rule, terms, block.terms);
    if (!R::Fold::beats(rule.widen(best), states.values[output])) continue;
    for (int64_t t = 0;; t = std::min(t + lanes, last)) {
      const auto x = rule.term(d, terms + t);
      auto found = hn::Eq(x, hn::Set(d, best));
      if constexpr (std::is_same_v<A, double>) found = hn::Or(found, hn::IsNaN(x));
      if (hn::AllFalse(d, found) && t != last) continue;
      const int64_t position = t + std::max<int64_t>(hn::FindFirstTrue(d, found), 0);
      states.values[output] = rule.widen(best);
      states.extras[output] = static_cast<A>(block.first_position + position);
      break;
    }
  }
}

// With one lane it takes any strides. A lane holds any position within a block exactly.
template <class R, class D>
void locate_across(const TermBlock& shared_block, const StatesOf<R>& states) {
  using A = typename R::Accumulator;
  using Lane = typename R::Lane;
  const TermBlock block = shared_block;
  const R rule = rule_for<R>(block);
  const D d;
  const int64_t lane_stride = lane_count<D> == 1 ? block.output_stride : 1;
  const int64_t output_step = lane_count<D> == 1 ? 1 : block.output_stride;
  const int64_t span = lane_count<D> == 1 ? block.outputs : block.span();
  Partials<D> bests, positions;
  int64_t t = 0;
  do {
    const int64_t end = std::min(t + row_group, block.terms);
    for (int64_t at = 0; at < span; at += lane_count<D>) {
      const auto* terms = terms_of<R>(block, 0) + std::min(at, span - lane_count<D>) * lane_stride;
      auto best = t == 0 ? hn::Set(d, R::identity) : bests.get(at);
      auto position = t == 0 ? hn::Zero(d) : positions.get(at);
      auto here = hn::Set(d, static_cast<Lane>(t));
      for (int64_t row = t; row < end; ++row, here = hn::Add(here, hn::Set(d, 1))) {
        const auto x = rule.term(d, terms + row * block.term_stride);
        auto beats = hn::Gt(x, best);
        if constexpr (std::is_same_v<A, double>)
          beats = hn::AndNot(hn::Le(x, best), hn::Eq(best, best));
        best = R::combine(best, x);  // sooner than a choice by the mask
        position = hn::IfThenElse(beats, here, position);
      }
      bests.set(at, best);
      positions.set(at, position);
    }
    t = end;
  } while (t < block.terms);
  bests.align_last(span);
  positions.align_last(span);
  for (int64_t i = 0; i < block.outputs; ++i) {
    const auto position =
        block.first_position + static_cast<int64_t>(positions.values[i * output_step]);
    merge_into<fold::FirstLargest<A>>(
        states, i, {rule.widen(bests.values[i * output_step]), static_cast<A>(position)});
  }
}

using Doubles = hn::ScalableTag<double>;

template <class T>
void moments_along(const TermBlock& shared_block, const States<double>& states) {
  const TermBlock block = shared_block;
  const Doubles d;
  constexpr int64_t lanes = lane_count<Doubles>;
  const int64_t last = block.terms - lanes;
  const auto counted_elsewhere = hn::FirstN(d, -block.terms & (lanes - 1));
  for (int64_t output = 0; output < block.outputs; ++output) {
    const T* terms = static_cast<const T*>(block.data) + output * block.output_stride;
    const auto center = hn::Set(d, states.centers[output]);
    auto sum = hn::IfThenZeroElse(counted_elsewhere, hn::Sub(load_lanes(d, terms + last), center));
    auto squares = hn::Mul(sum, sum);
    int64_t t = 0;
    for (; t + lanes < last; t += 2 * lanes) {
      prefetch_ahead(terms + t);
      const auto a = hn::Sub(load_lanes(d, terms + t), center);
      const auto b = hn::Sub(load_lanes(d, terms + t + lanes), center);
      sum = hn::Add(sum, hn::Add(a, b));
      squares = hn::Add(squares, hn::MulAdd(a, a, hn::Mul(b, b)));
    }
    if (t < last) {
      const auto a = hn::Sub(load_lanes(d, terms + t), center);
      sum = hn::Add(sum, a);
      squares = hn::MulAdd(a, a, squares);
    }
    states.values[output] += hn::GetLane(hn::SumOfLanes(d, sum));
    states.extras[output] += hn::GetLane(hn::SumOfLanes(d, squares));
  }
}

// With one lane it takes any strides.
template <class T, class D>
void moments_across(const TermBlock& shared_block, const States<double>& states) {
  const TermBlock block = shared_block;
  const D d;
  Partials<D> sums, all_squares;
  int64_t t = 0;
  do {
    const int64_t end = std::min(t + row_group, block.terms);
    for (int64_t at = 0; at < block.outputs; at += lane_count<D>) {
      const int64_t output = std::min(at, block.outputs - lane_count<D>);
      const T* terms = static_cast<const T*>(block.data) + output * block.output_stride;
      const auto center = hn::LoadU(d, states.centers + output);
      auto sum = t == 0 ? hn::Zero(d) : sums.get(at);
      auto squares = t == 0 ? hn::Zero(d) : all_squares.get(at);
      for (int64_t row = t; row < end; ++row) {
        const auto x = hn::Sub(load_lanes(d, terms + row * block.term_stride), center);
        sum = hn::Add(sum, x);
        squares = hn::MulAdd(x, x, squares);
      }
      sums.set(at, sum);
      all_squares.set(at, squares);
    }
    t = end;
  } while (t < block.terms);
  sums.align_last(block.outputs);
  all_squares.align_last(block.outputs);
  for (int64_t i = 0; i < block.outputs; ++i) {
    merge_into<fold::Moments>(states, i, {sums.values[i], all_squares.values[i]});
  }
}

template <class R>
constexpr Folding combining = folding_of<typename R::Fold>(lane_count<Full<R>>, combine_along<R>,
                                                           combine_across<R>, combine_strided<R>);

template <class R>
constexpr Folding locating = folding_of<fold::FirstLargest<typename R::Accumulator>>(
    lane_count<Full<R>>, locate_along<R>, locate_across<R, Full<R>>,
    locate_across<R, hn::CappedTag<typename R::Lane, 1>>);

template <class T>
constexpr Folding moments = folding_of<fold::Moments>(lane_count<Doubles>, moments_along<T>,
                                                      moments_across<T, Doubles>,
                                                      moments_across<T, hn::CappedTag<double, 1>>);

template <class T>
const Folding<double>* folding_of_floats(Kind kind) {
  // Products, and the squares of bfloat16, would leave the range of a float.
  using Squared = std::conditional_t<std::is_same_v<T, Float16>, float, double>;
  using Summed = std::conditional_t<is_half(dtype_of<T>), float, double>;
  switch (kind) {
    case Kind::sum:
      return &combining<Sum<T, Summed>>;
    case Kind::sum_of_numbers:
      return &combining<Sum<T, Summed, Kind::sum_of_numbers>>;
    case Kind::sum_of_magnitudes:
      return &combining<Sum<T, Summed, Kind::sum_of_magnitudes>>;
    case Kind::sum_of_squares:
      return &combining<Sum<T, Squared, Kind::sum_of_squares>>;
    case Kind::sum_of_squared_deviations:
      return &moments<T>;
    case Kind::prod:
      return &combining<Product<T, double>>;
    case Kind::max:
    case Kind::min:
      return &combining<Largest<T, Widened<T>>>;
    default:
      return &locating<Largest<T, Widened<T>>>;
  }
}

}  // namespace

Reader<double> find_floating_reader(Kind kind, DType dtype) {
  const DType element = LoadableFloats::contains(dtype) ? dtype : float32;
  return {element, dispatch<LoadableFloats>("reduction", element,
                                            [&]<class T>() { return folding_of_floats<T>(kind); })};
}

// Unsigned lanes wrap without undefined behaviour.
Reader<int64_t> find_integer_reader(Kind kind, DType dtype) {
  if (kind == Kind::count_nonzero) {
    return {dtype, dispatch_size(dtype, []<class T>() { return &combining<CountNonzero<T>>; })};
  }
  if (kind == Kind::prod) return {int64, &combining<Product<uint64_t, uint64_t>>};
  const bool is_bytes = dtype == uint8 || dtype == bool_;
  if (kind == Kind::sum) {
    if (is_bytes) return {dtype, &combining<Sum<uint8_t, uint32_t>>};
    if (dtype == int64) return {int64, &combining<Sum<uint64_t, uint64_t>>};
    return {int32, &combining<Sum<int32_t, int64_t>>};
  }
  if (kind == Kind::max || kind == Kind::min) {
    if (is_bytes) return {dtype, &combining<Largest<uint8_t, uint8_t>>};
    if (dtype == int64) return {int64, &combining<Largest<int64_t, int64_t>>};
    return {int32, &combining<Largest<int32_t, int32_t>>};
  }
  if (is_bytes) return {dtype, &locating<Largest<uint8_t, int32_t>>};
  if (dtype == int64) return {int64, &locating<Largest<int64_t, int64_t>>};
  return {int32, &locating<Largest<int32_t, int32_t>>};
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(find_floating_reader);
HWY_EXPORT(find_integer_reader);

Reader<double> floating_reader(kernel::Reduce::Kind kind, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_floating_reader)(kind, dtype);
}

Reader<int64_t> integer_reader(kernel::Reduce::Kind kind, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_integer_reader)(kind, dtype);
}

}  // namespace spool::detail::cpu
#endif
