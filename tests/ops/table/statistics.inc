// Special functions with options, quantiles, histograms, and the scans that follow the extreme.

OP("polygamma 1", polygamma(1, a), with(matrix, positive));
OP("polygamma 3", polygamma(3, a), with(matrix, above_one));
// The eps keeps the integers, 0 and 1, from giving infinities.
OP("logit", logit(a, 0.125), with(matrix, probability));

OP("cummax first axis", cummax(a, 0), with(matrix, thousands));
OP("cummax last axis", cummax(a, 1), with(matrix, thousands));
OP("cummin vector", cummin(a, 0), with(long_vector, thousands));
OP("logcumsumexp first axis", logcumsumexp(a, 0), matrix);
OP("logcumsumexp last axis", logcumsumexp(a, 1), matrix);

// libtorch sorts for a quantile, so these are smaller.
const Input observations = {{is_small ? n : n / 8, n}, thousands};
const Input fractions = {{9}, probability, Role::constant, Fill::ascending};
OP("quantile all", quantile(a, 0.9), observations).is(breaks_ties);
OP("quantile first axis", quantile(a, 0.25, 0), observations).is(breaks_ties);
OP("quantile of several", quantile(a, b, 1), observations, fractions).is(breaks_ties);
OP("nanquantile last axis", nanquantile(a, 0.9, 1), observations).is(breaks_ties);

// Edges that are exact, so that both libraries put each element in the same bin.
OP("histc", histc(a, 64, -2, 2), constant(matrix)).is(wide_dtypes);
OP("histogram", EITHER(histogram(a, 64, {.range = {-2, 2}}).hist, histogram(a, 64, std::vector{-2., 2.})), constant(matrix)).is(wide_dtypes);
OP("histogram edges and weights", EITHER(histogram(a, c, {.weight = b}).hist, histogram(a, c, b)), constant(matrix), constant(with(matrix, positive)), {{9}, ordinary, Role::constant, Fill::ascending}).is(wide_dtypes | dense_only);
