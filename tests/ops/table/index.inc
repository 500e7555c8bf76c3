// ops/index/. Where the last write to an element wins, the indices are distinct.

OP("index_select rows", index_select(a, 0, b), matrix, indices(vector, n));
OP("index_select columns", index_select(a, 1, b), matrix, indices(vector, n));
OP("index_select elements", index_select(a, 0, b), long_vector, indices(long_vector, n * n));
OP("index_select_out", index_select_out(out(a), b, 0, c), matrix, matrix, indices(vector, n)).is(in_place);
OP("index_add rows", index_add(a, 0, c, b), matrix, matrix, indices(vector, n));
OP("index_add columns", index_add(a, 1, c, b), matrix, matrix, indices(vector, n));
OP("index_add elements", index_add(a, 0, c, b), long_vector, long_vector, indices(long_vector, n * n));
OP("index_add_", a.index_add_(0, c, b), matrix, matrix, indices(vector, n)).is(in_place);
OP("index_copy", index_copy(a, 0, c, b), matrix, matrix, shuffled(vector));
OP("index_copy_", a.index_copy_(1, c, b), matrix, matrix, shuffled(vector)).is(in_place);
OP("index_fill", index_fill(a, 0, b, 1), matrix, indices(vector, n));
OP("index_fill_", a.index_fill_(1, b, 1), matrix, indices(vector, n)).is(in_place);
OP("gather first axis", gather(a, 0, b), matrix, indices(matrix, n));
OP("gather last axis", gather(a, 1, b), matrix, indices(matrix, n));
OP("scatter", scatter(a, 1, c, b), matrix, matrix, shuffled(matrix));
OP("scatter scalar", scatter(a, 1, b, 1), matrix, indices(matrix, n));
OP("scatter_", a.scatter_(1, c, b), matrix, matrix, shuffled(matrix)).is(in_place);
OP("scatter_add first axis", scatter_add(a, 0, c, b), matrix, matrix, indices(matrix, n));
OP("scatter_add last axis", scatter_add(a, 1, c, b), matrix, matrix, indices(matrix, n));
OP("scatter_add_", a.scatter_add_(1, c, b), matrix, matrix, indices(matrix, n)).is(in_place);
OP("masked_select", masked_select(a, b), matrix, mask_for(matrix));
OP("nonzero", nonzero(a), matrix);
OP("one_hot", one_hot(a, 10), with({{n * n / 10}}, {0, 9}));
OP("embedding", EITHER(embedding(b, a), embedding(a, b)), {{4 * n, side}}, indices({{16 * n}}, 4 * n));

OP("subscript rows", EITHER(a[b], a.index({b})), matrix, indices(vector, n));
OP("subscript columns", EITHER((a[{Slice(), b}]), a.index({Slice(), b})), matrix, indices(vector, n));
OP("subscript pairs", EITHER((a[{b, c}]), a.index({b, c})), matrix, indices(long_vector, n), indices(long_vector, n));
OP("subscript mask", EITHER(a[b], a.index({b})), matrix, mask_for(matrix));
OP("subscript slice", EITHER(a[Slice(1, n, 2)], a.slice(0, 1, n, 2)), matrix).is(cheap);
OP("slice", slice(a, 1, 1, -1), matrix).is(cheap);
OP("index_put_ rows", out(a).index_put_({c}, b), matrix, matrix, shuffled(vector)).is(in_place);
OP("index_put_ mask", out(a).index_put_({b}, 1), matrix, mask_for(matrix)).is(in_place);
OP("index_put_ accumulate", out(a).index_put_({c}, b, true), matrix, matrix, indices(vector, n)).is(in_place);
