#include <spool/ops/no_init.h>
#include <spool/ops/support.h>
#include <spool/runtime/unset.h>

namespace spool::detail {

SPOOL_THREAD_LOCAL bool skips_init = false;

Tensor leave_unset(Tensor x) {
  mark_unset(x, format_message("a tensor of shape {} was made under NoInit, and nothing has loaded "
                               "it; call load_state_dict first, or make it outside that scope",
                               shape_of(x)));
  return x;
}

bool skip_init(const Tensor& x) {
  if (!skips_init) return false;
  if (spans_storage(x)) leave_unset(x);
  return is_unset(x);
}

bool spans_storage(const Tensor& x) {
  const TensorImpl& impl = impl_of(x);
  return impl.numel * x.element_size() == impl.storage->size() && is_dense(impl);
}

}  // namespace spool::detail
