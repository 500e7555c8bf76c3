// Chapter 4. Linear algebra: from sums and products to least squares and PCA
//
// Nearly all the arithmetic in a network is sums of products. This chapter builds up from a sum to
// batches of matrix products and finds an eigenvector with them. It then solves equations, fits a
// line by least squares, and finds the directions in which data varies most.

#include "support/book.h"

namespace {

void scalars_vectors_matrices() {
  section("Scalars, vectors and matrices");
  say("They are tensors with no axis, with one and with two.");
  SHOW(sp::tensor(2.5).shape()).is("[]");
  SHOW(sp::arange(3.0).shape()).is("[3]");
  RUN(const sp::Tensor A = sp::tensor({{1, 2}, {5, 3}}));
  SHOW(A.t()).is({{1, 5}, {2, 3}});
  SHOW(A.diagonal()).is({1, 3});
  SHOW(sp::trace(A)).is(4);

  say("A matrix is symmetric if it equals its transpose, as A plus its transpose always does.");
  RUN(const sp::Tensor S = A + A.t());
  SHOW(sp::equal(S, S.t())).is(true);
}

void reductions() {
  section("Reductions");
  say("A reduction combines many elements into one. Name an axis, and the result loses that axis: "
      "summing over axis 0 adds the rows together.");
  RUN(const sp::Tensor A = sp::tensor({{1.0, 3.0, 4.0}, {5.0, 9.0, 2.0}}));
  SHOW(A.sum()).is(24);
  SHOW(A.sum(0)).is({6, 12, 6});
  SHOW(A.sum(1)).is({8, 16});
  SHOW(A.mean(0)).is({3, 6, 3});
  SHOW(A.argmax(1)).is({2, 1});
  SHOW(A.cumsum(1)).is({{1, 4, 8}, {5, 14, 16}});

  say("A second argument, keepdim, keeps the axis with size 1, so that the result broadcasts "
      "against its source. This makes each row add up to 1:");
  SHOW(A / A.sum(1, true)).is({{0.125, 0.375, 0.5}, {0.3125, 0.5625, 0.125}});
  REFUSED(A / A.sum(1), "do not broadcast");
}

void products() {
  section("Products");
  say("The dot product multiplies two vectors element by element and adds up the results.");
  RUN(const sp::Tensor u = sp::tensor({1.0, 2.0, 3.0}));
  RUN(const sp::Tensor v = sp::tensor({4.0, 0.0, -1.0}));
  SHOW((u * v).sum()).is(1);
  SHOW(sp::dot(u, v)).is(1);

  say("A matrix times a vector is the dot product of each row with it. A matrix times a matrix "
      "does that for each column of the second. Both are matmul; the * of C++ stays elementwise.");
  RUN(const sp::Tensor A = sp::stack({u, v}));
  SHOW(sp::matmul(A, u)).is({14, 1});
  SHOW(sp::matmul(A, A.t())).is({{14, 1}, {1, 17}});
  SHOW(A * A).is({{1, 4, 9}, {16, 0, 1}});
  SHOW(sp::outer(u, v)).is({{4, 0, -1}, {8, 0, -2}, {12, 0, -3}});
  REFUSED(sp::matmul(A, A), "matmul");

  say("Axes before the last two are a batch, and broadcast. einsum writes any such product by "
      "naming the axes: a letter that is missing after the arrow is summed over.");
  RUN(const sp::Tensor batch = sp::randn({10, 4, 2}));
  SHOW(sp::matmul(batch, A).shape()).is("[10, 4, 3]");
  SHOW(sp::einsum("bij,jk->bik", {batch, A})[0]).is(sp::matmul(batch[0], A));
}

void norms() {
  section("Norms");
  say("A norm measures size. The 2-norm, which is the default, is the straight-line length. The "
      "1-norm adds up the magnitudes, and the infinity norm takes the largest.");
  RUN(const sp::Tensor v = sp::tensor({5.0, -12.0}));
  SHOW(v.norm()).is(13);
  SHOW(v.norm(1)).is(17);
  SHOW(v.norm(INFINITY)).is(12);

  say("A matrix counts as one long vector, which gives the Frobenius norm, unless you name an "
      "axis.");
  RUN(const sp::Tensor A = sp::tensor({{1.0, 2.0, 2.0}, {0.0, 4.0, 0.0}}));
  SHOW(A.norm()).is(5);
  SHOW(A.norm(2, 1)).is({3, 4});
}

void power_iteration() {
  section("Eigenvectors");
  say("Multiply a vector by a matrix again and again, and it turns toward the direction that the "
      "matrix stretches most: its leading eigenvector.");
  RUN(const sp::Tensor A = sp::tensor({{5.0, 2.0}, {2.0, 2.0}}));
  RUN(sp::Tensor v = sp::tensor({0.0, 1.0}));
  for (int step = 1; step <= 8; ++step) {
    v = sp::matmul(A, v);
    v /= v.norm();
    fmt::print("    step {}: {:.5f}\n", step, v);
  }

  say("It has converged to the direction (2, 1), which A only scales, by the eigenvalue 6.");
  SHOW(v / v[1]).is({2, 1});
  SHOW(sp::matmul(A, v) / v).is({6, 6});

  say("For a symmetric matrix, linalg::eigh finds them all at once, from the smallest eigenvalue "
      "up. The eigenvectors are columns, and the sign of each is arbitrary.");
  RUN(const sp::linalg::EigResult pairs = sp::linalg::eigh(A));
  SHOW(pairs.eigenvalues).is({1, 6});
  SHOW(pairs.eigenvectors.select(1, 1).abs()).is(v);
}

void equations() {
  section("Solving equations");
  say("The equations 2x + y = 5 and x + 3y = 10 say that A times the vector (x, y) is b. solve "
      "finds that vector, faster and more accurately than multiplying by the inverse of A.");
  RUN(const sp::Tensor A = sp::tensor({{2.0, 1.0}, {1.0, 3.0}}));
  RUN(const sp::Tensor b = sp::tensor({5.0, 10.0}));
  SHOW(sp::linalg::solve(A, b)).is({1, 3});

  say("If one equation only repeats another, the matrix is singular: its determinant is 0, and "
      "there is no single answer.");
  RUN(const sp::Tensor twice = sp::tensor({{2.0, 1.0}, {4.0, 2.0}}));
  SHOW(sp::linalg::det(twice)).is(0);
  SHOW(sp::linalg::matrix_rank(twice)).is(1);
  REFUSED(sp::linalg::solve(twice, b), "singular");
}

void least_squares() {
  section("Least squares");
  say("No line passes through these five points, so five equations for its slope and intercept "
      "have no solution. lstsq finds the line whose squared errors have the least sum.");
  RUN(const sp::Tensor x = sp::arange(5.0));
  RUN(const sp::Tensor y = sp::tensor({1.5, 2.0, 5.0, 8.0, 8.5}));
  RUN(const sp::Tensor A = sp::stack({x, sp::ones_like(x)}, 1));
  RUN(const sp::linalg::LstsqResult fit = sp::linalg::lstsq(A, y));
  SHOW(fit.solution).is({2, 1});
  SHOW(fit.residuals.sum()).is(2.5);

  say("The errors that remain are at right angles to every column of A, so no change of slope or "
      "intercept can reduce them.");
  SHOW(sp::matmul(A.t(), y - sp::matmul(A, fit.solution))).is({0, 0});
}

void principal_components() {
  section("Principal components");
  say("These points have three coordinates, but lie close to a line in the direction (2, 1, 2).");
  RUN(const sp::Tensor direction = sp::tensor({2.0, 1.0, 2.0}) / 3);
  RUN(const sp::Tensor X =
          sp::outer(sp::linspace(-5, 5, 500), direction) + 0.1 * sp::randn({500, 3}) + 7);

  say("Principal component analysis finds that line. Subtract the mean, and take the singular "
      "value decomposition. The rows of Vh are directions, from the largest spread to the "
      "smallest, and S holds the spreads.");
  RUN(const sp::Tensor centered = X - X.mean(0));
  RUN(const sp::linalg::SvdResult parts = sp::linalg::svd(centered, {.full_matrices = false}));
  RUN(const sp::Tensor first = parts.Vh[0]);
  SHOW(first.abs()).is(direction, 0.02);

  say("The variances along them are also the eigenvalues of the covariance matrix. The first holds "
      "nearly all of the total.");
  RUN(const sp::Tensor variances = parts.S.square() / 499);
  SHOW(sp::linalg::eigvalsh(sp::cov(X.t())).flip(0)).is(variances);
  SHOW(variances[0] / variances.sum()).is(0.998, 0.005);

  say("So one number for each point, its place along the line, restores it up to the noise.");
  RUN(const sp::Tensor places = sp::matmul(centered, first));
  SHOW((sp::outer(places, first) - centered).std()).is(0.08, 0.02);
}

void chapter() {
  scalars_vectors_matrices();
  reductions();
  products();
  norms();
  power_iteration();
  equations();
  least_squares();
  principal_components();

  section("Exercises");
  exercise(
      "Scale each row of a random matrix to a length of 1, with no loop. Check the result with "
      "norm.");
  exercise(
      "Fit a parabola to the five points with lstsq, by giving A a column of x squared. Why can "
      "the residual not grow?");
  exercise(
      "Start the power iteration from (1, -2). Does the first step turn it? Compare it with the "
      "eigenvectors that eigh found.");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter); }
