// exp, log, tanh and the like on Highway vectors of float or double: within 4 ULP, and exact on
// NaN, the infinities and signed zeros. Include it after <hwy/highway.h>, once for each target.
//
// Highway's own functions give plausible wrong numbers outside a stated range, and SLEEF's tanh is
// 3.5 times slower than glibc's, so most of these call glibc's libmvec. Where that is missing, and
// on Arm, they run the scalar function on each lane.

#if defined(SPOOL_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SIMD_MATH_INL_H
#undef SPOOL_SIMD_MATH_INL_H
#else
#define SPOOL_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// A whole vector of T: the only width that the functions here take.
template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;

template <class T, class Function>
HWY_INLINE Vec<T> on_each_lane(Function function, Vec<T> x, Vec<T> y) {
  const Tag<T> d;
  HWY_ALIGN T xs[hn::MaxLanes(d)];
  HWY_ALIGN T ys[hn::MaxLanes(d)];
  hn::Store(x, d, xs);
  hn::Store(y, d, ys);
  for (size_t i = 0; i < hn::Lanes(d); ++i) xs[i] = function(xs[i], ys[i]);
  return hn::Load(d, xs);
}

// The names are those of the x86-64 vector function ABI.
#undef SPOOL_VECTOR_NAME
#if defined(SPOOL_HAS_LIBMVEC) && HWY_TARGET == HWY_AVX3
#define SPOOL_VECTOR_NAME(T, rest) SPOOL_VECTOR_NAME_##T(_ZGVeN16, _ZGVeN8, rest)
#elif defined(SPOOL_HAS_LIBMVEC) && HWY_TARGET == HWY_AVX2
#define SPOOL_VECTOR_NAME(T, rest) SPOOL_VECTOR_NAME_##T(_ZGVdN8, _ZGVdN4, rest)
#elif defined(SPOOL_HAS_LIBMVEC) && HWY_TARGET == HWY_SSE4
#define SPOOL_VECTOR_NAME(T, rest) SPOOL_VECTOR_NAME_##T(_ZGVbN4, _ZGVbN2, rest)
#endif
#define SPOOL_VECTOR_NAME_float(narrow, wide, rest) narrow##rest##f
#define SPOOL_VECTOR_NAME_double(narrow, wide, rest) wide##rest

#ifdef SPOOL_VECTOR_NAME
template <class T>
using Raw = decltype(Vec<T>::raw);

#if HWY_COMPILER_CLANG && HWY_TARGET != HWY_SSE4
/// libmvec takes its arguments in registers. clang passes a wide vector on the stack, unless the
/// whole file is compiled for its instruction set.
template <class T>
[[gnu::naked]] Raw<T> load_and_jump(const Vec<T>* /*rdi*/, void* /*rsi*/) {
#if HWY_TARGET == HWY_AVX3
  asm("vmovups (%rdi), %zmm0; vmovups 64(%rdi), %zmm1; jmp *%rsi");
#else
  asm("vmovups (%rdi), %ymm0; vmovups 32(%rdi), %ymm1; jmp *%rsi");
#endif
}

template <class T, class Function, class... Vectors>
HWY_INLINE Vec<T> call_libmvec(Function* function, Vectors... vectors) {
  const Vec<T> arguments[2] = {vectors...};
  return Vec<T>{load_and_jump<T>(arguments, reinterpret_cast<void*>(function))};
}
#else
template <class T, class Function, class... Vectors>
HWY_INLINE Vec<T> call_libmvec(Function* function, Vectors... vectors) {
  return Vec<T>{function(vectors.raw...)};
}
#endif

// Most came with glibc 2.35. They are weak so that a build against an older one, such as conda's,
// finds them in the system on which it runs.
#define SPOOL_UNARY_FOR(T, name)                                                    \
  extern "C" [[gnu::weak]] Raw<T> SPOOL_VECTOR_NAME(T, v_##name)(Raw<T>);           \
  HWY_INLINE Vec<T> vector_##name(Vec<T> x) {                                       \
    const auto vector_form = &SPOOL_VECTOR_NAME(T, v_##name);                       \
    if (HWY_LIKELY(vector_form != nullptr)) return call_libmvec<T>(vector_form, x); \
    return on_each_lane<T>([](T a, T) { return std::name(a); }, x, x);              \
  }
#define SPOOL_BINARY_FOR(T, name)                                                      \
  extern "C" [[gnu::weak]] Raw<T> SPOOL_VECTOR_NAME(T, vv_##name)(Raw<T>, Raw<T>);     \
  HWY_INLINE Vec<T> vector_##name(Vec<T> x, Vec<T> y) {                                \
    const auto vector_form = &SPOOL_VECTOR_NAME(T, vv_##name);                         \
    if (HWY_LIKELY(vector_form != nullptr)) return call_libmvec<T>(vector_form, x, y); \
    return on_each_lane<T>([](T a, T b) { return std::name(a, b); }, x, y);            \
  }
#else
#define SPOOL_UNARY_FOR(T, name)                                       \
  HWY_INLINE Vec<T> vector_##name(Vec<T> x) {                          \
    return on_each_lane<T>([](T a, T) { return std::name(a); }, x, x); \
  }
#define SPOOL_BINARY_FOR(T, name)                                           \
  HWY_INLINE Vec<T> vector_##name(Vec<T> x, Vec<T> y) {                     \
    return on_each_lane<T>([](T a, T b) { return std::name(a, b); }, x, y); \
  }
#endif

// Defines vector_log(x), vector_pow(x, y) and so on.
// clang-format off
#define SPOOL_UNARY(name) SPOOL_UNARY_FOR(float, name) SPOOL_UNARY_FOR(double, name)
#define SPOOL_BINARY(name) SPOOL_BINARY_FOR(float, name) SPOOL_BINARY_FOR(double, name)
SPOOL_UNARY_FOR(double, exp) SPOOL_UNARY_FOR(double, tanh)
SPOOL_UNARY(expm1) SPOOL_UNARY(log) SPOOL_UNARY(log1p) SPOOL_UNARY(log2) SPOOL_UNARY(log10)
SPOOL_UNARY(sin) SPOOL_UNARY(cos) SPOOL_UNARY(tan)
SPOOL_UNARY(asin) SPOOL_UNARY(acos) SPOOL_UNARY(atan)
SPOOL_UNARY(sinh) SPOOL_UNARY(cosh)
SPOOL_UNARY(asinh) SPOOL_UNARY(acosh) SPOOL_UNARY(atanh) SPOOL_UNARY(erf)
SPOOL_BINARY(pow) SPOOL_BINARY(atan2) SPOOL_BINARY(hypot)
#undef SPOOL_UNARY
#undef SPOOL_BINARY
#undef SPOOL_UNARY_FOR
#undef SPOOL_BINARY_FOR
static_assert(true, "a statement, after which clang-format finds its place again");
// clang-format on

/// The polynomial with these coefficients, the highest first.
template <size_t Count>
HWY_INLINE Vec<float> polynomial(Vec<float> x, const float (&coefficients)[Count]) {
  auto sum = hn::Set(Tag<float>(), coefficients[0]);
#pragma GCC unroll 16
  for (size_t i = 1; i < Count; ++i)
    sum = hn::MulAdd(sum, x, hn::Set(Tag<float>(), coefficients[i]));
  return sum;
}

/// Adding this to a small number rounds it, and leaves in the low bits the integer plus twice the
/// bias of an exponent.
inline constexpr float rounder = 0x1.8p23F + 2 * 127;

/// x / ln(2), rounded to an integer n, plus `rounder`.
HWY_INLINE Vec<float> doublings_in(Vec<float> x) {
  return hn::MulAdd(x, hn::Set(Tag<float>(), 1.44269504089F), hn::Set(Tag<float>(), rounder));
}

/// x - n ln(2), which is at most ln(2) / 2 either way.
HWY_INLINE Vec<float> less_doublings(Vec<float> x, Vec<float> n) {
  const Tag<float> d;
  return hn::NegMulAdd(n, hn::Set(d, 0x1.7f7d1cp-20F),
                       hn::NegMulAdd(n, hn::Set(d, 0x1.62e4p-1F), x));
}

/// (exp(r) - 1 - r) / r^2 for such a remainder.
HWY_INLINE Vec<float> exp_curvature(Vec<float> r) {
  return polynomial(r, {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F});
}

/// Written out, because it inlines into softmax, and because libmvec drops to scalar code for the
/// very negative values that masked attention is full of.
HWY_INLINE Vec<float> vector_exp(Vec<float> x) {
  const Tag<float> d;
  const Tag<int32_t> di;
  // Lanes that underflow are computed from 0, since making a subnormal costs a microcode assist.
  const auto underflows = hn::Lt(x, hn::Set(d, -104.0F));
  const auto limit = hn::Set(d, 89.0F);
  const auto held = hn::IfThenZeroElse(underflows, hn::IfThenElse(hn::Gt(x, limit), limit, x));

  const auto shifter = hn::Set(d, rounder);
  const auto shifted = doublings_in(held);
  const auto n = hn::Sub(shifted, shifter);
  const auto r = less_doublings(held, n);
  const auto one = hn::Set(d, 1.0F);
  const auto series = hn::MulAdd(hn::MulAdd(exp_curvature(r), r, one), r, one);

#if HWY_TARGET == HWY_AVX3
  static_cast<void>(di);
  const auto all = static_cast<__mmask16>(0xFFFF);
  return hn::IfThenZeroElse(underflows, Vec<float>{_mm512_maskz_scalef_ps(all, series.raw, n.raw)});
#else
  // 2^n in two factors, since n runs past a float's exponents at both ends.
  const auto exponents = hn::BitCast(di, shifted);
  const auto half = hn::ShiftRight<1>(exponents);
  const auto first = hn::BitCast(d, hn::ShiftLeft<23>(half));
  const auto second = hn::BitCast(d, hn::ShiftLeft<23>(hn::Sub(exponents, half)));
  return hn::IfThenZeroElse(underflows, hn::Mul(hn::Mul(series, first), second));
#endif
}

/// e / (e + 2), with e = exp(2|x|) - 1.
HWY_INLINE Vec<float> vector_tanh(Vec<float> x) {
  const Tag<float> d;
  const Tag<int32_t> di;
  // From 10 on the answer is 1.
  const auto limit = hn::Set(d, 10.0F);
  const auto held = hn::IfThenElse(hn::Gt(hn::Abs(x), limit), limit, hn::Abs(x));
  const auto twice = hn::Add(held, held);
  const auto shifted = doublings_in(twice);
  const auto r = less_doublings(twice, hn::Sub(shifted, hn::Set(d, rounder)));
  const auto one = hn::Set(d, 1.0F);
  const auto power =
      hn::BitCast(d, hn::Sub(hn::ShiftLeft<23>(hn::BitCast(di, shifted)), hn::BitCast(di, one)));
  const auto e =
      hn::MulAdd(hn::MulAdd(hn::Mul(exp_curvature(r), r), r, r), power, hn::Sub(power, one));
  return hn::CopySign(hn::Div(e, hn::Add(e, hn::Set(d, 2.0F))), x);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
