// ops/linalg/linalg.h. Each decomposition gets a batch of small matrices; the benchmark's groups
// `decompositions` and `matrices` have other sizes. A row keeps a result that is unique, and one
// that reads a triangle is given a symmetric matrix.

#define LINALG(call) EITHER(linalg::call, linalg_##call)
#define FIELD(name, position, call) EITHER((call).name, std::get<position>(call))

const int64_t system_count = is_small ? 2 : n / 2;
const int64_t system_size = is_small ? 3 : 6;
const Input systems = {
    {system_count, system_size, system_size}, {}, Role::variable, Fill::positive_definite};
const Input general_systems = {{system_count, system_size, system_size}};
const Input tall_systems = {{system_count, system_size + 2, system_size}};
const Input right_sides = {{system_count, system_size, 2}};

OP("solve", LINALG(solve(a, b)), systems, right_sides);
OP("solve_triangular",
   EITHER(linalg::solve_triangular(a, b, {.upper = false}), linalg_solve_triangular(a, b, false)),
   systems, right_sides);
OP("inv", LINALG(inv(a)), systems);
OP("cholesky", LINALG(cholesky(a + a.mH())), systems);
OP("cholesky_solve", cholesky_solve(b, a.tril()), systems, right_sides);
OP("lu_factor", FIELD(LU, 0, LINALG(lu_factor(a))), systems);
OP("lu_solve",
   EITHER(linalg::lu_solve(a, linalg::lu_factor(a).pivots, b),
          linalg_lu_solve(a, std::get<1>(linalg_lu_factor(a)), b)),
   systems, right_sides);
OP("det", LINALG(det(a)), systems);
OP("slogdet", FIELD(logabsdet, 1, LINALG(slogdet(a + a))), systems);
OP("qr", FIELD(Q, 0, LINALG(qr(a))), tall_systems);
OP("svd",
   EITHER(linalg::svd(a, {.full_matrices = false}).S, std::get<1>(linalg_svd(a, false))),
   tall_systems);
OP("svdvals", LINALG(svdvals(a)), tall_systems);
OP("eigh", FIELD(eigenvalues, 0, LINALG(eigh(a + a.mH()))), general_systems);
OP("eigvalsh", LINALG(eigvalsh(a + a.mH())), general_systems);
OP("eig", FIELD(eigenvalues, 0, LINALG(eig(a))).abs().sum(-1), general_systems);
OP("eigvals", LINALG(eigvals(a)).abs().sum(-1), general_systems);
OP("pinv", LINALG(pinv(a)), systems);
OP("matrix_rank", LINALG(matrix_rank(a)), systems);
OP("lstsq", FIELD(solution, 0, LINALG(lstsq(a, b))), systems, right_sides);
OP("matrix_power", LINALG(matrix_power(a, 5)), systems);
OP("matrix_exp", LINALG(matrix_exp(a)), general_systems);
OP("matrix_norm", LINALG(matrix_norm(a)), matrix);
OP("vector_norm", LINALG(vector_norm(a)), matrix);
OP("norm of linalg", LINALG(norm(a)), matrix);
OP("cond", LINALG(cond(a)), systems);
OP("cross", LINALG(cross(a, b)), {{n * n / 3, 3}}, {{n * n / 3, 3}});
OP("kron", kron(a, b), {{is_small ? 2 : n / 20, is_small ? 3 : n / 20}},
   {{is_small ? 3 : 20, is_small ? 2 : 20}});
OP("diag_embed", diag_embed(a), {{n * n / side / side + 1, side}});
OP("cov", cov(a), {{side, n}});
OP("corrcoef", corrcoef(a), {{side, n}});

#undef LINALG
#undef FIELD
