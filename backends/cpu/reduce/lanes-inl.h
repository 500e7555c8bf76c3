// Loads elements of any type into wider lanes. Include it after <hwy/highway.h>, once for each
// target.

#if defined(SPOOL_REDUCE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_REDUCE_LANES_INL_H
#undef SPOOL_REDUCE_LANES_INL_H
#else
#define SPOOL_REDUCE_LANES_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/simd/target.h>
#include <spool/tensor/dispatch.h>

#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The floating types that `load_lanes` takes. Where the hardware cannot widen a float16, Highway's
/// substitute loses infinities and NaN.
using LoadableFloats = std::conditional_t<SPOOL_IS_TUNED_TARGET, FloatingTypes, FloatAndDouble>;

template <class D>
inline constexpr int64_t lane_count = hn::MaxLanes(D());

template <class D, class T>
HWY_INLINE hn::Vec<D> load_lanes(D d, const T* from) {
  using Lane = hn::TFromD<D>;
  if constexpr (std::is_same_v<T, Lane>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<Lane, int64_t> && std::is_same_v<T, uint8_t>) {
    return hn::PromoteTo(d, load_lanes(hn::Rebind<int32_t, D>(), from));
  } else if constexpr (std::is_same_v<Lane, int64_t> && std::is_same_v<T, uint32_t>) {
    return hn::BitCast(d, load_lanes(hn::RebindToUnsigned<D>(), from));
  } else if constexpr (std::is_arithmetic_v<T>) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  } else if constexpr (std::is_same_v<Lane, double>) {
    return hn::PromoteTo(d, load_lanes(hn::Rebind<float, D>(), from));
  } else {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from));
    if constexpr (std::is_same_v<T, BFloat16>) {
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
    } else {
      return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
    }
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
