// Floats or doubles in memory, as Highway vectors of double. Include it after <hwy/highway.h>, once
// for each target.

#if defined(SPOOL_WIDENED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_WIDENED_INL_H
#undef SPOOL_WIDENED_INL_H
#else
#define SPOOL_WIDENED_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/simd/prefetch.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using WideTag = hn::ScalableTag<double>;
using Wide = hn::Vec<WideTag>;
inline constexpr WideTag wide;

HWY_INLINE int64_t wide_lanes() { return static_cast<int64_t>(hn::Lanes(wide)); }

HWY_INLINE Wide load_wide(const double* from) { return hn::LoadU(wide, from); }
HWY_INLINE Wide load_wide(const float* from) {
  return hn::PromoteTo(wide, hn::LoadU(hn::Rebind<float, WideTag>(), from));
}

HWY_INLINE void store_wide(Wide x, double* to) { hn::StoreU(x, wide, to); }
HWY_INLINE void store_wide(Wide x, float* to) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // Without SIMD, DemoteTo turns an infinity into the largest float.
  HWY_ALIGN double lanes[hn::MaxLanes(wide)];
  hn::Store(x, wide, lanes);
  for (const double lane : lanes) *to++ = static_cast<float>(lane);
#else
  const hn::Rebind<float, WideTag> narrow;
  hn::StoreU(hn::DemoteTo(narrow, x), narrow, to);
#endif
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
