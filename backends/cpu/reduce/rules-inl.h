// What each kind of reduction does to a vector. Include it after <hwy/highway.h>, once for each
// target.

#if defined(SPOOL_REDUCE_RULES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_REDUCE_RULES_INL_H
#undef SPOOL_REDUCE_RULES_INL_H
#else
#define SPOOL_REDUCE_RULES_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/reduce/lanes-inl.h>
#include <spool/backends/cpu/reduce/reduce_loops.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

using Kind = kernel::Reduce::Kind;

/// What most rules share. A rule reads `Element`s into `Lane`s with `term`, combines those in any
/// order, and hands the result to its `Fold` through `widen`.
template <class T, class L, template <class> class F = fold::Sum>
struct Rule {
  using Element = T;
  using Lane = L;
  using Accumulator = std::conditional_t<std::is_integral_v<L>, int64_t, double>;
  using Fold = F<Accumulator>;
  static constexpr Lane identity = 0;
  /// What 1 in a lane stands for.
  static constexpr int64_t lane_unit = 1;
  /// Whether the loops go through `add_sixteen_terms`.
  static constexpr bool is_widened_sum = false;

  HWY_INLINE void prepare(const TermBlock& /*block*/) {}
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Add(a, b);
  }
  HWY_INLINE Accumulator widen(Lane x) const { return static_cast<Accumulator>(x); }
};

/// On Zen the adders also widen, so a sum that widens its terms adds them on the multipliers.
inline constexpr bool adds_on_multipliers = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

/// Note [Sums of floats]
/// Terms of either sign can cancel, which would magnify any rounding to float, so each is widened.
/// Compensated addition in floats is no faster than that, and float trees gain little once they
/// check their range. Squares and magnitudes cannot cancel, so eight are added in floats first.
template <class T, class L, Kind kind = Kind::sum>
struct Sum : Rule<T, L> {
  using InFloats = Sum<T, float, kind>;
  static constexpr bool has_add_term = true;
  static constexpr bool is_widened_sum = std::is_same_v<L, double> && !std::is_same_v<T, double>;
  static constexpr bool can_cancel = kind == Kind::sum || kind == Kind::sum_of_numbers;
  /// Below this, squares that underflowed in floats could matter to their sum.
  static constexpr float least_float_sum = kind == Kind::sum_of_squares ? 0x1p-90F : 0;
  /// bfloat16 has the range of a float, so a block's sum could overflow. Its shorter significand
  /// keeps the scaled terms exact.
  static constexpr bool is_scaled =
      std::is_same_v<T, BFloat16> && std::is_same_v<L, float> && kind != Kind::sum_of_squares;
  static constexpr int64_t lane_unit = is_scaled ? max_block_terms : 1;

  template <class D>
  HWY_INLINE hn::Vec<D> unscaled_term(D d, const T* from) const {
    const auto x = load_lanes(d, from);
    if constexpr (kind == Kind::sum_of_numbers) return hn::IfThenElseZero(hn::Eq(x, x), x);
    if constexpr (kind == Kind::sum_of_magnitudes) return hn::Abs(x);
    if constexpr (kind == Kind::sum_of_squares) return hn::Mul(x, x);
    return x;
  }

  template <class D>
  HWY_INLINE hn::Vec<D> term(D d, const T* from) const {
    const auto x = unscaled_term(d, from);
    if constexpr (is_scaled) return hn::Mul(x, hn::Set(d, L{1} / lane_unit));
    return x;
  }

  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    // With AVX-512 the multipliers are no faster at these.
    if constexpr (is_widened_sum && HWY_TARGET == HWY_AVX2 && sizeof(V) == HWY_MAX_BYTES) {
      return hn::MulAdd(a, hn::Set(hn::DFromV<V>(), 1), b);
    } else {
      return hn::Add(a, b);
    }
  }

  template <class D>
  HWY_INLINE hn::Vec<D> add_term(D d, hn::Vec<D> total, const T* from) const {
    if constexpr (kind == Kind::sum_of_squares) {
      const auto x = load_lanes(d, from);
      return hn::MulAdd(x, x, total);
    } else if constexpr (std::is_floating_point_v<L> && !std::is_same_v<T, L> &&
                         adds_on_multipliers) {
      return hn::MulAdd(unscaled_term(d, from), hn::Set(d, L{1} / lane_unit), total);
    } else {
      return hn::Add(total, term(d, from));
    }
  }
};

template <class T, class L>
struct Product : Rule<T, L, fold::Product> {
  static constexpr L identity = 1;

  template <class D>
  HWY_INLINE hn::Vec<D> term(D d, const T* from) const {
    return load_lanes(d, from);
  }
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Mul(a, b);
  }
};

/// T is an unsigned integer of the elements' size. A float is zero if all but its sign is.
template <class T, class L = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>
struct CountNonzero : Rule<T, L> {
  HWY_INLINE void prepare(const TermBlock& block) {
    bits = std::numeric_limits<T>::max() >> is_floating_point(block.dtype);
  }

  template <class D>
  HWY_INLINE hn::Vec<D> term(D d, const T* from) const {
    const auto x = hn::And(load_lanes(d, from), hn::Set(d, bits));
    return hn::IfThenZeroElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, 1));
  }

  L bits;
};

template <class T, class L>
struct Largest : Rule<T, L, fold::Largest> {
  static constexpr L identity = fold::lowest<L>;

  HWY_INLINE void prepare(const TermBlock& block) {
    flip = block.reverses_order ? reverse_order(L{0}) : 0;
  }

  template <class D>
  HWY_INLINE hn::Vec<D> term(D d, const T* from) const {
    return hn::Xor(load_lanes(d, from), hn::Set(d, flip));
  }
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (std::is_integral_v<L>) {
      return hn::Max(a, b);
    } else if constexpr (HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128) {
      // The instruction gives its second operand if either is NaN.
      return hn::IfThenElse(hn::Eq(b, b), hn::Max(b, a), b);
    } else {
      return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a);
    }
  }
  HWY_INLINE auto widen(L x) const {
    const auto wide = Rule<T, L, fold::Largest>::widen(x);
    // Reversing an unsigned lane did not set the higher bits.
    if constexpr (std::is_unsigned_v<L>) return flip != 0 ? wide - flip - 1 : wide;
    return wide;
  }

  L flip;
};

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
