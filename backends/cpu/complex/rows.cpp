// The loop around each complex formula, for each instruction set. It separates the parts as it
// loads them, so that a formula sees a vector of each.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/complex/rows.cpp"
#include <spool/backends/cpu/complex/rows.h>
#include <spool/backends/cpu/simd/target.h>
#include <spool/backends/math/complex_formulas.h>

#include <cstring>
#include <utility>

// foreach_target.h goes first.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if SPOOL_HAS_VECTORS
#include <spool/backends/cpu/elementwise/primitives-inl.h>
#endif

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

#if SPOOL_HAS_VECTORS
namespace vector_formula::on_complex {
#define SPOOL_COMPLEX_INLINE HWY_INLINE
#define SPOOL_COMPLEX_CALL HWY_NOINLINE
#include <spool/backends/math/complex_definitions.inc>
#undef SPOOL_COMPLEX_CALL
#undef SPOOL_COMPLEX_INLINE
}  // namespace vector_formula::on_complex
#endif

namespace {

#if SPOOL_HAS_VECTORS
namespace formulas = vector_formula::on_complex;
template <class T>
using Lanes = vector_formula::Vector<T>;

template <class T>
HWY_INLINE formulas::Pair<Lanes<T>> load_pairs(const T* from) {
  Vec<T> re;
  Vec<T> im;
  hn::LoadInterleaved2(Tag<T>(), from, re, im);
  return {vector_formula::from_highway(re), vector_formula::from_highway(im)};
}

template <class T>
HWY_INLINE void store_pairs(formulas::Pair<Lanes<T>> z, T* to) {
  using vector_formula::to_highway;
  hn::StoreInterleaved2(to_highway(z.re), to_highway(z.im), Tag<T>(), to);
}
#else
namespace formulas = formula::on_complex;
template <class T>
using Lanes = T;

template <class T>
HWY_INLINE formulas::Pair<T> load_pairs(const T* from) {
  return {from[0], from[1]};
}

template <class T>
HWY_INLINE void store_pairs(formulas::Pair<T> z, T* to) {
  to[0] = z.re;
  to[1] = z.im;
}
#endif

template <class T>
HWY_INLINE formulas::Pair<Lanes<T>> load(ComplexRowInput input, int64_t i) {
  const auto* from = reinterpret_cast<const T*>(input.data);
  if (!input.is_real) return load_pairs(from + 2 * i);
  Lanes<T> re;
  std::memcpy(&re, from + i, sizeof re);
  return {re, Lanes<T>{}};
}

template <class F, class T, size_t... K>
void run_row(std::byte* out, const ComplexRowInput* in, int64_t count) {
  constexpr int64_t lanes = sizeof(Lanes<T>) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)
  static_assert(complex_row_unit % lanes == 0);
  const ComplexRowInput inputs[] = {in[K]...};
  auto* to = reinterpret_cast<T*>(out);
  for (int64_t i = 0; i < count; i += lanes) {
    const auto z = F::template apply<Lanes<T>>(load<T>(inputs[K], i)...);
    if constexpr (F::result == formula::ComplexResult::complex) {
      store_pairs(z, to + 2 * i);
    } else {
      std::memcpy(to + i, &z.re, sizeof z.re);
    }
  }
}

template <class F, class T, size_t... K>
constexpr ComplexRow row_of(std::index_sequence<K...> /*inputs*/) {
  return run_row<F, T, K...>;
}

template <class T, class... F>
constexpr auto rows_by_id(formula::List<F...> /*all*/) {
  std::array<ComplexRow, formula::complex_id_count> rows = {};
  ((rows[F::id] = row_of<F, T>(std::make_index_sequence<F::arity>())), ...);
  return rows;
}

ComplexRow find_complex_row(int formula, DType compute) {
  static constexpr auto narrow = rows_by_id<float>(formulas::All());
  static constexpr auto wide = rows_by_id<double>(formulas::All());
  return (compute == complex64 ? narrow : wide)[formula];
}

}  // namespace
}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(find_complex_row);

ComplexRow complex_row(int formula, DType compute) {
  return HWY_DYNAMIC_DISPATCH(find_complex_row)(formula, compute);
}

}  // namespace spool::detail::cpu
#endif
