#include <spool/autograd/complex_views.h>
#include <spool/autograd/history.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/real_view.h>

namespace spool::detail {
namespace {

Tensor as_view_of(const char* op, Tensor view, const Tensor& source,
                  Tensor (*inverse)(const Tensor&)) {
  link_view(view, source);
  if (is_tracked(source)) {
    auto rule = [inverse](Step& step) { step.add_grad(0, inverse(step.take_grad())); };
    append_entry(op, {view}, {source}, {}, RuleRef(rule));
  }
  return view;
}

}  // namespace

Tensor as_real(const Tensor& x) {
  return x.is_complex() ? as_view_of("view_as_real", alias_as_real(x), x, as_complex) : x;
}

Tensor as_complex(const Tensor& pairs) {
  constexpr const char* op = "view_as_complex";
  if (has_complex_layout(pairs)) return as_view_of(op, alias_as_complex(pairs), pairs, as_real);
  return as_complex(allocate(op, pairs.shape(), pairs.dtype(), pairs.device()).copy_(pairs));
}

}  // namespace spool::detail
