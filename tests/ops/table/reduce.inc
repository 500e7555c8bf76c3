// ops/reduce/.

#define OVER_AXES(name, whole, along, range, traits)                                        \
  OP(name " all", whole, with(matrix, range)).is(traits);                                   \
  OP(name " first axis", along(0), with(matrix, range)).is(traits);                         \
  OP(name " last axis", along(1), with(matrix, range)).is(traits);                          \
  OP(name " middle axis", along(1), with(cube, range)).is(traits)
#define REDUCTION(name, range, traits) OVER_AXES(#name, a.name(), a.name, range, traits)

// Off centre, so that a sum does not cancel to its rounding error, yet fits float16.
const Range summand = {-3, 3.05};

REDUCTION(sum, summand, 0);
REDUCTION(mean, summand, 0);
REDUCTION(nansum, summand, 0);
REDUCTION(nanmean, summand, 0);
REDUCTION(prod, near_one, 0);
REDUCTION(amax, thousands, 0);
REDUCTION(amin, thousands, 0);
REDUCTION(argmax, thousands, 0);
REDUCTION(argmin, thousands, 0);
REDUCTION(max, thousands, breaks_ties);
REDUCTION(min, thousands, breaks_ties);
REDUCTION(median, thousands, breaks_ties);
// With these values neither side can stop early.
REDUCTION(all, divisor, 0);
REDUCTION(any, (Range{0, 0}), 0);

#define ALONG(axis) count_nonzero(a, Sizes{axis})
OVER_AXES("count_nonzero", count_nonzero(a), ALONG, ordinary, 0);
#undef ALONG
#define ALONG(axis) a.var(Sizes{axis})
OVER_AXES("var", a.var(), ALONG, ordinary, 0);
#undef ALONG
#define ALONG(axis) a.std(Sizes{axis})
OVER_AXES("std", a.std(), ALONG, ordinary, 0);
#undef ALONG
#define ALONG(axis) norm(a, 2, Sizes{axis})
OVER_AXES("norm", norm(a), ALONG, ordinary, 0);
#undef ALONG
OVER_AXES("logsumexp", logsumexp(a, Sizes{0, 1}), a.logsumexp, (Range{-9, -3}), 0);

OP("sum rows of 4", sum(a, 1), short_rows);
OP("sum columns of 4", sum(a, 0), with(short_rows, summand));
OP("sum per channel", sum(a, {0, 2, 3}), with(images, summand));
OP("mean per image", mean(a, {2, 3}), with(images, summand));
OP("amax rows of 4", amax(a, 1), short_rows);
OP("argmax rows of 4", argmax(a, 1), short_rows);
OP("norm 1", norm(a, 1, Sizes{1}), matrix);
OP("norm 3", norm(a, 3, Sizes{1}), matrix);
OP("norm infinity", norm(a, INFINITY, Sizes{1}), matrix);
OP("sum_out", sum_out(out(a), b, 1), vector, matrix).is(in_place | wide_dtypes);
OP("mean_out", mean_out(out(a), b, 1), vector, matrix).is(in_place | wide_dtypes);
OP("amax_out", amax_out(out(a), b, 1), vector, matrix).is(in_place | wide_dtypes);
OP("amin_out", amin_out(out(a), b, 1), vector, matrix).is(in_place | wide_dtypes);
OP("argmax_out", argmax_out(out(a), b, 1), indices(vector, n), matrix).is(in_place | wide_dtypes);
OP("cdist", cdist(a, b), {{n, channels}}, {{n, channels}});
OP("cdist 1", cdist(a, b, 1), {{n, batch}}, {{n, batch}});

OP("cumsum first axis", cumsum(a, 0), matrix);
OP("cumsum last axis", cumsum(a, 1), matrix);
OP("cumsum vector", cumsum(a, 0), with(long_vector, summand));
OP("cumprod first axis", cumprod(a, 0), with(matrix, near_one));
OP("cumprod last axis", cumprod(a, 1), with(matrix, near_one));
OP("diff first axis", diff(a, 1, 0), matrix);
OP("diff last axis", diff(a), matrix);

OP("sort last axis", sort(a, 1), with(matrix, thousands)).is(breaks_ties);
OP("sort first axis", sort(a, 0), with(matrix, thousands)).is(breaks_ties);
OP("sort vector", sort(a, 0), with(long_vector, thousands)).is(breaks_ties);
OP("argsort", EITHER(argsort(a, 1), argsort(a, true, 1, false)), with(matrix, thousands));
OP("topk 5", topk(a, 5), with(matrix, thousands)).is(breaks_ties);
OP("topk tenth", topk(a, n / 10 + 1), with(matrix, thousands)).is(breaks_ties);
OP("topk vector", topk(a, n / 10 + 1), with(long_vector, thousands)).is(breaks_ties);
OP("unique", EITHER(unique(a), _unique2(a)), constant(with(long_vector, thousands)));
OP("unique_all", EITHER(unique_all(a).counts, std::get<2>(_unique2(a, true, true, true))), constant(with(long_vector, thousands)));
OP("searchsorted", searchsorted(b, a), with(long_vector, thousands), {{n}, thousands, Role::constant, Fill::ascending});
OP("bincount", bincount(a), constant(with(long_vector, {0, 999})));
OP("bincount weights", bincount(b, a), constant(long_vector), indices(long_vector, n));
