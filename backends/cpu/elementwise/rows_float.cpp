// The row kernels of float32 and float64, for each instruction set.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/elementwise/rows_float.cpp"
#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/math/formulas.h>
#include <spool/tensor/dispatch.h>
// foreach_target.h goes first.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/elementwise/row_loop-inl.h>

namespace spool::detail::cpu::HWY_NAMESPACE {

const RowKernel* find_float_kernels(DType dtype) {
  return dispatch<FloatAndDouble>("elementwise op", dtype,
                                  []<class T>() { return kernels_for<T>(); });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(find_float_kernels);

const RowKernel* float_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_float_kernels)(dtype);
}

}  // namespace spool::detail::cpu
#endif
