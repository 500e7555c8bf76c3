// The ops of tests/fixtures/groups/complex.py.

#include <numeric>

#include "tests/ops/pytorch/replay.h"

using namespace spool;
using namespace spool::test;

namespace {

Dims axes_or_all(const Arguments& a, size_t i) {
  if (!a[i].is_none()) return a[i].shape();
  Dims all = a[0].tensor.shape();
  std::iota(all.begin(), all.end(), 0);
  return all;
}

#define OF_ONE(name) CALL(name, X)
#define OF_TWO(name) CALL(name, O(0), O(1))
#define OF_TENSORS(name) CALL(name, X, T(1))
#define ALONG(name) CALL(name, X, I(1))
#define OVER(name) CALL(name, X, axes_or_all(a, 1), B(2))
#define SPREAD(name) CALL(name, X, axes_or_all(a, 1), {a[2].optional_real().value_or(1), B(3)})

// clang-format off
constexpr Replay replays[] = {
  OF_ONE(abs) OF_ONE(neg) OF_ONE(square) OF_ONE(sqrt) OF_ONE(rsqrt) OF_ONE(reciprocal)
  OF_ONE(exp) OF_ONE(expm1) OF_ONE(log) OF_ONE(log1p) OF_ONE(log2) OF_ONE(log10) OF_ONE(sigmoid)
  OF_ONE(sin) OF_ONE(cos) OF_ONE(tan) OF_ONE(asin) OF_ONE(acos) OF_ONE(atan)
  OF_ONE(sinh) OF_ONE(cosh) OF_ONE(tanh) OF_ONE(asinh) OF_ONE(acosh) OF_ONE(atanh)
  OF_ONE(isnan) OF_ONE(isinf) OF_ONE(isfinite) OF_ONE(logical_not) OF_ONE(nonzero) OF_ONE(trace)
  OF_ONE(real) OF_ONE(imag) OF_ONE(conj) OF_ONE(angle) OF_ONE(sgn) OF_ONE(view_as_real) OF_ONE(mH)
  OF_TWO(add) OF_TWO(sub) OF_TWO(mul) OF_TWO(div) OF_TWO(pow) OF_TWO(eq) OF_TWO(ne)
  OF_TWO(logical_and) OF_TWO(logical_or) OF_TWO(logical_xor)
  OF_TENSORS(complex) OF_TENSORS(polar) OF_TENSORS(masked_select)
  OF_TENSORS(matmul) OF_TENSORS(dot) OF_TENSORS(vdot) OF_TENSORS(mv) OF_TENSORS(outer)
  ALONG(cumsum) ALONG(cumprod) ALONG(tril)
  OVER(sum) OVER(mean) OVER(prod) OVER(all) OVER(any) OVER(count_nonzero)
  OVER(logsumexp) SPREAD(var) SPREAD(std)
  CALL(norm, X, R(1), axes_or_all(a, 2), B(3)) CALL(diff, X, I(1), I(2))
  CALL(nan_to_num, X, {R(1), a[2].optional_real(), a[3].optional_real()})
  CALL(lerp, X, O(1), O(2)) CALL(isclose, O(0), O(1), {R(2), R(3), B(4)})
  CALL(where, T(1), O(0), O(2)) CALL(masked_fill, X, T(1), O(2))
  CALL(cat, a[0].tensors(), I(1)) CALL(flip, X, S(1))
  CALL(index_put_, X.clone(), a[1].indices(), O(2), B(3))
  CALL(index_select, X, I(1), T(2)) CALL(index_add, X, I(1), T(2), T(3)) CALL(gather, X, I(1), T(2))
  CALL(scatter, X, I(1), T(2), O(3)) CALL(scatter_add, X, I(1), T(2), T(3))
  CALL(linear, X, T(1), T(2)) CALL(addmm, X, T(1), T(2), a[3].number, a[4].number)
  CALL(einsum, a[1].word, a[0].tensors())
};
// clang-format on

}  // namespace

TEST_CASE("complex tensors give PyTorch's answers") { check_fixtures("complex", replays); }
