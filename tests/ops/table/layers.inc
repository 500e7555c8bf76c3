// Norms, losses and the other ops of today's networks. nn.inc has the rest of ops/nn/.

const Input channel_parameter = {{channels}};
const Input query_heads = {{is_small ? 1 : 2, is_small ? 4 : 16, 2 * side, is_small ? 4 : 64}, below_one};
const Input key_heads = {{is_small ? 1 : 2, is_small ? 2 : 4, 2 * side, is_small ? 4 : 64}, below_one};
const Input one_query = {{is_small ? 1 : 2, is_small ? 4 : 16, 1, is_small ? 4 : 64}, below_one};
const Input cached_heads = {{is_small ? 1 : 2, is_small ? 2 : 4, n, is_small ? 4 : 64}, below_one};
const Input frames = {{is_small ? n : n / 5, batch, is_small ? 4 : 32}, {-5, -1}};
const Input transcripts = {{batch, is_small ? 2 : 30}, {1, 3}, Role::index};

OP("rms_norm", rms_norm(a, {n}, b), matrix, vector);
OP("group_norm", group_norm(a, (a.size(1) + 3) / 4, b, c), images, channel_parameter, channel_parameter);
OP("instance_norm", EITHER(instance_norm(a, {}, {}, b, c), instance_norm(a, b, c, {}, {}, true, 0.1, 1e-5, false)), images, channel_parameter, channel_parameter);
OP("normalize", EITHER(normalize(a), torch::nn::functional::normalize(a)), matrix);
OP("cosine_similarity", cosine_similarity(a, b), matrix, matrix);
OP("prelu", prelu(a, b), images, channel_parameter);
OP("dropout1d", EITHER(dropout1d(a, 0.001), feature_dropout(a, 0.001, true)), signals).is(draws);
OP("dropout2d", EITHER(dropout2d(a, 0.001), feature_dropout(a, 0.001, true)), images).is(draws);
OP("dropout3d", EITHER(dropout3d(a.unsqueeze(2), 0.001), feature_dropout(a.unsqueeze(2), 0.001, true)), images).is(draws);

OP("attention with grouped queries", EITHER(scaled_dot_product_attention(a, b, c, {.is_causal = true, .enable_gqa = true}), scaled_dot_product_attention(a, b, c, {}, 0, true, {}, true)), query_heads, key_heads, key_heads);
OP("attention with grouped queries, decoding", EITHER(scaled_dot_product_attention(a, b, c, {.enable_gqa = true}), scaled_dot_product_attention(a, b, c, {}, 0, false, {}, true)), one_query, cached_heads, cached_heads);
OP("rotary_embedding", EITHER(rotary_embedding(a), ([&x = a] { const auto half = x.size(-1) / 2; const auto angles = outer(arange(x.size(-2), options_for(float64)), pow(1e4, arange(half, options_for(float64)) / -half)).repeat({1, 2}); return x * angles.cos().to(x.dtype()) + cat({-x.narrow(-1, half, half), x.narrow(-1, 0, half)}, -1) * angles.sin().to(x.dtype()); }())), query_heads);
OP("pad_sequence", pad_sequence({a, b.narrow(0, 0, n / 2), b.narrow(0, 1, n - 1)}), matrix, matrix);
OP("checkpoint", EITHER(checkpoint([](const Tensor& x) { return sin(cos(x)); }, a), sin(cos(a))), matrix);

OP("smooth_l1_loss", smooth_l1_loss(a, b), matrix, constant(matrix));
OP("kl_div", kl_div(a, b), with(matrix, {-9, 0}), constant(with(matrix, {0.01, 1})));
OP("binary_cross_entropy", binary_cross_entropy(a, b), with(matrix, {0.05, 0.95}), constant(with(matrix, probability)));
OP("ctc_loss", ctc_loss(log_softmax(a, 2), b, Sizes(a.size(1), a.size(0)), Sizes(b.size(0), b.size(1))), frames, transcripts).is(wide_dtypes);
