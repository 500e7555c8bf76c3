// Loads and stores of the first lanes of a vector, which touch no memory beyond those lanes.
// Include it after <hwy/highway.h>, once for each target.

#if defined(SPOOL_SIMD_TAIL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SIMD_TAIL_INL_H
#undef SPOOL_SIMD_TAIL_INL_H
#else
#define SPOOL_SIMD_TAIL_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The first `count` lanes of a vector of T: at least one, and at most all.
template <class T, class D = hn::ScalableTag<T>>
class Tail {
 public:
  using V = hn::Vec<D>;
  /// Whether the hardware does this. Highway guarantees it for no AVX2 type, but its floats and
  /// doubles get the masked moves that compilers themselves rely on to skip lanes.
  static constexpr bool is_native =
      !HWY_MEM_OPS_MIGHT_FAULT || (HWY_TARGET == HWY_AVX2 && std::is_floating_point_v<T>);

  HWY_INLINE explicit Tail(int64_t count) : count_(static_cast<size_t>(count)) {}

  /// These lanes of `values`, and the others of `rest`.
  HWY_INLINE V or_else(V values, V rest) const { return hn::IfThenElse(mask(), values, rest); }

  /// The other lanes are 0.
  HWY_INLINE V load(const T* from) const {
    if constexpr (is_native) {
      return hn::MaskedLoad(mask(), D(), from);
    } else {
      if (HWY_LIKELY(count_ == hn::Lanes(D()))) return hn::LoadU(D(), from);
      return load_by_lanes(from, count_);
    }
  }

  HWY_INLINE void store(V values, T* to) const {
    if (count_ == hn::Lanes(D())) {
      hn::StoreU(values, D(), to);
    } else if constexpr (is_native) {
      hn::BlendedStore(values, mask(), D(), to);
    } else {
      store_by_lanes(values, to, count_);
    }
  }

 private:
  HWY_INLINE hn::Mask<D> mask() const { return hn::FirstN(D(), count_); }

  static HWY_NOINLINE V load_by_lanes(const T* from, size_t count) {
    HWY_ALIGN T lanes[hn::MaxLanes(D())] = {};
    for (size_t i = 0; i < count; ++i) lanes[i] = from[i];
    return hn::Load(D(), lanes);
  }

  static HWY_NOINLINE void store_by_lanes(V values, T* to, size_t count) {
    HWY_ALIGN T lanes[hn::MaxLanes(D())];
    hn::Store(values, D(), lanes);
    for (size_t i = 0; i < count; ++i) to[i] = lanes[i];
  }

  size_t count_;
};

/// What `Tail` is to the last vector of a row, for all the others.
template <class T>
struct Whole {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;

  HWY_INLINE V load(const T* from) const { return hn::LoadU(D(), from); }
  HWY_INLINE void store(V values, T* to) const { hn::StoreU(values, D(), to); }
  HWY_INLINE V or_else(V values, V) const { return values; }
};

/// Calls `body(position, part)` for each vector of [begin, end).
template <class T, class Body>
HWY_INLINE void for_each_vector(int64_t begin, int64_t end, const Body& body) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(hn::ScalableTag<T>()));
  int64_t i = begin;
  for (; i + lanes < end; i += lanes) body(i, Whole<T>());
  body(i, Tail<T>(end - i));
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
