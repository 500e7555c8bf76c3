#include <spool/ops/linalg/dense/support.h>

#include <algorithm>
#include <limits>

namespace spool::detail {
namespace {

/// The matrices of `x` in one batch axis, with no history. An output's are a view.
Tensor flattened(const Tensor& x) {
  return x.defined() ? reshape(detach(x), {-1, x.size(-2), x.size(-1)}) : x;
}

std::string name_of_matrix(const Shape& batch, int64_t entry) {
  if (batch.empty()) return "the matrix";
  Shape index = batch;
  for (int64_t axis = batch.size() - 1; axis >= 0; --axis) {
    index[axis] = entry % batch[axis];
    entry /= batch[axis];
  }
  return format_message("matrix {} of the batch", index);
}

}  // namespace

void check_has_matrices(const char* op, const Tensor& A) {
  if (A.ndim() < 2) {
    fail("{}: the shape is {}; it must be [..., m, n], a matrix or a batch of them", op, A.shape());
  }
}

void check_has_square_matrices(const char* op, const Tensor& A) {
  if (A.ndim() < 2 || A.size(-1) != A.size(-2)) {
    fail("{}: the shape is {}; it must be [..., n, n], a square matrix or a batch of them", op,
         A.shape());
  }
}

void check_matrices(const char* op, const Tensor& A) {
  check_has_matrices(op, A);
  require_dtype<BlasTypes>(op, A.dtype());
  check_lapack_size(op, A, 1.0 * A.size(-2) * A.size(-1));
}

void check_square(const char* op, const Tensor& A) {
  check_has_square_matrices(op, A);
  check_matrices(op, A);
}

void check_lapack_size(const char* op, const Tensor& A, double elements) {
  if (elements < std::numeric_limits<int32_t>::max()) return;
  fail(
      "{}: for the shape {} it needs an array of {:.0f} elements, and LAPACK takes fewer than "
      "2^31; use smaller matrices, or ask for reduced factors or only the values",
      op, A.shape(), elements);
}

Shape check_right_side(const char* op, const Tensor& A, const Tensor& B, int64_t rows) {
  if (A.dtype() != B.dtype()) {
    fail("{}: the matrix is {} and the right side is {}; convert one with to()", op, A.dtype(),
         B.dtype());
  }
  check_matrices(op, B);
  if (B.size(-2) != rows) {
    fail(
        "{}: the matrix, of shape {}, has {} equations, and the right side has {}; they must match",
        op, A.shape(), rows, B.size(-2));
  }
  return broadcast_shapes(op, batch_of(A), batch_of(B));
}

bool holds_vectors(const Tensor& A, const Tensor& B) {
  return B.ndim() == 1 || B.shape() == batch_of(A, A.size(-2));
}

Shape batch_of(const Tensor& A, const Shape& more) {
  Shape shape = A.shape();
  shape.erase(shape.size() - 1);
  shape.erase(shape.size() - 1);
  for (const int64_t size : more) shape.push_back(size);
  return shape;
}

Tensor allocate_for(const Tensor& A, const Shape& more, std::optional<DType> dtype) {
  return allocate("linalg", batch_of(A, more), dtype.value_or(A.dtype()), A.device());
}

Tensor identity_like(const Tensor& A) {
  return expand(eye(A.size(-2), A.size(-1), A.options()), A.shape());
}

Tensor diagonals(const Tensor& A) { return diagonal(A, 0, -2, -1); }

Tensor hermitian_from_lower(const Tensor& A) {
  const Tensor below = tril(A, -1);
  return below + below.mH() + diag_embed(diagonals(A).real());
}

double epsilon_of(DType dtype) {
  return real_dtype(dtype) == float32 ? std::numeric_limits<float>::epsilon()
                                      : std::numeric_limits<double>::epsilon();
}

bool any_of(const Tensor& mask) { return any(mask).item<bool>(); }

Tensor launch_routine(const char* op, const kernel::Lapack& kernel, const RoutineOutputs& outputs,
                      const Tensor& A, const Tensor& B) {
  Tensor status = outputs.has_status ? allocate_for(A, {}, int32) : Tensor();
  if (A.numel() == 0 || (B.defined() && B.numel() == 0)) {
    // The full factors of an empty matrix are not empty.
    for (const Tensor& x : {outputs.left, outputs.right}) {
      if (x.defined() && x.numel() > 0) launch_copy(op, x, identity_like(x));
    }
    if (status.defined()) launch_fill(op, status, 0);
    return status;
  }
  const Tensor a = flattened(A);
  const auto as_columns = [&](const Tensor& x) {
    return x.defined() ? alias_as(x, {a.size(0), x.numel() / a.size(0), 1}) : x;
  };
  launch(op, kernel,
         {as_columns(status), as_columns(outputs.values), flattened(outputs.left),
          flattened(outputs.right)},
         {a, flattened(B)});
  return status;
}

void check_status(const char* op, const Tensor& status, BadPivot meaning) {
  const std::vector<int32_t> codes = status.to_vector<int32_t>();
  const auto failure = std::find_if(codes.begin(), codes.end(), [&](int32_t code) {
    return meaning == BadPivot::allowed ? code < 0 : code != 0;
  });
  if (failure == codes.end()) return;
  const std::string matrix = name_of_matrix(status.shape(), failure - codes.begin());
  if (*failure == kernel::Lapack::not_finite) {
    fail("{}: {} holds a NaN or an infinity; find where it was made, as with DetectNan", op,
         matrix);
  }
  if (*failure == kernel::Lapack::not_converged) {
    fail("{}: the iteration did not converge for {}; rescale it, or use float64", op, matrix);
  }
  if (*failure == kernel::Lapack::overflowed) {
    fail("{}: the factors of {} overflow; rescale it, or use float64", op, matrix);
  }
  if (meaning == BadPivot::indefinite) {
    fail(
        "{}: {} is not positive definite, from its leading minor of order {}; add a little to its "
        "diagonal, or use float64",
        op, matrix, *failure);
  }
  fail("{}: {} is singular, since pivot {} is zero to within rounding; use lstsq or pinv", op,
       matrix, *failure);
}

}  // namespace spool::detail
