#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/formulas.h>
#include <spool/runtime/async/engine.h>
#include <spool/runtime/nan_guard.h>
#include <spool/runtime/watched_launch.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/memory/pool.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace spool::detail {
namespace {

/// Whether the formula `test` is true of any floating element.
bool any_element(int test, TensorList tensors) {
  constexpr const char* op = "DetectNan";
  const NanGuardPause pause;
  for (const Tensor& x : tensors) {
    if (!x.defined() || !x.is_floating_point() || x.numel() == 0) continue;
    const Tensor flags = allocate(op, x.shape(), bool_, x.device());
    const Tensor on_host = allocate(op, x.shape(), bool_, Device::cpu());
    launch(op, kernel::Map{test, compute_type(x.dtype())}, {flags}, {x});
    launch_copy(op, on_host, flags);
    if (std::memchr(wait_for(on_host).data, 1, x.numel()) != nullptr) return true;
  }
  return false;
}

bool has_nan_constant(const kernel::Map& map) {
  return std::any_of(std::begin(map.constants), std::end(map.constants),
                     [](const Scalar& number) { return std::isnan(number.to<double>()); });
}

}  // namespace

SPOOL_THREAD_LOCAL bool launches_refuse_nan = false;

void start_guarded(KernelStarter start, Backend& backend, const void* kernel,
                   const Operands& operands, TensorList outputs, TensorList inputs) {
  if (start == start_kernel<kernel::Copy>) return start_watched(start, backend, kernel, operands);

  const Launch launch = inspect(start, backend, kernel, operands);
  bool came_in = contains_nan(inputs);
  for (size_t i = launch.first_updated_output; i < outputs.size(); ++i) {
    came_in = came_in || contains_nan({outputs[i]});
  }
  engine::issue(launch);
  if (!contains_nan(outputs)) return;

  if (start == start_kernel<kernel::Map> && !came_in) {
    const auto& map = *static_cast<const kernel::Map*>(kernel);
    came_in = has_nan_constant(map);
    // As in masked_fill(x, mask, NAN), which marks values as missing.
    if (came_in && map.formula == formula::id<formula::Where>) return;
  }
  if (came_in) refuse_nan_input(operands.op);
  fail("{}: made a NaN from values that held none, which DetectNan refuses; check its inputs",
       operands.op);
}

void refuse_nan_input(const char* op) {
  fail(
      "{}: its input holds a NaN, which DetectNan refuses; find where that tensor came from, or "
      "replace the NaN first, as with nan_to_num",
      op);
}

bool contains_nan(TensorList tensors) { return any_element(formula::id<formula::IsNan>, tensors); }

bool contains_infinity(TensorList tensors) {
  return any_element(formula::id<formula::IsInf>, tensors);
}

}  // namespace spool::detail
