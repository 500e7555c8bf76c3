// The values of linalg.h's ops, by the equations that define them. The sizes reach the kernels for
// small matrices, one panel, and several panels.

#include <limits>
#include <vector>

#include "tests/ops/linalg/matrices.h"
#include "tests/support/thread_count.h"

using namespace spool;
using namespace spool::linalg;
using namespace spool::test;

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

bool has_orthonormal_columns(const Tensor& Q) {
  const Tensor gram = matmul(Q.mH(), Q);
  return is_near(gram, identity(Q.size(-1), Q.dtype()).expand_as(gram));
}

/// Calls `check` on random matrices of each shape and dtype.
void for_each_case(const std::vector<Shape>& shapes, const std::function<void(Tensor)>& check) {
  manual_seed(19);
  for (const DType dtype : lapack_dtypes) {
    for (const Shape& shape : shapes) {
      INFO(dtype, shape);
      check(random_matrices(shape, dtype));
    }
  }
}

/// The emulation of a GPU multiplies slowly.
int64_t several_panels() { return test_device().is_cuda() ? 40 : 131; }

Tensor with_nan_above(const Tensor& A) {
  return where(ones(A.shape(), {bool_, A.device()}).triu(1), std::nan(""), A);
}

void check_qr_and_svd(const Tensor& A) {
  const int64_t k = std::min(A.size(-2), A.size(-1));
  for (const bool is_full : {false, true}) {
    const QrResult qr_of = qr(A, is_full ? QrMode::complete : QrMode::reduced);
    CHECK(is_near(matmul(qr_of.Q, qr_of.R), A));
    CHECK((has_orthonormal_columns(qr_of.Q) && equal(qr_of.R, qr_of.R.triu())));
    const SvdResult parts = svd(A, {.full_matrices = is_full});
    const Tensor scaled = parts.U.narrow(-1, 0, k) * parts.S.unsqueeze(-2);
    CHECK(is_near(matmul(scaled, parts.Vh.narrow(-2, 0, k)), A));
    CHECK((has_orthonormal_columns(parts.U) && has_orthonormal_columns(parts.Vh.mH())));
    CHECK(is_near(svdvals(A), sort(parts.S.abs(), -1, true).values));
  }
}

void check_eig(const Tensor& A) {
  const EigResult pairs = eig(A);
  const Tensor& V = pairs.eigenvectors;
  const Tensor error = matmul(A.to(V.dtype()), V) - V * pairs.eigenvalues.unsqueeze(-2);
  CHECK(is_near(A + error, A));
  const Tensor lengths = vector_norm(V, 2, -2);
  CHECK(is_near(lengths, ones_like(lengths)));
}

}  // namespace

TEST_CASE("solve, inv, cholesky and det agree with their definitions") {
  const int64_t large = several_panels();
  for_each_case({{1, 1}, {19, 3, 3}, {2, 16, 16}, {2, 17, 17}, {large, large}}, [](Tensor G) {
    const int64_t n = G.size(-1);
    const Tensor A = well_conditioned(G.shape(), G.dtype());
    CHECK(is_near(matmul(A, solve(A, G)), G));
    CHECK(is_near(matmul(solve(A, G, false), A), G));
    CHECK(is_near(matmul(inv(A), G), solve(A, G)));
    const LuFactorResult lu = lu_factor(A);
    CHECK(is_near(matmul(A.mH(), lu_solve(lu.LU, lu.pivots, G, true, true)), G));

    const Tensor P = matmul(A, A.mH());
    const Tensor L = cholesky(with_nan_above(P));
    CHECK((is_near(matmul(L, L.mH()), P) && equal(L, L.tril())));
    CHECK(is_near(cholesky(with_nan_above(P).mH(), true), L.mH()));
    const Tensor b = G.narrow(-1, 0, 1);
    CHECK(is_near(matmul(P, spool::cholesky_solve(b, with_nan_above(L))), b));
    const Tensor X = solve_triangular(with_nan_above(L).flip(-1).contiguous().flip(-1), G,
                                      {.upper = false, .left = false, .unitriangular = true});
    CHECK(is_near(matmul(X, L.tril(-1) + identity(n, G.dtype())), G));

    const SlogdetResult parts = slogdet(A);
    CHECK(is_near(det(A).abs(), L.diagonal(0, -2, -1).real().prod(-1)));
    CHECK(is_near(parts.sign * parts.logabsdet.exp(), det(A)));
    CHECK(is_near(det(A.roll(-1, -2)) * (n % 2 == 1 ? 1 : -1), det(A)));
  });
}

TEST_CASE("qr, svd and lu_factor take tall, wide and rank-deficient matrices") {
  for_each_case({{11, 5, 3}, {3, 7}, {16, 16}, {60, 2}, {2, 23, 18}, {17, 30}}, [](Tensor A) {
    check_qr_and_svd(A);
    check_qr_and_svd(matmul(A.narrow(-1, 0, 1), A.narrow(-2, 0, 1)));
  });
  for (const Shape& shape : {Shape{several_panels(), 70}, Shape{70, several_panels()}}) {
    const Tensor A = random_matrices(shape, complex64);
    const QrResult parts = qr(A, QrMode::complete);
    CHECK((is_near(matmul(parts.Q, parts.R), A) && has_orthonormal_columns(parts.Q)));
    const Tensor LU = lu_factor(A).LU;
    const int64_t k = std::min(shape[0], shape[1]);
    const Tensor L = LU.tril(-1).narrow(1, 0, k) + identity(shape[0], complex64).narrow(1, 0, k);
    // Sums over rows do not depend on their order.
    CHECK(is_near(matmul(L, LU.triu().narrow(0, 0, k)).sum(0), A.sum(0)));
  }
  for (const double scale : {0.0, 1e-30, 1e30}) {
    check_qr_and_svd(random_matrices({4, 3}, float32) * scale);
  }
  CHECK(is_near(svdvals(matrix_of({{1e-30, 0}, {0, 1}}, float32)).log(),
                matrix_of({1, 1e-30}, float32).log()));
}

TEST_CASE("eigh and eig give eigenvectors") {
  for_each_case({{1, 1}, {30, 2, 2}, {30, 5, 5}, {2, 16, 16}, {2, 20, 20}}, [](Tensor A) {
    check_eig(A);
    const Tensor H = A + A.mH();
    const EigResult pairs = eigh(with_nan_above(H));
    const Tensor& V = pairs.eigenvectors;
    CHECK(is_near(matmul(V * pairs.eigenvalues.unsqueeze(-2), V.mH()), H));
    CHECK(has_orthonormal_columns(V));
    CHECK(is_near(eigvalsh(with_nan_above(H).mH(), Uplo::upper), sort(pairs.eigenvalues).values));
    CHECK(is_near(sort(eigvals(H).real()).values, pairs.eigenvalues));
  });
  // A cycle, a Jordan block, equal values, and rows of very different sizes.
  for (const Tensor& A : {identity(6).roll(1, 0), identity(4) + diag(matrix_of({1, 1, 1}), 1),
                          identity(3) * 0, identity(5) * 0 + 1, identity(3) * 1e-200,
                          matrix_of({{1, 1e9, 0}, {1e-9, 1, 1e9}, {0, 1e-9, 1}})}) {
    check_eig(A);
  }
  // Sparse matrices of small integers are often reducible or defective.
  check_eig((random_matrices({300, 7, 7}) / 2).round());
  const Tensor w = eigvals(random_matrices({50, 5, 5}));
  CHECK(equal(sort(w.imag()).values, sort(-w.imag()).values));
}

TEST_CASE("batches broadcast, and may be empty") {
  const Tensor A = well_conditioned({2, 1, 3, 3});
  for (const Shape& shape : {Shape{3, 2}, Shape{4, 3, 2}, Shape{5, 1, 4, 3, 1}, Shape{0, 3, 2}}) {
    const Tensor B = random_matrices(shape);
    const Tensor X = solve(A, B);
    CHECK((X.is_contiguous() && is_near(matmul(A, X), B.expand_as(X))));
  }
  const Tensor vectors = random_matrices({2, 1, 3});
  CHECK(is_near(solve(A, vectors), solve(A, vectors.unsqueeze(-1)).squeeze(-1)));

  const Tensor nothing = random_matrices({2, 0, 0});
  CHECK(equal(det(nothing), matrix_of({1, 1})));
  CHECK(equal(svd(random_matrices({3, 0})).U, identity(3)));
  CHECK(equal(lstsq(random_matrices({0, 2}), random_matrices({0})).solution, matrix_of({0, 0})));
  CHECK(eigh(random_matrices({0, 30, 30})).eigenvalues.shape() == Shape{0, 30});
}

TEST_CASE("a matrix that cannot be decomposed is an error that names it") {
  const std::function<void(const Tensor&)> ops[] = {
      [](const Tensor& A) { inv(A); },
      [](const Tensor& A) { solve(A, A); },
      [](const Tensor& A) { lu_factor(A); },
      [](const Tensor& A) { solve_triangular(A, A, {.upper = true}); },
      [](const Tensor& A) { cholesky(A); },
      [](const Tensor& A) { det(A); },
      [](const Tensor& A) { qr(A); },
      [](const Tensor& A) { svd(A); },
      [](const Tensor& A) { eigvalsh(A); },
      [](const Tensor& A) { eig(A); },
      [](const Tensor& A) { lstsq(A, A); },
      [](const Tensor& A) { matrix_exp(A); }};
  for (const int64_t n : {3, 20}) {
    for (const double bad : {0.0, std::nan(""), infinity}) {
      Tensor A = identity(n).repeat({2, 3, 1, 1});
      A[{1, 2, 1, 1}] = bad;
      for (size_t i = 0; i < (bad == 0 ? 5 : std::size(ops)); ++i) {
        INFO(n, " rows, ", bad, ", op ", i);
        const char* why = bad != 0 ? "holds a NaN" : i < 4 ? "is singular" : "is not positive";
        CHECK(refuses([&] { ops[i](A); }, std::string("matrix [1, 2] of the batch ") + why));
      }
    }
  }
  const Tensor counting = arange(1, 10, {float64, test_device()}).reshape({3, 3});
  CHECK(refuses([&] { inv(counting); }, "inv: the matrix is singular"));
  CHECK(is_near(inv(diag(matrix_of({1e-100, 1e100}))), diag(matrix_of({1e100, 1e-100}))));
  CHECK(linalg::cond(counting, 1).item<double>() == infinity);
  CHECK(slogdet(counting * 0).logabsdet.item<double>() == -infinity);

  CHECK(refuses([&] { inv(matrix_of({{3e38, 3e38}, {-3e38, 3e38}}, float32)); }, "overflow"));

  const Tensor one = identity(1);
  CHECK(refuses([&] { inv(one.expand({50000, 50000})); }, "2^31"));
  CHECK(refuses([&] { svd(one.expand({50000, 2})); }, "2^31"));
  CHECK(refuses([&] { eigh(one.expand({40000, 40000})); }, "2^31"));
  CHECK(refuses([&] { inv(one.to(float16)); }, "float16"));
  CHECK(refuses([&] { solve(one, one.to(float32)); }, "convert one"));
  CHECK(refuses([&] { solve(counting, one); }, "3 equations"));
  CHECK(refuses([&] { lu_solve(one, matrix_of({2}, int32), one); }, "from 1 to 1"));
}

TEST_CASE("a singular matrix is found where rounding leaves it a pivot") {
  manual_seed(19);
  for (const DType dtype : lapack_dtypes) {
    // Products of small integers are exact.
    const auto integers = [&](const Shape& shape) {
      const auto part = [&] { return (random_matrices(shape) * 3).round(); };
      return (is_complex(dtype) ? complex(part(), part()) : part()).to(dtype);
    };
    for (const int64_t n : {12, 30}) {
      const Tensor B = integers({12, n, n - 1});
      const Tensor scales = pow(2, (random_matrices({12, 1, n}) * 6).round()).to(dtype);
      const Tensor singular = matmul(B, integers({12, n - 1, n})) * scales * scales.mT();
      const Tensor regular = well_conditioned({n, n}, dtype);
      INFO(dtype, " with ", n, " rows");
      CHECK(isinf(linalg::cond(singular, 1)).all().item<bool>());
      for (int64_t i = 0; i < B.size(0); ++i) {
        const Tensor pair = stack({regular, singular[i]});
        CHECK(refuses([&] { solve(pair, pair); }, "matrix [1] of the batch is singular"));
        CHECK(refuses([&] { cholesky(matmul(B[i], B[i].mH())); }, "not positive definite"));
      }
    }
  }
}

TEST_CASE("a sparse singular matrix is found, although its last pivot cancels nothing") {
  manual_seed(19);
  for (const int64_t n : {5, 18}) {
    const auto integers = [](const Shape& shape) {
      return (random_matrices(shape) * 4).round() * (random_matrices(shape) > 0.5);
    };
    const Tensor A = matmul(integers({200, n, n - 1}), integers({200, n - 1, n}));
    CHECK(isinf(linalg::cond(A, 1)).all().item<bool>());
  }
}

TEST_CASE("an ill-conditioned matrix that leaves some digits is not singular") {
  for (const DType dtype : {float32, float64}) {
    const double jitter = dtype == float32 ? 3e-5 : 6e-14;
    for (const int64_t n : {16, 60}) {
      const Tensor x = linspace(0, 3, n, {dtype, test_device()}).unsqueeze(1);
      const Tensor K = exp(-square(x - x.mT())) + jitter * identity(n, dtype);
      const Tensor y = matmul(K, x);
      CHECK((solve(K, y) - x).abs().mean().item<double>() < 0.5);
      CHECK((spool::cholesky_solve(y, cholesky(K)) - x).abs().mean().item<double>() < 0.5);
    }
  }
}

TEST_CASE("lstsq gives the solution of least norm") {
  for_each_case({{2, 9, 4}, {4, 9}, {40, 20}}, [](Tensor G) {
    const Tensor b = random_matrices({G.size(-2), 2}, G.dtype());
    for (const Tensor& A : {G, matmul(G.narrow(-1, 0, 2), G.narrow(-2, 0, 2))}) {
      const LstsqResult fit = lstsq(A, b);
      const Tensor P = pinv(A);
      CHECK((is_near(matmul(A, matmul(P, A)), A) && is_near(matmul(P, matmul(A, P)), P)));
      CHECK(is_near(fit.solution, matmul(P, b)));
      CHECK(equal(fit.rank, matrix_rank(A)));
    }
  });
  const LstsqResult twins = lstsq(matrix_of({{1, 1}, {1, 1}}), matrix_of({1, 3}));
  CHECK((is_near(twins.solution, matrix_of({1, 1})) && twins.rank.item<int>() == 1));
  CHECK(is_near(twins.residuals, matrix_of({2})));
  // A tolerance in proportion to the rows would discard the intercept.
  const Tensor x = linspace(0, 200, 50000, {float32, test_device()});
  const Tensor line = lstsq(stack({x, ones_like(x)}, 1), 2 * x + 30).solution;
  CHECK(is_near(line, matrix_of({2, 30}, float32), 3000));
}

TEST_CASE("matrix_exp and det are accurate at any scale") {
  for (const DType dtype : {float32, float64}) {
    const Tensor angles = matrix_of({0, 1e-20, 0.5, 30}, dtype).reshape({4, 1, 1});
    const Tensor turn = matrix_of({{0, -1}, {1, 0}}, dtype);
    const Tensor rotations = matrix_exp(angles * turn);
    CHECK(is_near(rotations, cos(angles) * identity(2, dtype) + sin(angles) * turn));
    CHECK(is_near(rotations[{1, 1, 0}], angles[{1, 0, 0}], 2));
    const Tensor sheared = matrix_exp(matrix_of({{1, 1e6}, {0, -1}}, dtype));
    CHECK(is_near(sheared.diagonal(), matrix_of({1, -1}, dtype).exp()));
    CHECK(is_near(matrix_exp(identity(2, dtype) * -50), identity(2, dtype) * std::exp(-50.0)));
    CHECK(equal(matrix_exp(identity(2, dtype) * -1e30), identity(2, dtype) * 0));
    const Tensor graded = diag(matrix_of({1e30, 1e30, 1e-30, 2e-30}, dtype));
    CHECK(is_near(det(graded), matrix_of(2, dtype)));
  }
}

TEST_CASE("linalg::norm is a vector's or a matrix's, by its arguments") {
  const Tensor A = matrix_of({{3, -4}, {0, 12}});
  CHECK(is_near(linalg::norm(A), matrix_of(13)));
  CHECK(is_near(linalg::norm(A, 1), matrix_of(16)));
  CHECK(is_near(linalg::norm(A[0], 1), matrix_of(7)));
  CHECK(is_near(linalg::norm(A, {}, 1, true), matrix_of({{5}, {12}})));
  CHECK(is_near(linalg::norm(A, MatrixNorm::nuc), svdvals(A).sum()));
  CHECK(refuses([&] { linalg::norm(A.unsqueeze(0), 1); }, "one axis or two"));
}

TEST_CASE("factorizations give the same bits on any number of threads") {
  const Tensor A = well_conditioned({300, 300}, float32).cpu();
  const Tensor P = matmul(A, A.mT());
  const auto results = [&](int threads) {
    const ThreadCount count(threads);
    return stack({inv(A), cholesky(P), qr(A).Q});
  };
  CHECK(equal(results(1), results(3)));
}
