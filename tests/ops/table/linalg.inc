// ops/linalg/. The largest operand or the result has n * n elements; the gemm group has the
// products of two such matrices.

const Input tall = {{n, side}};
const Input wide = {{side, n}};
const Input matrices = {{4 * side, side, side}};
const Input tiny_matrices = {{n * n / 16, 4, 4}};

OP("matmul", matmul(a, b), matrix, tall);
OP("matmul vector by matrix", matmul(b, a), matrix, vector);
OP("matmul batch by matrix", matmul(a, b), matrices, {{side, side}});
OP("matmul_out", matmul_out(out(a), b, c), matrix, tall, wide).is(in_place);
OP("linear", linear(a, b, c), matrix, wide, {{side}});
OP("dot", dot(a, b), with(long_vector, {-0.1, 1}), with(long_vector, {-0.1, 0.2}));
OP("mv", mv(a, b), matrix, vector);
OP("mm", mm(a, b), tall, wide);
OP("bmm", bmm(a, b), matrices, matrices);
OP("bmm 4 x 4", bmm(a, b), tiny_matrices, tiny_matrices);
OP("outer", outer(a, b), vector, vector);
OP("addmm", addmm(a, b, c), matrix, tall, wide);
OP("tensordot", EITHER(tensordot(a, b, 1), tensordot(a, b, {2}, {0})), matrices, {{side, side}});
OP("einsum bij,bkj", einsum("bij,bkj->bik", {a, b}), matrices, matrices);
OP("einsum ij,ij", einsum("ij,ij->i", {a, b}), matrix, matrix);
