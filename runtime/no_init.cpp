#include <spool/runtime/no_init.h>
#include <spool/runtime/unset.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

namespace spool::detail {

SPOOL_THREAD_LOCAL bool skips_init = false;

Tensor leave_unset(Tensor x) {
  mark_unset(
      x, format_message("a tensor of shape {} was made under NoInit, and nothing has loaded "
                        "it; call load_state_dict first, or make it outside that scope. A table "
                        "that is filled in parts must start from zeros, and not from empty",
                        x.shape()));
  return x;
}

bool skip_init(const Tensor& x) {
  if (!skips_init) return false;
  if (spans_storage(x)) leave_unset(x);
  return is_unset(x);
}

bool skip_init(const Tensor& out, TensorList inputs) {
  for (const Tensor& input : inputs) {
    if (!input.defined() || !is_unset(input)) continue;
    leave_unset(out);
    return true;
  }
  return !spans_storage(out) && is_unset(out);
}

bool spans_storage(const Tensor& x) {
  const TensorImpl& impl = impl_of(x);
  return impl.numel * x.element_size() == impl.storage->size() && is_dense(impl);
}

}  // namespace spool::detail
