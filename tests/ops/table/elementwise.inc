// ops/elementwise/, but for the plain forms in pointwise.inc.

OP("add scalar", a + 2, matrix);
OP("sub from scalar", 2 - a, matrix);
OP("mul scalar", a * 3, matrix);
OP("div by scalar", a / 3, matrix);
OP("div of scalar", 3 / a, with(matrix, divisor));
OP("remainder scalar", remainder(a, 7), with(matrix, hundreds));
OP("floor_divide scalar", floor_divide(a, 7), constant(with(matrix, hundreds)));
OP("gt scalar", a > 0, matrix);
OP("eq scalar", a == 1, matrix);
OP("pow 2", pow(a, 2), matrix);
OP("pow 3", pow(a, 3), matrix);
OP("pow 0.5", pow(a, 0.5), with(matrix, positive));
OP("pow -1", pow(a, -1.0), with(matrix, divisor));
OP("pow 1.7", pow(a, 1.7), with(matrix, positive));
OP("pow of scalar", pow(2, a), with(matrix, exponent));

OP("add row", a + b, matrix, vector);
OP("add column", a + b, matrix, column);
OP("mul row", a * b, matrix, vector);
OP("mul column", a * b, matrix, column);
OP("div column", a / b, matrix, with(column, divisor));
OP("add row of 4", a + b, short_rows, {{4}});
OP("mul column to rows of 4", a * b, short_rows, {{n * n / 4, 1}});
OP("add channel", a + b, images, {{channels, 1, 1}});
OP("sub row from column", a - b, column, vector).is(dense_only);
OP("mul mask", a * b, matrix, mask_for(matrix));

OP("add_", a.add_(b), matrix, matrix).is(in_place);
OP("mul_ scalar", a.mul_(-1), matrix).is(in_place | wide_dtypes);
OP("relu_", a.relu_(), matrix).is(in_place);
OP("add_out", add_out(out(a), b, c), matrix, matrix, matrix).is(in_place);

OP("add alpha", add(a, b, 2), matrix, matrix);
OP("sub_ alpha", a.sub_(b, 2), matrix, matrix).is(in_place | wide_dtypes);
OP("addcmul", addcmul(a, b, c, 2), matrix, matrix, matrix);
OP("addcmul_", a.addcmul_(b, c), matrix, matrix, matrix).is(in_place | wide_dtypes);
OP("addcdiv", addcdiv(a, b, c, 2), matrix, matrix, with(matrix, divisor));
OP("addcdiv_", a.addcdiv_(b, c), matrix, matrix, with(matrix, divisor)).is(in_place);

OP("where", where(c, a, b), matrix, matrix, mask_for(matrix));
OP("where scalar", where(b, a, 0), matrix, mask_for(matrix));
OP("where_out", where_out(out(a), d, b, c), matrix, matrix, matrix, mask_for(matrix)).is(in_place);
OP("masked_fill", masked_fill(a, b, 1), matrix, mask_for(matrix));
OP("masked_fill_", a.masked_fill_(b, 1), matrix, mask_for(matrix)).is(in_place);
OP("clamp", clamp(a, 1, 2), matrix);
OP("clamp tensors", clamp(a, b, c), matrix, with(matrix, {-2, 0}), with(matrix, {1, 2}));
OP("clamp_", a.clamp_(1, 2), matrix).is(in_place);
OP("clamp_min", clamp_min(a, 1), matrix);
OP("clamp_max", clamp_max(a, 1), matrix);
OP("lerp", lerp(a, b, c), matrix, matrix, with(matrix, probability));
OP("lerp scalar", lerp(a, b, 0.25), matrix, matrix);
OP("lerp_", a.lerp_(b, 0.25), matrix, matrix).is(in_place);
OP("nan_to_num", nan_to_num(a), matrix);
OP("gelu", gelu(a), matrix);
OP("gelu tanh", gelu(a, EITHER(GeluApproximation::tanh, "tanh")), matrix);
OP("leaky_relu", leaky_relu(a), matrix);
OP("elu", elu(a), matrix);
OP("softplus", softplus(a), matrix);
OP("isclose", isclose(a, b), matrix, matrix);
// Equal inputs, so that neither side can stop early.
OP("allclose", allclose(a, b), matrix, copy_of(matrix));
OP("equal", equal(a, b), matrix, copy_of(matrix));
