#pragma once

#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/dispatch.h>

#include <bit>

namespace spool::detail::math {

/// Maps the bits of an element to an unsigned key of as many bits, in the order of kernel::Sort:
/// -0 equals 0, and every NaN is equal and last. `Key` is at least as wide as an element.
template <class Key>
class SortKey {
 public:
  constexpr explicit SortKey(DType dtype)
      : top_bit_(8 * dtype_traits(dtype).size - 1),
        is_floating_(is_floating_point(dtype)),
        sign_(is_unsigned(dtype) ? 0 : Key{1} << top_bit_),
        infinity_(is_floating_ ? sign_ - (Key{1} << (dtype_traits(dtype).digits - 1)) : 0) {}

  SPOOL_HOST_DEVICE int bits() const { return top_bit_ + 1; }
  SPOOL_HOST_DEVICE Key highest() const { return (Key{2} << top_bit_) - 1; }

  /// `element` is zero-extended.
  SPOOL_HOST_DEVICE Key operator()(Key element) const {
    if (!is_floating_) return element ^ sign_;
    const Key magnitude = element & ~sign_;
    // Negates without a branch, which random signs would mispredict.
    const Key all_if_negative = Key{0} - (element >> top_bit_);
    const Key key = sign_ + ((magnitude ^ all_if_negative) - all_if_negative);
    return magnitude > infinity_ ? highest() : key;
  }

 private:
  int top_bit_;
  bool is_floating_;
  Key sign_;
  Key infinity_;
};

/// The key of an element whose type is known, on the host.
template <class T, class Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>
[[gnu::always_inline]] inline Key key_of(T x) {
  constexpr SortKey<Key> sort_key(dtype_of<T>);
  using Narrow = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
  return sort_key(std::bit_cast<std::conditional_t<sizeof(T) == sizeof(Key), Key, Narrow>>(x));
}

}  // namespace spool::detail::math
