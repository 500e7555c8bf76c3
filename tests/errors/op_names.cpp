// An error names the op that the user called, and ends with the line of the call.

#include <tests/errors/support.h>

using namespace spool;

namespace {

void check_named(const std::string& op, const std::string& what, int line) {
  INFO(what);
  CHECK(what.starts_with(op + ": "));
  CHECK(what.ends_with("op_names.cpp:" + std::to_string(line)));
}

}  // namespace

#define CHECK_NAMED(name, ...) check_named(name, WHAT(__VA_ARGS__), __LINE__)
#define CHECK_OP(op, ...) CHECK_NAMED(#op, spool::op(__VA_ARGS__))
#define CHECK_MEMBER(x, op, ...) CHECK_NAMED(#op, (x).op(__VA_ARGS__))

TEST_CASE("each form of an elementwise op has its own name") {
  const Tensor undefined;
  Tensor two = ones({2});
  const Tensor three = ones({3});
#define CHECK_UNARY_OP(op)        \
  CHECK_OP(op, undefined);        \
  CHECK_OP(op##_, undefined);     \
  CHECK_MEMBER(undefined, op);    \
  CHECK_MEMBER(undefined, op##_); \
  CHECK_OP(op##_out, two, three);
  SPOOL_UNARY_OPS(CHECK_UNARY_OP)
#define CHECK_BINARY_OP(op)        \
  CHECK_OP(op, two, three);        \
  CHECK_OP(op##_, two, three);     \
  CHECK_MEMBER(two, op, three);    \
  CHECK_MEMBER(two, op##_, three); \
  CHECK_MEMBER(undefined, op, 1);  \
  CHECK_OP(op##_out, two, three, three);
  SPOOL_BINARY_OPS(CHECK_BINARY_OP)
  CHECK_NAMED("add", two + three);
  CHECK_NAMED("lt", two < three);
  CHECK_NAMED("neg", -undefined);
  CHECK_NAMED("add_", two += three);
  CHECK_NAMED("div_", two /= three);
}

TEST_CASE("each reduction names itself for an undefined tensor and for a bad axis") {
  const Tensor undefined;
  const Tensor x = ones({2, 3});
#define CHECK_REDUCTION(op)    \
  CHECK_OP(op, undefined);     \
  CHECK_MEMBER(undefined, op); \
  CHECK_OP(op, x, 5);          \
  CHECK_MEMBER(x, op, 5)
  CHECK_REDUCTION(sum);
  CHECK_REDUCTION(mean);
  CHECK_REDUCTION(prod);
  CHECK_REDUCTION(nansum);
  CHECK_REDUCTION(nanmean);
  CHECK_REDUCTION(amax);
  CHECK_REDUCTION(amin);
  CHECK_REDUCTION(max);
  CHECK_REDUCTION(min);
  CHECK_REDUCTION(argmax);
  CHECK_REDUCTION(argmin);
  CHECK_REDUCTION(median);
  CHECK_REDUCTION(all);
  CHECK_REDUCTION(any);
  CHECK_REDUCTION(count_nonzero);
  CHECK_REDUCTION(var);
  CHECK_REDUCTION(std);
  CHECK_REDUCTION(logsumexp);
  CHECK_REDUCTION(sort);
  CHECK_REDUCTION(argsort);
  CHECK_REDUCTION(squeeze);
  CHECK_REDUCTION(flatten);
  CHECK_REDUCTION(unbind);
  CHECK_OP(sum_out, x, x, 5);
  CHECK_OP(argmax_out, x, x, 5);
  CHECK_OP(norm, x, 2, 5);
}

TEST_CASE("each op names itself for an undefined tensor") {
  const Tensor u;
  const Tensor x = ones({2, 2});
  const Tensor i = zeros({2, 2}, {.dtype = int64});
  CHECK_NAMED("add", x + u);
  CHECK_NAMED("mul", Tensor() * x);
  CHECK_NAMED("sub_", x.clone().sub_(u));
  CHECK_OP(pow, x, u);
  CHECK_OP(where, x > 0, u, x);
  CHECK_OP(lerp, x, x, u);
  CHECK_OP(isclose, u, x);
  CHECK_OP(masked_fill, x, x > 0, u);
  CHECK_OP(scatter, x, 0, i, u);
  CHECK_OP(copy_, x, u);
  CHECK_OP(fill_, x, u);
  CHECK_OP(zero_, u);
  CHECK_OP(clone, u);
  CHECK_OP(contiguous, u);
  CHECK_OP(to, u, float64);
  CHECK_OP(conv1d, x, u);
  CHECK_OP(conv2d, u, x);
  CHECK_OP(conv_transpose1d, x, u);
  CHECK_OP(conv_transpose2d, u, x);
  CHECK_OP(scaled_dot_product_attention, x, u, x);
  CHECK_OP(empty_like, u);
  CHECK_OP(zeros_like, u);
  CHECK_OP(ones_like, u);
  CHECK_OP(full_like, u, 1);
  CHECK_OP(rand_like, u);
  CHECK_OP(randn_like, u);
  CHECK_OP(randint_like, u, 0, 2);
  CHECK_OP(where, u, x, x);
  CHECK_OP(where_out, x, u, x, x);
  CHECK_OP(masked_fill, x, u, 0);
  CHECK_OP(masked_fill_, x, u, 0);
  CHECK_OP(clamp, u, 0, 1);
  CHECK_OP(clamp_, u, 0, 1);
  CHECK_OP(clamp_min, u, 0);
  CHECK_OP(clamp_max, u, 0);
  CHECK_OP(lerp_, u, x, 0.5);
  CHECK_OP(nan_to_num, u);
  CHECK_OP(gelu, u);
  CHECK_OP(leaky_relu, u);
  CHECK_OP(elu, u);
  CHECK_OP(softplus, u);
  CHECK_OP(allclose, u, x);
  CHECK_OP(equal, u, x);
  CHECK_OP(index_select, x, 0, u);
  CHECK_OP(index_select_out, x, x, 0, u);
  CHECK_OP(index_add, u, 0, i, x);
  CHECK_OP(index_add_, u, 0, i, x);
  CHECK_OP(gather, u, 0, i);
  CHECK_OP(scatter, u, 0, i, x);
  CHECK_OP(scatter_, u, 0, i, x);
  CHECK_OP(scatter_add, u, 0, i, x);
  CHECK_OP(scatter_add_, u, 0, i, x);
  CHECK_OP(masked_select, x, u);
  CHECK_OP(nonzero, u);
  CHECK_OP(one_hot, u);
  CHECK_OP(embedding, i, u);
  CHECK_OP(matmul, x, u);
  CHECK_OP(matmul_out, u, x, x);
  CHECK_OP(linear, x, u);
  CHECK_OP(dot, u, u);
  CHECK_OP(mv, x, u);
  CHECK_OP(mm, x, u);
  CHECK_OP(bmm, u, x);
  CHECK_OP(outer, u, u);
  CHECK_OP(addmm, u, x, x);
  CHECK_OP(tensordot, x, u);
  CHECK_OP(einsum, "ij,jk", {x, u});
  CHECK_OP(cdist, x, u);
  CHECK_OP(im2col, u, 1);
  CHECK_OP(col2im, u, 2, 1);
  CHECK_OP(cross_entropy, x, u);
  CHECK_OP(nll_loss, x, u);
  CHECK_OP(mse_loss, x, u);
  CHECK_OP(l1_loss, x, u);
  CHECK_OP(huber_loss, x, u);
  CHECK_OP(binary_cross_entropy_with_logits, x, u);
  CHECK_OP(layer_norm, u, 2);
  CHECK_OP(batch_norm, u, x, x);
  CHECK_OP(max_pool1d, u, 1);
  CHECK_OP(max_pool2d, u, 1);
  CHECK_OP(max_pool1d_with_indices, u, 1);
  CHECK_OP(max_pool2d_with_indices, u, 1);
  CHECK_OP(avg_pool1d, u, 1);
  CHECK_OP(avg_pool2d, u, 1);
  CHECK_OP(adaptive_avg_pool1d, u, 1);
  CHECK_OP(adaptive_avg_pool2d, u, 1);
  CHECK_OP(softmax, u, 0);
  CHECK_OP(log_softmax, u, 0);
  CHECK_OP(bernoulli, u);
  CHECK_OP(multinomial, u, 1);
  CHECK_OP(uniform_, u);
  CHECK_OP(normal_, u);
  CHECK_OP(bernoulli_, u);
  CHECK_OP(dropout, u);
  CHECK_OP(norm, u);
  CHECK_OP(cumsum, u, 0);
  CHECK_OP(cumprod, u, 0);
  CHECK_OP(diff, u);
  CHECK_OP(topk, u, 1);
  CHECK_OP(unique, u);
  CHECK_OP(unique_all, u);
  CHECK_OP(searchsorted, u, 1);
  CHECK_OP(bincount, u);
  CHECK_OP(cat, {x, u});
  CHECK_OP(cat_out, u, {x, x});
  CHECK_OP(stack, {x, u});
  CHECK_OP(stack_out, u, {x, x});
  CHECK_OP(repeat, u, 2);
  CHECK_OP(tile, u, 2);
  CHECK_OP(repeat_interleave, u, 2);
  CHECK_OP(flip, u, 0);
  CHECK_OP(roll, u, 1);
  CHECK_OP(pad, u, {1, 1});
  CHECK_OP(tril, u);
  CHECK_OP(triu, u);
  CHECK_OP(diag, u);
  CHECK_OP(trace, u);
  CHECK_OP(meshgrid, {u, u});
  CHECK_OP(reshape, u, 1);
  CHECK_OP(view, u, 1);
  CHECK_OP(unflatten, u, 0, 1);
  CHECK_OP(unsqueeze, u, 0);
  CHECK_OP(transpose, u, 0, 1);
  CHECK_OP(t, u);
  CHECK_OP(mT, u);
  CHECK_OP(permute, u, 0);
  CHECK_OP(movedim, u, 0, 1);
  CHECK_OP(expand, u, 1);
  CHECK_OP(expand_as, x, u);
  CHECK_OP(broadcast_to, u, 1);
  CHECK_OP(narrow, u, 0, 0, 1);
  CHECK_OP(select, u, 0, 0);
  CHECK_OP(diagonal, u);
  CHECK_OP(unfold, u, 0, 1, 1);
  CHECK_OP(split, u, 1);
  CHECK_OP(chunk, u, 1);
}

TEST_CASE("a composed op names itself when one of its parts fails") {
  const Tensor x = ones({2, 3});
  const Tensor y = ones({4, 5});
  const Tensor whole = ones({2, 3}, {.dtype = int64});
  const Tensor flags = ones({2, 3}, {.dtype = bool_});
  const Tensor far = tensor({7, 7});
  CHECK_OP(mse_loss, x, y);
  CHECK_OP(mse_loss, flags, flags);
  CHECK_OP(l1_loss, flags, flags);
  CHECK_OP(huber_loss, x, y);
  CHECK_OP(cross_entropy, x, far);
  CHECK_OP(nll_loss, x, far);
  CHECK_OP(binary_cross_entropy_with_logits, x, y);
  CHECK_OP(einsum, "ij,kj", {x, whole});
  CHECK_OP(einsum, "ij,jk", {x, y});
  CHECK_OP(tensordot, x, y, 1);
  CHECK_OP(linear, x, y);
  CHECK_OP(linear, x, x, y);
  CHECK_OP(addmm, y, x, x.t());
  CHECK_OP(outer, x, y);
  CHECK_OP(cdist, x, y);
  CHECK_OP(var, whole);
  CHECK_OP(std, whole);
  CHECK_OP(norm, whole);
  CHECK_OP(nanmean, whole);
  CHECK_OP(lerp, x, y, 0.5);
  CHECK_OP(isclose, x, y);
  CHECK_OP(allclose, x, y);
  CHECK_OP(clamp, x, y, 1);
  CHECK_OP(where, flags, x, y);
  CHECK_OP(masked_fill, y, flags, 0);
  CHECK_OP(masked_select, y, flags);
  CHECK_OP(embedding, far, x);
  CHECK_OP(one_hot, far, 3);
  CHECK_OP(gather, x, 0, whole * 9);
  CHECK_OP(index_add, x, 0, far, x);
  CHECK_OP(stack, {x, y});
  CHECK_OP(tile, x, -1);
  CHECK_OP(diff, x, 1, 5);
  CHECK_OP(trace, far);
  CHECK_OP(expand_as, x, y);
  CHECK_OP(broadcast_to, x, {7});
  CHECK_OP(movedim, x, 0, 5);
  CHECK_OP(chunk, x, 2, 5);
  CHECK_OP(layer_norm, x, 4);
  CHECK_OP(multinomial, -x, 1);
  CHECK_OP(bernoulli, x * 2);
  CHECK_OP(zeros_like, x, {.dtype = int64, .requires_grad = true});
  CHECK_OP(randn, {-1});
  CHECK_OP(eye, -1);
  CHECK_OP(arange, 0, 1, 0);
}

TEST_CASE("indexing names the read or the write") {
  Tensor x = ones({2, 3});
  CHECK_NAMED("index", x[5]);
  CHECK_NAMED("index", x[tensor({9})]);
  CHECK_NAMED("index", x[ones({4}) > 0]);
  CHECK_NAMED("index_put_", x[0] = ones({4}));
  CHECK_NAMED("index_put_", x[tensor({0})] = ones({4}));
  CHECK_NAMED("index_put_", x[x > 0] = ones({4}));
  CHECK_NAMED("add_", x[0] += ones({4}));
}

TEST_CASE("a layer names itself, and not the ops inside it") {
  const Tensor undefined;
  const Tensor x = ones({2, 5});
#define CHECK_LAYER(Layer, input, ...) CHECK_NAMED(#Layer, nn::Layer(__VA_ARGS__)(input))
  CHECK_LAYER(Linear, x, 3, 2);
  CHECK_LAYER(Linear, undefined, 3, 2);
  CHECK_LAYER(Conv1d, x, 3, 2, 1);
  CHECK_LAYER(Conv2d, x, 3, 2, 1);
  CHECK_LAYER(ConvTranspose2d, x, 3, 2, 1);
  CHECK_LAYER(BatchNorm1d, x, 3);
  CHECK_LAYER(BatchNorm2d, x, 3);
  CHECK_LAYER(LayerNorm, x, 3);
  CHECK_LAYER(Embedding, x, 3, 2);
  CHECK_LAYER(Dropout, undefined, 0.5);
  CHECK_LAYER(MaxPool1d, x, 9);
  CHECK_LAYER(MaxPool2d, x, 9);
  CHECK_LAYER(AvgPool1d, x, 9);
  CHECK_LAYER(AvgPool2d, x, 9);
  CHECK_LAYER(AdaptiveAvgPool1d, undefined, 1);
  CHECK_LAYER(AdaptiveAvgPool2d, x, 1);
  CHECK_LAYER(Flatten, x, 7);
  CHECK_LAYER(Softmax, x, 7);
  CHECK_LAYER(LogSoftmax, x, 7);
  CHECK_LAYER(ReLU, undefined, );
  CHECK_LAYER(Sigmoid, undefined, );
  CHECK_LAYER(Tanh, undefined, );
  CHECK_LAYER(SiLU, undefined, );
  CHECK_LAYER(GELU, undefined, );
  CHECK_LAYER(LeakyReLU, undefined, );
  CHECK_LAYER(ELU, undefined, );
  CHECK_LAYER(RNN, x.to(float64), 5, 2);
  CHECK_LAYER(GRU, x.to(float64), 5, 2);
  CHECK_LAYER(LSTM, x.to(float64), 5, 2);
  CHECK_NAMED("MultiheadAttention", nn::MultiheadAttention(4, 2)(x, x, x));
}
