#pragma once

// Reading, writing and converting elements in a kernel.

#include <spool/backends/cuda/kernels/threads.h>
#include <spool/tensor/dispatch.h>

#include <cstdint>
#include <type_traits>

namespace spool::detail::gpu {

/// `math::convert`, with the GPU's own instructions for the half types.
template <class To, class From>
SPOOL_DEVICE To convert(From x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<From, Float16> && std::is_arithmetic_v<To>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return math::convert<To>(wide);
  } else if constexpr (std::is_same_v<To, Float16> && std::is_arithmetic_v<From>) {
    To narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(static_cast<float>(x)));
    return narrow;
#if __CUDA_ARCH__ >= 800
  } else if constexpr (std::is_same_v<To, BFloat16> && std::is_same_v<From, float>) {
    To narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
    return narrow;
#endif
  }
#endif
  return math::convert<To>(x);
}

template <class T>
SPOOL_DEVICE Widened<T> widen(T x) {
  return convert<Widened<T>>(x);
}

/// Neighbouring elements that one instruction moves, up to 16 bytes of them.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Pack {
  T values[Width];

  SPOOL_DEVICE T& operator[](int i) { return values[i]; }
  SPOOL_DEVICE const T& operator[](int i) const { return values[i]; }
};

template <class T>
inline constexpr int pack_width = 16 / sizeof(T);

template <class To, class From, int Width>
SPOOL_DEVICE Pack<To, Width> convert_pack(const Pack<From, Width>& pack) {
  Pack<To, Width> converted;
  SPOOL_UNROLL
  for (int i = 0; i < Width; ++i) converted[i] = convert<To>(pack[i]);
  return converted;
}

template <int Width, class T>
SPOOL_DEVICE bool is_whole_pack(const T* first, int64_t step, int count) {
  return step == 1 && count == Width &&
         reinterpret_cast<uintptr_t>(first) % alignof(Pack<T, Width>) == 0;
}

/// How many of the `remaining` elements fit in a pack.
template <int Width>
SPOOL_DEVICE int pack_count(int64_t remaining) {
  return remaining < Width ? (remaining < 0 ? 0 : static_cast<int>(remaining)) : Width;
}

/// Reads `count` elements that lie `step` apart. The rest of the pack is zero.
template <int Width, class T>
SPOOL_DEVICE Pack<T, Width> load_pack(const T* first, int64_t step, int count) {
  if (is_whole_pack<Width>(first, step, count)) return load_aligned<Pack<T, Width>>(first);
  Pack<T, Width> pack{};
  SPOOL_UNROLL
  for (int i = 0; i < Width; ++i) {
    if (i < count) pack[i] = first[i * step];
  }
  return pack;
}

template <int Width, class T>
SPOOL_DEVICE void store_pack(T* first, int64_t step, int count, const Pack<T, Width>& pack) {
  if (is_whole_pack<Width>(first, step, count)) return store_aligned(first, pack);
  SPOOL_UNROLL
  for (int i = 0; i < Width; ++i) {
    if (i < count) first[i * step] = pack[i];
  }
}

/// Elements whose dtype is known only at run time, so that one kernel serves for all.
struct AnyArray {
  std::byte* data = nullptr;
  DType dtype = float32;
  // From the dtype's traits, which a kernel cannot read.
  bool is_floating = true;
  uint8_t size = sizeof(float);

  AnyArray() = default;
  explicit AnyArray(const View& view)
      : data(view.data),
        dtype(view.dtype),
        is_floating(is_floating_point(dtype)),
        size(dtype_traits(dtype).size) {}

  template <class T>
  SPOOL_DEVICE T* as() const {
    return reinterpret_cast<T*>(data);
  }
  template <class To>
  SPOOL_DEVICE To get(int64_t i) const {
    return dispatch(dtype, [&]<class T>() { return convert<To>(as<T>()[i]); });
  }
  template <class From>
  SPOOL_DEVICE void set(int64_t i, From value) const {
    dispatch(dtype, [&]<class T>() { as<T>()[i] = convert<T>(value); });
  }
  /// An element's bits, zero-extended.
  SPOOL_DEVICE uint64_t get_bits(int64_t i) const {
    const auto read = [&]<class T>() -> uint64_t { return as<T>()[i]; };
    return find_size(size, read, SizeTypes());
  }
  SPOOL_DEVICE void set_bits(int64_t i, uint64_t bits) const {
    const auto write = [&]<class T>() { as<T>()[i] = static_cast<T>(bits); };
    find_size(size, write, SizeTypes());
  }
};

/// The elements of an optional operand, or null.
template <class T>
T* output_or_null(const Operands& operands, size_t i) {
  return operands.has_out(i) ? operands.out(i).as<T>() : nullptr;
}
template <class T>
const T* input_or_null(const Operands& operands, size_t i) {
  return operands.has_in(i) ? operands.in(i).as<T>() : nullptr;
}

}  // namespace spool::detail::gpu
