// Loads of halves and integers into the lanes that their products are summed in. Include it after
// <hwy/highway.h>, once for each target.

#if defined(SPOOL_GEMM_WIDEN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_GEMM_WIDEN_INL_H
#undef SPOOL_GEMM_WIDEN_INL_H
#else
#define SPOOL_GEMM_WIDEN_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/simd/tail-inl.h>
#include <spool/backends/cpu/simd/target.h>
#include <spool/tensor/half.h>

#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// Reads elements of type Stored as a vector of Sum.
template <class Sum, class Stored>
struct Widen {
  using D = hn::ScalableTag<Sum>;
  using V = hn::Vec<D>;
  using Bits = std::conditional_t<std::is_class_v<Stored>, uint16_t, Stored>;
  using BitsTag = hn::Rebind<Bits, D>;

  static HWY_INLINE V load(const Stored* from) {
    return from_bits(hn::LoadU(BitsTag(), reinterpret_cast<const Bits*>(from)));
  }

  /// The lanes from `count` on are 0.
  static HWY_INLINE V load_first(const Stored* from, int64_t count) {
    return from_bits(Tail<Bits, BitsTag>(count).load(reinterpret_cast<const Bits*>(from)));
  }

 private:
  static HWY_INLINE V from_bits(hn::Vec<BitsTag> bits) {
    const D d;
    if constexpr (std::is_same_v<Stored, Sum>) {
      return bits;
    } else if constexpr (std::is_same_v<Stored, BFloat16>) {
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToSigned<D>(), bits)));
    } else if constexpr (std::is_same_v<Stored, Float16>) {
#if SPOOL_IS_TUNED_TARGET
      return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
#else
      // Here Highway's conversion turns infinity and NaN into finite numbers.
      const hn::RebindToSigned<D> di;
      const auto all = hn::PromoteTo(di, bits);
      const auto rest = hn::And(all, hn::Set(di, 0x7FFF));
      const auto rebias = hn::IfThenElse(hn::Gt(rest, hn::Set(di, 0x7BFF)), hn::Set(di, 0x70000000),
                                         hn::Set(di, 0x38000000));
      const auto subnormal = hn::Mul(hn::ConvertTo(d, rest), hn::Set(d, 0x1p-24F));
      const auto magnitude =
          hn::IfThenElse(hn::Lt(rest, hn::Set(di, 0x400)), hn::BitCast(di, subnormal),
                         hn::Add(hn::ShiftLeft<13>(rest), rebias));
      return hn::BitCast(d, hn::Or(magnitude, hn::ShiftLeft<16>(hn::Xor(all, rest))));
#endif
    } else {
      return hn::PromoteTo(d, bits);
    }
  }
};

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
