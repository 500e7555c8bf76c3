#include <spool/ops/autocast.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/copy.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/ops/weight_cache.h>

#include <algorithm>
#include <span>
#include <string_view>

namespace spool {
namespace detail {
namespace {

// The table: see Note [Autocast].
// clang-format off
/// Their operands are converted to the scope's dtype.
constexpr std::string_view narrow_ops[] = {
    "linear", "matmul", "mm", "bmm", "mv", "addmm", "einsum", "tensordot",
    "scaled_dot_product_attention", "conv1d", "conv2d", "conv3d",
    "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "RNN", "GRU", "LSTM"};
/// Their halves are converted to float32.
constexpr std::string_view wide_ops[] = {
    "cross_entropy", "nll_loss", "mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div", "ctc_loss",
    "log_softmax", "cdist", "affine_grid",
    "solve", "solve_triangular", "cholesky_solve", "lu_factor", "lu_solve", "inv", "cholesky",
    "det", "slogdet", "qr", "svd", "svdvals", "eigh", "eigvalsh", "eig", "eigvals", "pinv",
    "matrix_rank", "lstsq", "matrix_power", "matrix_exp", "cond", "cov", "corrcoef"};
/// Their operands are converted to the dtype that they promote to.
constexpr std::string_view promoting_ops[] = {"dot", "scatter", "scatter_add", "index_add", "index_copy"};
/// They give float32 for float16, whose range ends at 65,504.
constexpr std::string_view growing_ops[] = {
    "sum", "nansum", "prod", "cumsum", "cumprod", "var", "norm", "vector_norm", "matrix_norm",
    "exp", "expm1", "sinh", "cosh", "pow", "square", "reciprocal"};
// clang-format on

bool is_among(std::span<const std::string_view> ops, std::string_view op) {
  return std::ranges::find(ops, op) != ops.end();
}

bool is_eligible(const Tensor& x) {
  return x.defined() && (x.dtype() == float32 || is_half(x.dtype()));
}

constexpr std::string_view narrow_form = "autocast";

/// A smaller tensor is converted about as soon as its copy is found.
constexpr int64_t fewest_kept_elements = 1 << 10;

/// The values of `x` as `dtype`, with no history. All the uses of `x` in a scope share them while
/// it is unchanged, so the tape holds one copy, and an expanded `x` is converted only once.
Tensor narrow_values(const Tensor& x, DType dtype) {
  Window distinct = {x.shape(), x.strides()};
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (distinct.strides[axis] == 0) distinct.shape[axis] = 1;
  }
  const Tensor source = alias(x, distinct);
  const auto convert = [&] { return to(source, dtype); };
  const WeightForm form = {.name = narrow_form,
                           .options = {static_cast<int64_t>(dtype)},
                           .bytes = source.numel() * element_size(dtype),
                           .limit = INT64_MAX,
                           .is_temporary = true};
  const Tensor kept = cached_form(source, form, convert);
  return detach(expand(kept.defined() ? kept : convert(), x.shape()));
}

}  // namespace

bool widens_float16(const char* op) { return op != nullptr && is_among(growing_ops, op); }

std::optional<DType> autocast_target(const char* op, TensorList operands) {
  if (!narrow_dtype) return {};
  if (is_among(narrow_ops, op)) return narrow_dtype;
  if (is_among(wide_ops, op)) return float32;
  if (!is_among(promoting_ops, op)) {
    fail("{}: the op has no row in the table in ops/autocast.cpp; add one", op);
  }
  std::optional<DType> common;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor& x = operands[i];
    if (is_eligible(x)) common = promote_types(common.value_or(x.dtype()), x.dtype());
  }
  return common;
}

Tensor autocast_operand(const Tensor& x, std::optional<DType> target) {
  if (!target || !is_eligible(x) || x.dtype() == *target) return x;
  if (*target == float32 || x.numel() < fewest_kept_elements) return to(x, *target);
  // Each use has its own entry, so the gradients of several are summed in the dtype of x.
  return record("to", narrow_values(x, *target), {x}, saved(), [](Tensor grad) { return grad; });
}

}  // namespace detail

Autocast::Autocast(std::optional<DType> dtype, bool enabled) : previous_(detail::narrow_dtype) {
  if (!enabled) dtype.reset();
  if (dtype && *dtype != bfloat16 && *dtype != float16) {
    detail::fail("Autocast: the dtype is {}; give bfloat16 or float16, or std::nullopt for none",
                 *dtype);
  }
  detail::narrow_dtype = dtype;
}

Autocast::~Autocast() {
  if (detail::narrow_dtype && !previous_) detail::forget_forms(detail::narrow_form);
  detail::narrow_dtype = previous_;
}

std::optional<DType> autocast_dtype() { return detail::narrow_dtype; }

}  // namespace spool
