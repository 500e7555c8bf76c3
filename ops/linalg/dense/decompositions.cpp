// QR, singular values and eigenvalues. The ops that give only some of the results find them all if
// they are recorded, since the gradient needs them.

#include <spool/ops/autocast_hook.h>
#include <spool/ops/linalg/dense/decomposition_rules.h>
#include <spool/ops/linalg/dense/support.h>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

int64_t shorter_side(const Tensor& A) { return std::min(A.size(-2), A.size(-1)); }

void decompose(const char* op, Routine routine, const RoutineOutputs& outputs, const Tensor& A) {
  check_status(op, launch_routine(op, {routine}, outputs, A));
}

/// Uninitialised matrices for each of A, if LAPACK can take them.
Tensor allocate_factor(const char* op, const Tensor& A, int64_t rows, int64_t columns) {
  check_lapack_size(op, A, 1.0 * rows * columns);
  return allocate_for(A, {rows, columns});
}

/// The kernel takes tall matrices, so a wide one is transposed, with its factors.
void decompose_svd(const char* op, const linalg::SvdResult& parts, const Tensor& A) {
  if (A.size(-2) >= A.size(-1)) return decompose(op, Routine::svd, {parts.S, parts.U, parts.Vh}, A);
  const auto transposed = [](const Tensor& x) { return x.defined() ? mT(alias(x)) : x; };
  decompose(op, Routine::svd, {parts.S, transposed(parts.Vh), transposed(parts.U)}, mT(detach(A)));
}

Tensor allocate_real_values(const Tensor& A) {
  return allocate_for(A, shorter_side(A), real_dtype(A.dtype()));
}

DType complex_dtype(const Tensor& A) { return promote_types(A.dtype(), complex64); }

Tensor with_lower_triangle(const Tensor& A, linalg::Uplo uplo) {
  return uplo == linalg::Uplo::lower ? A : detach(A).mH();
}

}  // namespace

linalg::QrResult linalg::qr(const Tensor& A, QrMode mode) {
  const CalledOp called("qr");
  if (autocasts()) return autocast("qr", qr, A, mode);
  check_matrices("qr", A);
  const int64_t inner = mode == QrMode::complete ? A.size(-2) : shorter_side(A);
  const bool needs_Q = mode != QrMode::r || is_recording({A});
  const Tensor Q = needs_Q ? allocate_factor("qr", A, A.size(-2), inner) : Tensor();
  const Tensor R = allocate_factor("qr", A, inner, A.size(-1));
  decompose("qr", Routine::qr, {.left = Q, .right = R}, A);
  if (!needs_Q) return {A.new_zeros(0), R};
  const std::vector<Tensor> both = record_multiple("qr", {Q, R}, {A}, saved(Q, R), &qr_gradient);
  return {mode == QrMode::r ? A.new_zeros(0) : both[0], both[1]};
}

linalg::SvdResult linalg::svd(const Tensor& A, const SvdOptions& options) {
  const CalledOp called("svd");
  if (autocasts()) return autocast("svd", svd, A, options);
  check_matrices("svd", A);
  const int64_t m = A.size(-2);
  const int64_t n = A.size(-1);
  const int64_t k = shorter_side(A);
  // The most that gesdd asks for.
  check_lapack_size("svd", A, std::max(5.0 * k + 7, 2.0 * (m + n) + 1) * k);
  const SvdResult y = {allocate_factor("svd", A, m, options.full_matrices ? m : k),
                       allocate_real_values(A),
                       allocate_factor("svd", A, options.full_matrices ? n : k, n)};
  decompose_svd("svd", y, A);
  const std::vector<Tensor> all =
      record_multiple("svd", {y.U, y.S, y.Vh}, {A}, saved(y.U, y.S, y.Vh), &svd_gradient);
  return {all[0], all[1], all[2]};
}

Tensor linalg::svdvals(const Tensor& A) {
  const CalledOp called("svdvals");
  if (autocasts()) return autocast("svdvals", svdvals, A);
  check_matrices("svdvals", A);
  if (is_recording({A})) return svd(A, {.full_matrices = false}).S;
  Tensor S = allocate_real_values(A);
  decompose_svd("svdvals", {{}, S, {}}, A);
  return S;
}

linalg::EigResult linalg::eigh(const Tensor& A, Uplo uplo) {
  const CalledOp called("eigh");
  if (autocasts()) return autocast("eigh", eigh, A, uplo);
  check_square("eigh", A);
  const int64_t n = A.size(-1);
  // What syevd asks for.
  check_lapack_size("eigh", A, (2.0 * n + 6) * n + 1);
  const Tensor w = allocate_real_values(A);
  const Tensor V = allocate_for(A, {n, n});
  decompose("eigh", Routine::eigh, {w, V}, with_lower_triangle(A, uplo));
  const std::vector<Tensor> both =
      record_multiple("eigh", {w, V}, {A}, saved(w, V), &eigh_gradient);
  return {both[0], both[1]};
}

Tensor linalg::eigvalsh(const Tensor& A, Uplo uplo) {
  const CalledOp called("eigvalsh");
  if (autocasts()) return autocast("eigvalsh", eigvalsh, A, uplo);
  check_square("eigvalsh", A);
  if (is_recording({A})) return eigh(A, uplo).eigenvalues;
  Tensor w = allocate_real_values(A);
  decompose("eigvalsh", Routine::eigh, {w}, with_lower_triangle(A, uplo));
  return w;
}

linalg::EigResult linalg::eig(const Tensor& A) {
  const CalledOp called("eig");
  if (autocasts()) return autocast("eig", eig, A);
  check_square("eig", A);
  const int64_t n = A.size(-1);
  const Tensor w = allocate_for(A, n, complex_dtype(A));
  const Tensor V = allocate_for(A, {n, n}, complex_dtype(A));
  decompose("eig", Routine::eig, {w, V}, A);
  const std::vector<Tensor> both = record_multiple(
      "eig", {w, V}, {A}, saved(w, V),
      [is_real = !A.is_complex()](const Gradients& grads, const Tensor& w, const Tensor& V) {
        const Tensor grad = eig_gradient(grads, w, V);
        return is_real ? grad.real() : grad;
      });
  return {both[0], both[1]};
}

Tensor linalg::eigvals(const Tensor& A) {
  const CalledOp called("eigvals");
  if (autocasts()) return autocast("eigvals", eigvals, A);
  check_square("eigvals", A);
  if (is_recording({A})) return eig(A).eigenvalues;
  Tensor w = allocate_for(A, A.size(-1), complex_dtype(A));
  decompose("eigvals", Routine::eig, {w}, A);
  return w;
}

}  // namespace spool
