// The row kernels of float16 and bfloat16, for each instruction set.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/elementwise/rows_half.cpp"
#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/math/formulas.h>
#include <spool/tensor/dispatch.h>
// foreach_target.h goes first.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/elementwise/row_loop-inl.h>

namespace spool::detail::cpu::HWY_NAMESPACE {

const RowKernel* find_half_kernels(DType dtype) {
  return dispatch<HalfTypes>("elementwise op", dtype, []<class T>() { return kernels_for<T>(); });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(find_half_kernels);

const RowKernel* half_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_half_kernels)(dtype);
}

}  // namespace spool::detail::cpu
#endif
