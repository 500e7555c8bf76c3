#pragma once

// From a dtype to its C++ type. Code names the set of types that it is written for, and any other
// dtype is an Error:
//
//   dispatch<FloatingTypes>(op, x.dtype, [&]<class T>() { ... });

#include <spool/tensor/dtype.h>
#include <spool/tensor/error.h>

#include <initializer_list>
#include <string>

namespace spool::detail {

/// Dispatch tests the types in this order, so the commonest come first.
template <class... T>
struct TypeSet {
  static constexpr bool contains(DType dtype) { return ((dtype == dtype_of<T>) || ...); }

  template <class... U>
  TypeSet<T..., U...> operator|(TypeSet<U...>) const;
};

template <class... Sets>
using UnionOf = decltype((Sets() | ...));

using FloatAndDouble = TypeSet<float, double>;
using HalfTypes = TypeSet<Float16, BFloat16>;
using FloatingTypes = UnionOf<FloatAndDouble, HalfTypes>;
using IntegerTypes = TypeSet<int64_t, int32_t, int16_t, int8_t, uint8_t>;
/// Those that C++ has operators for.
using ArithmeticTypes = UnionOf<FloatAndDouble, IntegerTypes, TypeSet<bool>>;
/// Those that have an order.
using RealTypes = UnionOf<ArithmeticTypes, HalfTypes>;
using ComplexTypes = TypeSet<Complex<float>, Complex<double>>;
using AllTypes = UnionOf<RealTypes, ComplexTypes>;
/// Those that LAPACK and the Fourier transforms compute in.
using BlasTypes = UnionOf<FloatAndDouble, ComplexTypes>;
/// The results of `compute_type` for real dtypes.
using ComputeTypes = TypeSet<float, double, int64_t, int32_t, bool>;
/// An unsigned integer of each size that a real dtype has.
using SizeTypes = TypeSet<uint32_t, uint64_t, uint16_t, uint8_t>;

/// The bits of a complex128.
struct Bits128 {
  uint64_t low;
  uint64_t high;
};

inline constexpr int64_t max_real_size = 8;

constexpr bool is_half(DType dtype) { return HalfTypes::contains(dtype); }

/// Also true of bool.
constexpr bool is_unsigned(DType dtype) {
  const NumberKind kind = dtype_traits(dtype).kind;
  return kind == NumberKind::unsigned_integer || kind == NumberKind::boolean;
}

/// The type that arithmetic on `dtype` is done in: narrow types widen to int32 or float32.
constexpr DType compute_type(DType dtype) { return dtype_traits(dtype).compute; }

/// float for a half, and otherwise T.
template <class T>
using Widened = std::conditional_t<is_half(dtype_of<T>), float, T>;

constexpr const char* dtype_name(DType dtype) {
  return static_cast<int>(dtype) < dtype_count ? dtype_traits(dtype).name : "an invalid DType";
}

/// Inline, since a GPU plugin links nothing of the library.
[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_dtype(
    const char* op, DType dtype, std::initializer_list<DType> supported) {
  std::string message = op;
  message.append(": ").append(dtype_name(dtype)).append(" is not supported; convert it to one of");
  for (const DType each : supported) message.append(" ").append(dtype_name(each)).append(",");
  throw Error(message.append(" with to()"));
}

template <class... T>
[[noreturn]] constexpr void refuse_dtype([[maybe_unused]] const char* op,
                                         [[maybe_unused]] DType dtype,
                                         TypeSet<T...> /*supported*/) {
#ifdef __CUDA_ARCH__
  __builtin_unreachable();  // a kernel dispatches only over RealTypes
#else
  refuse_dtype(op, dtype, {dtype_of<T>...});
#endif
}

/// Throws unless `dtype` is in the set.
template <class Set>
constexpr void require_dtype(const char* op, DType dtype) {
  if (!Set::contains(dtype)) refuse_dtype(op, dtype, Set());
}

template <class Set, class Visitor, class T, class... Rest>
[[gnu::always_inline]] constexpr decltype(auto) find_type(const char* op, DType dtype,
                                                          Visitor& visitor, TypeSet<T, Rest...>) {
  if constexpr (sizeof...(Rest) > 0) {
    if (dtype != dtype_of<T>) return find_type<Set>(op, dtype, visitor, TypeSet<Rest...>());
  } else {
    if (dtype != dtype_of<T>) refuse_dtype(op, dtype, Set());
  }
  return visitor.template operator()<T>();
}

/// Calls `visitor.template operator()<T>()` with the C++ type of `dtype`. If that is not in the
/// set, throws an Error that names `op`.
template <class Set, class Visitor>
constexpr decltype(auto) dispatch(const char* op, DType dtype, Visitor&& visitor) {
  return find_type<Set>(op, dtype, visitor, Set());
}

/// The same for code that takes every real dtype.
template <class Visitor>
constexpr decltype(auto) dispatch(DType dtype, Visitor&& visitor) {
  return find_type<RealTypes>("dispatch", dtype, visitor, RealTypes());
}

/// The same with float or double, for code that takes any floating dtype and widens halves.
template <class Visitor>
decltype(auto) dispatch_widened(const char* op, DType dtype, Visitor&& visitor) {
  return find_type<FloatingTypes>(op, is_half(dtype) ? float32 : dtype, visitor, FloatAndDouble());
}

template <class Visitor, class T, class... Rest>
[[gnu::always_inline]] constexpr decltype(auto) find_size(int64_t size, Visitor& visitor,
                                                          TypeSet<T, Rest...>) {
  if constexpr (sizeof...(Rest) > 0) {
    if (size != sizeof(T)) return find_size(size, visitor, TypeSet<Rest...>());
  }
  return visitor.template operator()<T>();
}

/// The same with the member of SizeTypes that is as large as an element. It refuses complex128.
template <class Visitor>
constexpr decltype(auto) dispatch_size(DType dtype, Visitor&& visitor) {
  if (element_size(dtype) > max_real_size) refuse_dtype("dispatch", dtype, RealTypes());
  return find_size(element_size(dtype), visitor, SizeTypes());
}

/// The same for code that only moves elements, and so takes Bits128 too.
template <class Visitor>
constexpr decltype(auto) dispatch_bits(DType dtype, Visitor&& visitor) {
  return find_size(element_size(dtype), visitor, UnionOf<SizeTypes, TypeSet<Bits128>>());
}

template <class... Sized>
constexpr bool covers_dtype_table(TypeSet<Sized...>) {
  int row = 0;
  for (const DTypeTraits& each : dtype_table) {
    const DTypeTraits& real = dtype_traits(each.real);
    if (static_cast<int>(each.dtype) != row++ || !AllTypes::contains(each.dtype) ||
        !ComputeTypes::contains(real.compute) || ((real.size != sizeof(Sized)) && ...) ||
        real.size > max_real_size) {
      return false;
    }
  }
  return true;
}
static_assert(covers_dtype_table(SizeTypes()),
              "dtype_table must follow the enumerators, with each dtype in AllTypes, and for its "
              "real part the compute type in ComputeTypes and the size in SizeTypes");

}  // namespace spool::detail
