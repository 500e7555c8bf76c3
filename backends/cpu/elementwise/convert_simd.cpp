// Conversions to and from float32, which are the common ones, for each instruction set.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/elementwise/convert_simd.cpp"
#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
// foreach_target.h goes first.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

template <class To, class From>
void convert_packed(void* target, const void* source, int64_t count) {
  // Compilers vectorise bytes but not bools.
  using Read = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  auto* to = static_cast<To*>(target);
  const auto* from = static_cast<const Read*>(source);
  int64_t done = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Highway's emulation of these on other targets mishandles infinities.
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
  constexpr auto lanes = static_cast<int64_t>(hn::MaxLanes(wide));
  if constexpr (std::is_same_v<From, Float16>) {
    for (const auto* halves = static_cast<const hwy::float16_t*>(source); done + lanes <= count;
         done += lanes) {
      hn::StoreU(hn::PromoteTo(wide, hn::LoadU(narrow, halves + done)), wide, to + done);
    }
  } else if constexpr (std::is_same_v<To, Float16>) {
    for (auto* halves = static_cast<hwy::float16_t*>(target); done + lanes <= count;
         done += lanes) {
      hn::StoreU(hn::DemoteTo(narrow, hn::LoadU(wide, from + done)), narrow, halves + done);
    }
  }
#endif
  // In short stretches, so that prefetches are spread among the loads.
  constexpr int64_t stretch = 64;
  for (; done < count; done += stretch) {
    for (int64_t line = 0; count >= prefetch_distance && line < stretch; line += 16) {
      prefetch(to, (done + line + prefetch_distance) * int64_t{sizeof(To)});
      prefetch(from, (done + line + prefetch_distance) * int64_t{sizeof(From)});
    }
    const int64_t end = std::min(done + stretch, count);
#pragma omp simd
    for (int64_t i = done; i < end; ++i) {
      if constexpr (std::is_same_v<To, BFloat16>) {
        to[i].bits = BFloat16(from[i]).bits;
      } else if constexpr (std::is_same_v<From, BFloat16>) {
        to[i] = std::bit_cast<float>(uint32_t{from[i].bits} << 16);
      } else {
        to[i] = math::convert<To>(from[i]);
      }
    }
  }
}

Converter find_float_converter(DType to, DType from) {
  return dispatch(to == float32 ? from : to, [&]<class Other>() -> Converter {
    return to == float32 ? convert_packed<float, Other> : convert_packed<Other, float>;
  });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(find_float_converter);

Converter float_converter(DType to, DType from) {
  return HWY_DYNAMIC_DISPATCH(find_float_converter)(to, from);
}

}  // namespace spool::detail::cpu
#endif
