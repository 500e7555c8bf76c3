// The vector loop around each formula, for each instruction set.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/elementwise/map_simd.cpp"
#include <hwy/cache_control.h>
#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/math/formulas.h>
#include <spool/tensor/dispatch.h>

#include <utility>
// foreach_target.h goes first.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/elementwise/simd_formulas-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

// With one lane the scalar formulas do as well, and SVE's vectors may be too long for the padding.
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128 || HWY_HAVE_SCALABLE || HWY_MAX_BYTES > 64

template <class... F>
const RowKernel* empty_table(formula::List<F...>) {
  static constexpr RowKernel none[sizeof...(F)] = {};
  return none;
}

const RowKernel* find_kernels(DType) { return empty_table(formula::All()); }

#else

template <class T>
HWY_INLINE auto load_mask(const uint8_t* flags) {
  const hn::Rebind<uint8_t, Tag<T> > bytes;
  const hn::Rebind<uint32_t, Tag<T> > words;
  const hn::RebindToUnsigned<Tag<T> > bits;
  const auto widened = hn::PromoteTo(words, hn::LoadU(bytes, flags));
  if constexpr (sizeof(T) == 4) {
    return hn::RebindMask(Tag<T>(), hn::Ne(widened, hn::Zero(bits)));
  } else {
    return hn::RebindMask(Tag<T>(), hn::Ne(hn::PromoteTo(bits, widened), hn::Zero(bits)));
  }
}

template <class T, class Mask>
HWY_INLINE void store_mask(Mask mask, uint8_t* flags) {
  const hn::Rebind<uint8_t, Tag<T> > bytes;
  const hn::RebindToUnsigned<Tag<T> > bits;
  const auto ones = hn::IfThenElseZero(hn::RebindMask(bits, mask), hn::Set(bits, 1));
  hn::StoreU(hn::TruncateTo(bytes, ones), bytes, flags);
}

template <class F, class T, size_t K>
HWY_INLINE auto load(const RowInput& input, int64_t i) {
  if constexpr (F::takes_mask && K == 0) {
    return load_mask<T>(reinterpret_cast<const uint8_t*>(input.data) + (i & input.mask));
  } else {
    return hn::LoadU(Tag<T>(), reinterpret_cast<const T*>(input.data) + (i & input.mask));
  }
}

template <class F, class T, size_t... K>
void run_row(std::byte* out, const RowInput* in, int64_t count, Traffic traffic) {
  const RowInput inputs[] = {in[K]...};
  for (int64_t i = 0; i < count; i += hn::MaxLanes(Tag<T>())) {
    if (traffic != Traffic::cached) {
      const int64_t ahead = i + prefetch_distance;
      constexpr int64_t size = sizeof(T);
      (prefetch(inputs[K].data, (ahead & inputs[K].mask) * (F::takes_mask && K == 0 ? 1 : size)),
       ...);
      if (F::is_predicate || traffic == Traffic::prefetched)
        prefetch(out, ahead * (F::is_predicate ? 1 : size));
    }
    const auto result = Simd<F>::template apply<Vec<T> >(load<F, T, K>(inputs[K], i)...);
    if constexpr (F::is_predicate) {
      store_mask<T>(result, reinterpret_cast<uint8_t*>(out) + i);
    } else if (HWY_UNLIKELY(traffic == Traffic::bypassing)) {
      hn::Stream(result, Tag<T>(), reinterpret_cast<T*>(out) + i);
    } else {
      hn::StoreU(result, Tag<T>(), reinterpret_cast<T*>(out) + i);
    }
  }
  if (traffic == Traffic::bypassing) hwy::FlushStream();
}

template <class F, class T, unsigned Kind, size_t... K>
constexpr RowKernel kernel_for(std::index_sequence<K...>) {
  if constexpr ((Simd<F>::types & Kind) != 0) {
    return {run_row<F, T, K...>, HWY_LANES(T)};
  } else {
    return {};
  }
}

template <class T, unsigned Kind, class... F>
const RowKernel* table(formula::List<F...>) {
  static constexpr RowKernel kernels[] = {
      kernel_for<F, T, Kind>(std::make_index_sequence<F::arity>())...};
  return kernels;
}

const RowKernel* find_kernels(DType compute) {
  return dispatch<ComputeTypes>("elementwise op", compute, []<class T>() {
    using Lane = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    return table<Lane, formula::types_of<T> >(formula::All());
  });
}

#endif

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(find_kernels);

const RowKernel* vector_kernels_for(DType compute) {
  return HWY_DYNAMIC_DISPATCH(find_kernels)(compute);
}

}  // namespace spool::detail::cpu
#endif
