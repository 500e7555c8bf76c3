#pragma once

#include <spool/tensor/complex.h>
#include <spool/tensor/half.h>

#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

namespace spool {

/// The type of a tensor's elements.
enum class DType : uint8_t {
  bool_,
  uint8,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128
};

inline constexpr DType bool_ = DType::bool_;
inline constexpr DType uint8 = DType::uint8;
inline constexpr DType int8 = DType::int8;
inline constexpr DType int16 = DType::int16;
inline constexpr DType int32 = DType::int32;
inline constexpr DType int64 = DType::int64;
inline constexpr DType float16 = DType::float16;
inline constexpr DType bfloat16 = DType::bfloat16;
inline constexpr DType float32 = DType::float32;
inline constexpr DType float64 = DType::float64;
inline constexpr DType complex64 = DType::complex64;
inline constexpr DType complex128 = DType::complex128;

namespace detail {

enum class NumberKind : uint8_t { boolean, unsigned_integer, signed_integer, floating, complex };

struct DTypeTraits {
  DType dtype;
  const char* name;
  NumberKind kind;
  /// In bytes.
  uint8_t size;
  /// Binary digits of precision, as in std::numeric_limits.
  uint8_t digits;
  /// The dtype of the real part.
  DType real;
  /// What elementwise arithmetic is done in.
  DType compute;
  /// The narrowest dtype that sums and matrix products are accumulated in.
  DType accumulation;
};

/// One row for each enumerator, in their order. Hidden, so that a lookup is a single load.
// clang-format off
[[gnu::visibility("hidden")]] inline constexpr DTypeTraits dtype_table[] = {
  // dtype     name          kind                       size digits real    compute     accumulation
  {bool_,      "bool",       NumberKind::boolean,           1,  1, bool_,    bool_,      int64},
  {uint8,      "uint8",      NumberKind::unsigned_integer,  1,  8, uint8,    int32,      int64},
  {int8,       "int8",       NumberKind::signed_integer,    1,  7, int8,     int32,      int64},
  {int16,      "int16",      NumberKind::signed_integer,    2, 15, int16,    int32,      int64},
  {int32,      "int32",      NumberKind::signed_integer,    4, 31, int32,    int32,      int64},
  {int64,      "int64",      NumberKind::signed_integer,    8, 63, int64,    int64,      int64},
  {float16,    "float16",    NumberKind::floating,          2, 11, float16,  float32,    float32},
  {bfloat16,   "bfloat16",   NumberKind::floating,          2,  8, bfloat16, float32,    float32},
  {float32,    "float32",    NumberKind::floating,          4, 24, float32,  float32,    float32},
  {float64,    "float64",    NumberKind::floating,          8, 53, float64,  float64,    float64},
  {complex64,  "complex64",  NumberKind::complex,           8, 24, float32,  complex64,  complex64},
  {complex128, "complex128", NumberKind::complex,          16, 53, float64,  complex128, complex128},
};
// clang-format on

inline constexpr int dtype_count = std::extent_v<decltype(dtype_table)>;

constexpr const DTypeTraits& dtype_traits(DType dtype) {
#ifdef __CUDA_ARCH__
  // A kernel cannot read the table, and nvcc would silently emit a trap. This stops the build.
  if (!std::is_constant_evaluated()) asm("pass_dtype_traits_to_the_kernel_as_arguments;");
#endif
  return dtype_table[static_cast<int>(dtype)];
}

/// Whether an op on the two dtypes may give `to`. As in PyTorch, any floating dtype absorbs any
/// integer; otherwise `to` must hold every value of `from`.
constexpr bool promotes_to(const DTypeTraits& from, const DTypeTraits& to) {
  if (to.kind == NumberKind::complex) {
    return promotes_to(dtype_traits(from.real), dtype_traits(to.real));
  }
  if (from.kind == NumberKind::complex) return false;
  if (from.kind == NumberKind::floating) {
    const int exponent_bits = 8 * from.size - from.digits;
    return to.kind == from.kind && to.digits >= from.digits &&
           8 * to.size - to.digits >= exponent_bits;
  }
  if (to.kind == NumberKind::floating) return true;
  return to.digits >= from.digits &&
         (to.kind == from.kind || from.kind != NumberKind::signed_integer);
}

/// The narrowest dtype of either's kind that both promote to, or the widest if there is none.
constexpr DType find_promotion(const DTypeTraits& a, const DTypeTraits& b) {
  if (promotes_to(b, a)) return a.dtype;
  if (promotes_to(a, b)) return b.dtype;
  const bool has_complex = a.kind == NumberKind::complex || b.kind == NumberKind::complex;
  const DTypeTraits* best = &dtype_traits(has_complex ? complex128 : float64);
  for (const DTypeTraits& each : dtype_table) {
    const bool is_candidate = (each.kind == a.kind || each.kind == b.kind) &&
                              promotes_to(a, each) && promotes_to(b, each);
    if (is_candidate && each.size <= best->size) best = &each;
  }
  return best->dtype;
}

struct PromotionTable {
  DType results[dtype_count][dtype_count] = {};

  constexpr PromotionTable() {
    for (int a = 0; a < dtype_count; ++a) {
      for (int b = 0; b <= a; ++b) {
        results[a][b] = results[b][a] = find_promotion(dtype_table[a], dtype_table[b]);
      }
    }
  }
};
[[gnu::visibility("hidden")]] inline constexpr PromotionTable promotion_table;

/// The row for the C++ type T, or `dtype_count` if there is none.
template <class T>
constexpr int find_row() {
  if (std::is_same_v<T, Float16>) return static_cast<int>(float16);
  if (std::is_same_v<T, BFloat16>) return static_cast<int>(bfloat16);
  const NumberKind kind = std::is_same_v<T, bool>       ? NumberKind::boolean
                          : ComplexNumber<T>            ? NumberKind::complex
                          : std::is_floating_point_v<T> ? NumberKind::floating
                          : std::is_signed_v<T>         ? NumberKind::signed_integer
                                                        : NumberKind::unsigned_integer;
  for (int row = 0; std::is_arithmetic_v<RealOf<T>> && row < dtype_count; ++row) {
    if (dtype_table[row].kind == kind && dtype_table[row].size == sizeof(T)) return row;
  }
  return dtype_count;
}

template <class T>
constexpr DType find_dtype() {
  static_assert(find_row<T>() < dtype_count,
                "spool has no dtype for this type: use bool, uint8_t, a signed integer, float, "
                "double or std::complex of those two");
  return static_cast<DType>(find_row<T>());
}

}  // namespace detail

constexpr bool is_floating_point(DType dtype) {
  return detail::dtype_traits(dtype).kind == detail::NumberKind::floating;
}

constexpr bool is_complex(DType dtype) {
  return detail::dtype_traits(dtype).kind == detail::NumberKind::complex;
}

namespace detail {

/// Whether a tensor of this dtype can have a gradient.
constexpr bool is_differentiable(DType dtype) {
  return is_floating_point(dtype) || is_complex(dtype);
}

/// The dtype of a complex number's parts, and otherwise `dtype`.
constexpr DType real_dtype(DType dtype) { return dtype_traits(dtype).real; }

}  // namespace detail

/// Bytes in one element.
constexpr int64_t element_size(DType dtype) { return detail::dtype_traits(dtype).size; }

/// The dtype of an op on tensors of these two dtypes, by PyTorch's rules.
constexpr DType promote_types(DType a, DType b) {
  return detail::promotion_table.results[static_cast<int>(a)][static_cast<int>(b)];
}

/// The name, such as "float32".
std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// The dtype that holds the C++ type T.
template <class T>
inline constexpr DType dtype_of = detail::find_dtype<std::remove_cv_t<T>>();

}  // namespace spool
