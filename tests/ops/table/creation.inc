// ops/creation.h, ops/copy.h and ops/random/.

OP("empty", empty({n, n}, like)).is(cheap | uninitialised);
OP("empty_like", empty_like(a), constant(matrix)).is(cheap | uninitialised);
OP("zeros", zeros({n, n}, like));
OP("ones", ones({n, n}, like));
OP("full", full({n, n}, 1, like));
OP("zeros_like", zeros_like(a), constant(matrix));
OP("ones_like", ones_like(a), constant(matrix));
OP("full_like", full_like(a, 1), constant(matrix));
OP("eye", eye(n, like));
OP("arange", arange(n * n, like)).is(wide_dtypes);
OP("linspace", linspace(0, 100, n * n, like)).is(wide_dtypes);

OP("detach", detach(a), constant(matrix)).is(cheap);
OP("clone", clone(a), matrix);
OP("contiguous of a transpose", a.t().contiguous(), matrix).is(dense_only);
OP("contiguous of a permutation", a.permute({2, 0, 1}).contiguous(), cube).is(dense_only);
OP("contiguous to channels last", a.permute({0, 2, 3, 1}).contiguous(), images).is(dense_only);
OP("contiguous of every other column", a.unfold(1, 1, 2).contiguous(), {{n, 2 * n}}).is(dense_only);
OP("to float32", a.to(float32), matrix).unless(float32);
OP("to float64", a.to(float64), matrix).unless(float64);
OP("to bfloat16", a.to(bfloat16), matrix).unless(bfloat16);
OP("to float16", a.to(float16), matrix).unless(float16);
OP("to int64", a.to(int64), with(matrix, hundreds)).unless(int64);
OP("to uint8", a.to(uint8), with(matrix, positive)).unless(uint8);
OP("to bool", a.to(bool_), matrix).unless(bool_);
OP("copy_", a.copy_(b), matrix, matrix).is(in_place);
OP("fill_", a.fill_(1), matrix).is(in_place);
OP("zero_", a.zero_(), matrix).is(in_place);

OP("rand", rand({n, n}, like)).is(draws);
OP("randn", randn({n, n}, like)).is(draws);
OP("normal", EITHER(normal(1, 2, {n, n}, like), normal(1, 2, {n, n}, {}, like))).is(draws);
OP("randint", randint(0, 100, {n, n}, like)).is(draws);
OP("randperm", randperm(n * n, like)).is(draws | wide_dtypes);
OP("rand_like", rand_like(a), constant(matrix)).is(draws | dense_only);
OP("randn_like", randn_like(a), constant(matrix)).is(draws | dense_only);
OP("randint_like", randint_like(a, 0, 100), constant(matrix)).is(draws | dense_only);
OP("bernoulli", bernoulli(a), constant(with(matrix, probability))).is(draws);
OP("multinomial 100", multinomial(a, std::min<int64_t>(100, n)), constant(with(matrix, positive))).is(draws);
OP("multinomial with replacement", multinomial(a, n, true), constant(with(matrix, positive))).is(draws | wide_dtypes);
OP("poisson", poisson(a), constant({{n, n / 8 + 1}, positive})).is(draws);
OP("poisson of large rates", poisson(a), constant({{n, n / 8 + 1}, {10, 200}})).is(draws);
OP("uniform_", a.uniform_(), matrix).is(draws | in_place);
OP("normal_", a.normal_(), matrix).is(draws | in_place);
OP("bernoulli_", a.bernoulli_(0.5), matrix).is(draws | in_place);
OP("dropout", dropout(a, 0.1, true), matrix).is(draws);
