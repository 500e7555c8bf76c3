// Conversions of packed elements, as `math::convert` defines them, for each instruction set.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/elementwise/convert_simd.cpp"
#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/simd/target.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cstring>
// foreach_target.h goes first.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

/// A fixed count gives vector code with no tail.
constexpr int64_t stretch = 64;

template <class T>
constexpr bool is_half_type = !std::is_arithmetic_v<T>;

template <class To, class From>
HWY_NOINLINE void convert_one_by_one(To* to, const From* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = math::convert<To>(from[i]);
}

/// Only AVX-512 converts floats to int64 in vectors, but values nearly always fit int32.
template <int64_t Count, class To, class From>
HWY_INLINE void truncate_stretch(To* to, const From* from) {
  int32_t too_large = 0;
#pragma omp simd reduction(| : too_large)
  for (int64_t i = 0; i < Count; ++i) {
    too_large |= std::fabs(static_cast<float>(from[i])) < 0x1p31F ? 0 : 1;
  }
  if (too_large != 0) return convert_one_by_one(to, from, Count);
#pragma omp simd
  for (int64_t i = 0; i < Count; ++i) to[i] = static_cast<To>(static_cast<int32_t>(from[i]));
}

template <int64_t Count, class To, class From>
HWY_INLINE void convert_stretch(To* to, const From* from) {
#if SPOOL_IS_TUNED_TARGET
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
  constexpr auto lanes = static_cast<int64_t>(hn::MaxLanes(wide));
  if constexpr (std::is_same_v<From, Float16>) {
    const auto* halves = reinterpret_cast<const hwy::float16_t*>(from);
    for (int64_t i = 0; i < Count; i += lanes) {
      hn::StoreU(hn::PromoteTo(wide, hn::LoadU(narrow, halves + i)), wide, to + i);
    }
    return;
  } else if constexpr (std::is_same_v<To, Float16>) {
    auto* halves = reinterpret_cast<hwy::float16_t*>(to);
    for (int64_t i = 0; i < Count; i += lanes) {
      hn::StoreU(hn::DemoteTo(narrow, hn::LoadU(wide, from + i)), narrow, halves + i);
    }
    return;
  } else if constexpr (std::is_same_v<To, BFloat16> && Count >= 2 * lanes) {
    // The compiler packs the top halves, and the mask of NaNs, with twice as many shuffles.
    const hn::RebindToUnsigned<decltype(wide)> words;
    const hn::Repartition<uint16_t, decltype(wide)> halves;
    const auto rounded = [&](int64_t i) HWY_ATTR {
      const auto x = hn::LoadU(wide, from + i);
      const auto bits = hn::BitCast(words, x);
      const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
      return hn::BitCast(
          halves, hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(x)), hn::Set(words, 0x7FC00000),
                                 hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7FFF))));
    };
    for (int64_t i = 0; i < Count; i += 2 * lanes) {
      hn::StoreU(hn::ConcatOdd(halves, rounded(i + lanes), rounded(i)), halves,
                 reinterpret_cast<uint16_t*>(to + i));
    }
    return;
  }
#endif
  if constexpr (std::is_integral_v<To> && !std::is_same_v<To, bool> &&
                std::is_floating_point_v<From>) {
    truncate_stretch<Count>(to, from);
  } else {
#pragma omp simd
    for (int64_t i = 0; i < Count; ++i) {
      if constexpr (std::is_same_v<To, BFloat16>) {
        to[i].bits = BFloat16(from[i]).bits;
      } else if constexpr (std::is_same_v<From, BFloat16>) {
        to[i] = std::bit_cast<float>(uint32_t{from[i].bits} << 16);
      } else if constexpr (std::is_same_v<To, bool>) {
        reinterpret_cast<uint8_t*>(to)[i] = from[i] != 0 ? 1 : 0;
      } else {
        to[i] = math::convert<To>(from[i]);
      }
    }
  }
}

/// For less than a stretch. Kernels stage short rows through float32, so that has a shorter one.
template <class To, class From>
HWY_INLINE void convert_few(To* to, const From* from, int64_t count) {
  if constexpr (std::is_same_v<To, float> || std::is_same_v<From, float>) {
    constexpr int64_t few = 16;
    if (count >= few) {
      for (int64_t next = 0; next < count; next += few) {
        const int64_t first = std::min(next, count - few);
        convert_stretch<few>(to + first, from + first);
      }
      return;
    }
  }
  convert_one_by_one(to, from, count);
}

template <class T>
HWY_INLINE void prefetch_stretch(const T* data, int64_t first) {
  constexpr int64_t size = sizeof(T);
#pragma GCC unroll 8
  for (int64_t i = 0; i < stretch; i += cache_line / size) prefetch(data, (first + i) * size);
}

template <class To, class From>
HWY_NOINLINE void convert_packed(void* target, const void* source, int64_t count) {
  auto* to = static_cast<To*>(target);
  const auto* from = static_cast<const From*>(source);
  if (count < stretch) return convert_few(to, from, count);
  constexpr int64_t ahead = 768;
  // The last stretch overlaps the one before.
  for (int64_t next = 0; next < count; next += stretch) {
    const int64_t first = std::min(next, count - stretch);
    if (count >= ahead) {
      prefetch_stretch(to, first + ahead);
      prefetch_stretch(from, first + ahead);
    }
    convert_stretch<stretch>(to + first, from + first);
  }
}

template <class Bits>
void copy_packed(void* target, const void* source, int64_t count) {
  std::memmove(target, source, count * sizeof(Bits));
}

template <class To, class From>
void convert_through_float(void* target, const void* source, int64_t count) {
  constexpr int64_t tile = 1024;
  alignas(64) float floats[tile];
  for (int64_t done = 0; done < count; done += tile) {
    const int64_t part = std::min(tile, count - done);
    convert_packed<float, From>(floats, static_cast<const From*>(source) + done, part);
    convert_packed<To, float>(static_cast<To*>(target) + done, floats, part);
  }
}

/// Pairs of dtypes that give the same bits share a loop.
template <class Target, class Source>
constexpr Converter converter_for() {
  using To = std::conditional_t<std::is_same_v<Target, int8_t>, uint8_t, Target>;
  using From = std::conditional_t<std::is_same_v<Source, bool>, uint8_t, Source>;
  constexpr bool keeps_bits = std::is_integral_v<To> && std::is_integral_v<From> &&
                              sizeof(To) == sizeof(From) && !std::is_same_v<To, bool>;
  if constexpr (std::is_same_v<Target, Source> || keeps_bits) {
    return copy_packed<hwy::UnsignedFromSize<sizeof(To)>>;
  } else if constexpr ((is_half_type<To> || is_half_type<From>)&&!std::is_same_v<To, float> &&
                       !std::is_same_v<From, float>) {
    return convert_through_float<To, From>;
  } else {
    return convert_packed<To, From>;
  }
}

struct Converters {
  template <class... T>
  constexpr explicit Converters(TypeSet<T...> all) {
    (add<T>(all), ...);
  }
  template <class To, class... From>
  constexpr void add(TypeSet<From...> /*all*/) {
    ((table[static_cast<int>(dtype_of<To>)][static_cast<int>(dtype_of<From>)] =
          converter_for<To, From>()),
     ...);
  }

  Converter table[dtype_count][dtype_count] = {};
};

Converter find_converter(DType to, DType from) {
  static constexpr Converters converters{RealTypes()};
  return converters.table[static_cast<int>(to)][static_cast<int>(from)];
}

}  // namespace
}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(find_converter);

Converter converter(DType to, DType from) {
  const Converter found = HWY_DYNAMIC_DISPATCH(find_converter)(to, from);
  if (found == nullptr) refuse_dtype("to", is_complex(to) ? to : from, RealTypes());
  return found;
}

}  // namespace spool::detail::cpu
#endif
