#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/formulas.h>
#include <spool/runtime/nan_guard.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>
#include <spool/tensor/memory/pool.h>
#include <spool/tensor/real_view.h>

#include <cstring>

namespace spool::detail {
namespace {

/// Whether the formula `test` is true of any floating element, or of either part of a complex one.
bool any_element(int test, TensorList tensors) {
  constexpr const char* op = "DetectNan";
  const NanGuardPause pause;
  for (const Tensor& x : tensors) {
    if (x.defined() && x.is_complex() && any_element(test, {alias_as_real(x)})) return true;
    if (!x.defined() || !x.is_floating_point() || x.numel() == 0) continue;
    const Tensor flags = allocate(op, x.shape(), bool_, x.device());
    const Tensor on_host = allocate(op, x.shape(), bool_, Device::cpu());
    launch(op, kernel::Map{test, compute_type(x.dtype())}, {flags}, {x});
    launch_copy(op, on_host, flags);
    if (std::memchr(wait_for(on_host).data, 1, x.numel()) != nullptr) return true;
  }
  return false;
}

Tensor tensor_of(const Command::Argument& argument) {
  const View& view = argument.view;
  const int64_t offset = (view.data - argument.storage->data()) / element_size(view.dtype);
  return tensor_over(Ref<Storage>::share(argument.storage), {view.shape, view.strides, offset},
                     view.dtype, view.device);
}

}  // namespace

SPOOL_THREAD_LOCAL bool launches_refuse_nan = false;

NanCheck::NanCheck(const Command& command) : op_(command.op()) {
  if (!launches_refuse_nan || command.nan_source() == NanSource::copied) return;
  came_in_ = command.nan_source() == NanSource::constant;
  for (const Command::Argument& argument : command.arguments()) {
    if (!argument.has_elements()) continue;
    if (argument.is_output()) outputs_.push_back(tensor_of(argument));
    if (argument.is_read) came_in_ = came_in_ || contains_nan({tensor_of(argument)});
  }
  if (command.nan_source() == NanSource::requested && !came_in_) outputs_.clear();
}

void NanCheck::check_outputs() const {
  if (outputs_.empty() || !contains_nan(outputs_)) return;
  if (came_in_) refuse_nan_input(op_);
  fail("{}: made a NaN from values that held none, which DetectNan refuses; check its inputs", op_);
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
