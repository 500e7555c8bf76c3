// ReLU for the epilogue of a product. Include it after <hwy/highway.h>, once for each target.

#if defined(SPOOL_GEMM_RECTIFY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_GEMM_RECTIFY_INL_H
#undef SPOOL_GEMM_RECTIFY_INL_H
#else
#define SPOOL_GEMM_RECTIFY_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Like the op, and unlike `Max`, it keeps a NaN and -0 on every processor.
template <class V>
HWY_INLINE V rectified(V x) {
  return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(hn::DFromV<V>())), x);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
