// The vector loop around a formula, and the table of those loops for one element type. Include it
// after <hwy/highway.h>, once for each target.

#if defined(SPOOL_ROW_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_ROW_LOOP_INL_H
#undef SPOOL_ROW_LOOP_INL_H
#else
#define SPOOL_ROW_LOOP_INL_H
#endif

#include <hwy/cache_control.h>
#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/cpu/simd/target.h>
#include <spool/backends/math/formulas.h>
#include <spool/tensor/dispatch.h>

#include <cstring>
#include <utility>

// With one lane the scalar kernels do as well, and scalable vectors have no size to declare.
#if !SPOOL_HAS_VECTORS

namespace spool::detail::cpu::HWY_NAMESPACE {
template <class Stored>
const RowKernel* kernels_for() {
  return nullptr;
}
}  // namespace spool::detail::cpu::HWY_NAMESPACE

#else

#include <spool/backends/cpu/elementwise/primitives-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using vector_formula::from_highway, vector_formula::to_highway, vector_formula::Vector;

constexpr int64_t step_bytes = HWY_MAX_BYTES;

template <class V>
HWY_INLINE V load_vector(const std::byte* from) {
  V vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

/// Bools, one in each lane of T.
template <class T>
HWY_INLINE Vector<T> load_bools(const std::byte* from) {
  const auto bytes =
      hn::LoadU(hn::Rebind<uint8_t, Tag<T> >(), reinterpret_cast<const uint8_t*>(from));
  if constexpr (sizeof(T) == 1) {
    return Vector<T>(bytes.raw);
  } else if constexpr (sizeof(T) < 8) {
    return from_highway(hn::PromoteTo(Tag<T>(), bytes));
  } else {
    return from_highway(
        hn::PromoteTo(Tag<T>(), hn::PromoteTo(hn::Rebind<int32_t, Tag<T> >(), bytes)));
  }
}

/// Stores the result of a comparison.
template <class M>
HWY_INLINE void store_bools(M mask, std::byte* to) {
  using Bits = hwy::UnsignedFromSize<sizeof(vector_formula::Lane<M>)>;
  const hn::Rebind<uint8_t, Tag<Bits> > bytes;
  const auto ones = to_highway(Vector<Bits>(mask) & 1);
  if constexpr (sizeof(Bits) == 1) {
    hn::StoreU(ones, bytes, reinterpret_cast<uint8_t*>(to));
  } else {
    hn::StoreU(hn::TruncateTo(bytes, ones), bytes, reinterpret_cast<uint8_t*>(to));
  }
}

template <class V>
HWY_INLINE void store_vector(V vector, std::byte* to, Traffic traffic) {
  if (HWY_UNLIKELY(traffic == Traffic::bypassing)) {
    hn::Stream(to_highway(Vector<uint32_t>(vector)), Tag<uint32_t>(),
               reinterpret_cast<uint32_t*>(to));
  } else {
    std::memcpy(to, &vector, sizeof vector);
  }
}

/// A vector of halves as two of floats. `constant` is all ones for an input that is a constant,
/// which is in float32 already, and otherwise 0: a branch would double the loop for each input.
template <class Half, bool IsExact>
struct Halves;

/// The even elements and the odd ones, which takes no shuffle.
template <bool IsExact>
struct Halves<BFloat16, IsExact> {
  using Words = Vector<uint32_t>;

  template <int Part>
  static HWY_INLINE Vector<float> load(const std::byte* from, Words constant) {
    const auto words = load_vector<Words>(from);
    return Vector<float>(Part == 0 ? words << (~constant & 16) : words & (constant | 0xFFFF0000U));
  }

  /// The upper half of each word is the result.
  static HWY_INLINE Words rounded(Vector<float> x) {
    const auto words = Words(x);
    const Words nearest = IsExact ? words : words + 0x7FFFU + ((words >> 16) & 1U);
    return x != x ? Words{} + 0x7FC00000U : nearest;
  }

  static HWY_INLINE Words joined(Words even, Words odd) {
    return (even >> 16) | (odd & 0xFFFF0000U);
  }

  static HWY_INLINE void store(Vector<float> even, Vector<float> odd, std::byte* to) {
    store_vector(joined(rounded(even), rounded(odd)), to, Traffic::cached);
  }

  static HWY_INLINE void store(Vector<int32_t> even, Vector<int32_t> odd, std::byte* to) {
    store_bools(Vector<uint16_t>(joined(Words(even), Words(odd))), to);
  }
};

/// The lower elements and the upper ones.
template <bool IsExact>
struct Halves<Float16, IsExact> {
  using Narrow = hn::Rebind<hwy::float16_t, Tag<float> >;
  static constexpr int64_t lanes = HWY_LANES(float);

  template <int Part>
  static HWY_INLINE Vector<float> load(const std::byte* from, Vector<uint32_t> constant) {
    const auto* halves = reinterpret_cast<const hwy::float16_t*>(from) + Part * lanes;
    const auto wide = from_highway(hn::PromoteTo(Tag<float>(), hn::LoadU(Narrow(), halves)));
    return constant != 0 ? load_vector<Vector<float> >(from) : wide;
  }

  static HWY_INLINE void store(Vector<float> lower, Vector<float> upper, std::byte* to) {
    auto* halves = reinterpret_cast<hwy::float16_t*>(to);
    hn::StoreU(hn::DemoteTo(Narrow(), to_highway(lower)), Narrow(), halves);
    hn::StoreU(hn::DemoteTo(Narrow(), to_highway(upper)), Narrow(), halves + lanes);
  }

  static HWY_INLINE void store(Vector<int32_t> lower, Vector<int32_t> upper, std::byte* to) {
    store_bools(lower, to);
    store_bools(upper, to + lanes);
  }
};

template <class F, class T, size_t K>
HWY_INLINE Vector<T> load_input(const std::byte* from) {
  if constexpr (F::takes_mask && K == 0) {
    return load_bools<T>(from);
  } else {
    return load_vector<Vector<T> >(from);
  }
}

template <class F, class Stored, size_t... K>
void run_row(std::byte* out, const RowInput* in, int64_t count, Traffic traffic) {
  constexpr int64_t lanes = step_bytes / sizeof(Stored);
  const std::byte* from[] = {in[K].data...};
  const int64_t steps[] = {(F::takes_mask && K == 0 ? lanes : step_bytes) & in[K].mask...};
  [[maybe_unused]] const Vector<uint32_t> constant[] = {Vector<uint32_t>{} +
                                                        static_cast<uint32_t>(~in[K].mask)...};
  const std::byte* end = out + count * (F::is_predicate ? 1 : sizeof(Stored));
  for (; out != end; out += F::is_predicate ? lanes : step_bytes) {
    if (traffic != Traffic::cached) {
      (prefetch(from[K], prefetch_bytes), ...);
      if (traffic == Traffic::prefetched) prefetch(out, prefetch_bytes);
    }
    if constexpr (!std::is_arithmetic_v<Stored>) {
      using Parts = Halves<Stored, F::is_exact>;
      Parts::store(F::apply(Parts::template load<0>(from[K], constant[K])...),
                   F::apply(Parts::template load<1>(from[K], constant[K])...), out);
    } else if constexpr (F::is_predicate) {
      store_bools(F::apply(load_input<F, Stored, K>(from[K])...), out);
    } else {
      store_vector(F::apply(load_input<F, Stored, K>(from[K])...), out, traffic);
    }
    ((from[K] += steps[K]), ...);
  }
  if (traffic == Traffic::bypassing) hwy::FlushStream();
}

template <class F, class Stored, size_t... K>
constexpr RowKernel kernel_for(std::index_sequence<K...> /*inputs*/) {
  // Choosing by a mask only moves bits, so the integers' kernels serve for floats.
  if constexpr (!formula::accepts<F, Widened<Stored> > || (F::is_costly && sizeof(Stored) < 4) ||
                (F::takes_mask && !std::is_integral_v<Stored>)) {
    return {};
  } else {
    using T = std::conditional_t<F::is_signless && sizeof(Stored) == 1, uint8_t, Stored>;
    return {run_row<F, T, K...>, step_bytes / sizeof(T)};
  }
}

template <class Stored, class... F>
const RowKernel* table(formula::List<F...> /*all*/) {
  static constexpr RowKernel kernels[] = {
      kernel_for<F, Stored>(std::make_index_sequence<F::arity>())...};
  return kernels;
}

/// Null if elements of this type have to be converted first.
template <class Stored>
const RowKernel* kernels_for() {
  // Machines without AVX2 are too few to justify the code, but bools need the kernels of bytes.
  if constexpr (!SPOOL_IS_TUNED_TARGET && sizeof(Stored) < 4 && !std::is_same_v<Stored, uint8_t>) {
    return nullptr;
  } else {
    return table<Stored>(vector_formula::All());
  }
}

}  // namespace
}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
#endif
