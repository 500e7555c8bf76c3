// Stores of vectors, which round floats to halves as `converter` does. Include it after
// <hwy/highway.h>, once for each target.

#if defined(SPOOL_SIMD_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SIMD_NARROW_INL_H
#undef SPOOL_SIMD_NARROW_INL_H
#else
#define SPOOL_SIMD_NARROW_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/simd/target.h>
#include <spool/tensor/half.h>

#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Stored is the vector's own type, or a half.
template <class V, class Stored>
HWY_INLINE void store_narrowed(V values, Stored* to) {
  using D = hn::DFromV<V>;
  [[maybe_unused]] const D d;
  if constexpr (std::is_same_v<Stored, BFloat16>) {
    const hn::RebindToUnsigned<D> words;
    const hn::Rebind<uint16_t, D> halves;
    const auto bits = hn::BitCast(words, values);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded =
        hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), hn::Set(words, 0x7FC00000),
                       hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7FFF)));
    const auto top = hn::BitCast(hn::RebindToSigned<D>(), hn::ShiftRight<16>(rounded));
    hn::StoreU(hn::DemoteTo(halves, top), halves, reinterpret_cast<uint16_t*>(to));
  } else if constexpr (std::is_same_v<Stored, Float16>) {
#if SPOOL_IS_TUNED_TARGET
    const hn::Rebind<hwy::float16_t, D> halves;
    hn::StoreU(hn::DemoteTo(halves, values), halves, reinterpret_cast<hwy::float16_t*>(to));
#else
    // Here Highway's conversion mishandles infinities.
    HWY_ALIGN float lanes[hn::MaxLanes(d)];
    hn::Store(values, d, lanes);
    for (size_t i = 0; i < hn::Lanes(d); ++i) to[i] = Float16(lanes[i]);
#endif
  } else {
    hn::StoreU(values, d, to);
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
