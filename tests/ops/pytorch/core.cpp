// The ops of tests/fixtures/operators.py.

#include <cmath>
#include <map>
#include <set>

#include "tests/ops/pytorch/replay.h"

using namespace spool;
using namespace spool::test;

namespace {

/// The axes in argument `i`, where None means all of those of the first argument.
Dims axes(const Arguments& a, size_t i) {
  if (!a[i].is_none()) return a[i].shape();
  Dims all;
  for (int64_t axis = 0; axis < a[0].tensor.ndim(); ++axis) all.push_back(axis);
  return all;
}

PadMode pad_mode(const std::string& name) {
  using enum PadMode;
  const std::map<std::string, PadMode> modes = {{"constant", constant},
                                                {"reflect", reflect},
                                                {"replicate", replicate},
                                                {"circular", circular}};
  return modes.at(name);
}

Reduction reduction(const std::string& name) {
  return name == "none" ? Reduction::none : name == "sum" ? Reduction::sum : Reduction::mean;
}

Tensor set_item(Tensor target, const Arguments& a) {
  target[a[1].indices()] = a[2].operand();
  return target;
}

#define UNARY(name) CALL(name, X)
#define BINARY(name) CALL(name, O(0), O(1))
#define IN_PLACE(name) CALL(name, X.clone(), T(1))
#define REDUCTION(name) \
  OP(name, a[1].is_none() && !B(2) ? spool::name(X) : spool::name(X, axes(a, 1), B(2)))
#define PICKING(name) OP(name, a[1].is_none() ? Results(name(X)) : Results(name(X, I(1), B(2))))

// clang-format off
constexpr Replay replays[] = {
  SPOOL_UNARY_OPS(UNARY)
  SPOOL_BINARY_OPS(BINARY)
  IN_PLACE(add_) IN_PLACE(div_) IN_PLACE(pow_) IN_PLACE(lt_) IN_PLACE(bitwise_or_) IN_PLACE(copy_)
  CALL(gelu, X, a[1].word == "tanh" ? GeluApproximation::tanh : GeluApproximation::none)
  CALL(leaky_relu, X, R(1))
  CALL(elu, X, R(1))
  CALL(softplus, X, R(1), R(2))
  CALL(nan_to_num, X, {R(1), a[2].optional_real(), a[3].optional_real()})
  CALL(clamp, X, a[1].optional_operand(), a[2].optional_operand())
  CALL(clamp_min, X, O(1))
  CALL(clamp_max, X, O(1))
  CALL(lerp, X, O(1), O(2))
  CALL(where, T(1), O(0), O(2))
  CALL(masked_fill, X, T(1), O(2))
  CALL(isclose, O(0), O(1), {R(2), R(3), B(4)})
  CALL(allclose, X, T(1), {R(2), R(3), B(4)})
  CALL(equal, X, T(1))

  OP(arange, a[1].is_none() ? arange(a[0].number, a[3].options())
                            : arange(a[0].number, a[1].number, a[2].number, a[3].options()))
  CALL(linspace, R(0), R(1), I(2), a[3].options())
  OP(eye, a[1].is_none() ? eye(I(0), a[2].options()) : eye(I(0), I(1), a[2].options()))
  CALL(zeros, S(0), a[1].options())
  CALL(ones, S(0), a[1].options())
  CALL(full, S(0), a[1].number, a[2].options())
  CALL(zeros_like, X, a[1].options())
  CALL(ones_like, X, a[1].options())
  CALL(full_like, X, a[1].number, a[2].options())
  UNARY(clone) UNARY(contiguous)
  CALL(to, X, *a[1].options().dtype)
  CALL(fill_, X.clone(), O(1))

  UNARY(t) UNARY(mT)
  CALL(reshape, X, S(1))
  CALL(view, X.contiguous(), S(1))
  CALL(flatten, X, I(1), I(2))
  CALL(unflatten, X, I(1), S(2))
  OP(squeeze, a[1].is_none() ? squeeze(X) : squeeze(X, S(1)))
  CALL(unsqueeze, X, I(1))
  CALL(transpose, X, I(1), I(2))
  CALL(permute, X, S(1))
  CALL(movedim, X, S(1), S(2))
  CALL(expand, X, S(1))
  CALL(expand_as, X, T(1))
  CALL(broadcast_to, X, S(1))
  CALL(narrow, X, I(1), I(2), I(3))
  CALL(select, X, I(1), I(2))
  CALL(diagonal, X, I(1), I(2), I(3))
  CALL(unfold, X, I(1), I(2), I(3))
  OP(split, a[1].is_list() ? split(X, std::vector<int64_t>(S(1)), I(2)) : split(X, I(1), I(2)))
  CALL(chunk, X, I(1), I(2))
  CALL(unbind, X, I(1))

  CALL(cat, a[0].tensors(), I(1))
  CALL(stack, a[0].tensors(), I(1))
  CALL(repeat, X, S(1))
  CALL(tile, X, S(1))
  OP(repeat_interleave, a[1].is_tensor() ? repeat_interleave(X, T(1), a[2].optional_integer())
                                         : repeat_interleave(X, I(1), a[2].optional_integer()))
  CALL(flip, X, S(1))
  OP(roll, a[2].is_none() && !a[1].is_list() ? roll(X, I(1))
                                             : roll(X, S(1), a[2].is_none() ? Dims() : S(2)))
  CALL(pad, X, S(1), pad_mode(a[2].word), a[3].number)
  CALL(tril, X, I(1))
  CALL(triu, X, I(1))
  CALL(diag, X, I(1))
  UNARY(trace)
  CALL(meshgrid, a[0].tensors(), a[1].word == "xy" ? MeshgridIndexing::xy : MeshgridIndexing::ij)

  REDUCTION(sum) REDUCTION(mean) REDUCTION(prod) REDUCTION(nansum) REDUCTION(nanmean)
  REDUCTION(amax) REDUCTION(amin) REDUCTION(argmax) REDUCTION(argmin)
  REDUCTION(all) REDUCTION(any) REDUCTION(count_nonzero) REDUCTION(logsumexp)
  PICKING(max) PICKING(min) PICKING(median)
  CALL(var, X, axes(a, 1), {a[2].optional_real().value_or(1), B(3)})
  CALL(std, X, axes(a, 1), {a[2].optional_real().value_or(1), B(3)})
  CALL(norm, X, R(1), axes(a, 2), B(3))
  CALL(cumsum, X, I(1))
  CALL(cumprod, X, I(1))
  CALL(diff, X, I(1), I(2))
  CALL(softmax, X, I(1))
  CALL(log_softmax, X, I(1))

  OP(getitem, X[a[1].indices()])
  OP(setitem, set_item(X.clone(), a))
  OP(index_put_, X.clone().index_put_(a[1].indices(), O(2), B(3)))
  CALL(index_select, X, I(1), T(2))
  CALL(index_add, X, I(1), T(2), T(3))
  CALL(gather, X, I(1), T(2))
  CALL(scatter, X, I(1), T(2), O(3))
  CALL(scatter_add, X, I(1), T(2), T(3))
  CALL(masked_select, X, T(1))
  UNARY(nonzero)
  CALL(one_hot, X, I(1))
  CALL(sort, X, I(1), B(2))
  CALL(argsort, X, I(1), B(2))
  CALL(topk, X, I(1), {I(2), B(3), B(4)})
  OP(unique, unique_all(X))
  CALL(searchsorted, X, O(1), B(2))
  CALL(bincount, X, T(1), I(2))

  CALL(matmul, X, T(1)) CALL(dot, X, T(1)) CALL(mv, X, T(1))
  CALL(mm, X, T(1)) CALL(bmm, X, T(1)) CALL(outer, X, T(1))
  CALL(linear, X, T(1), T(2))
  CALL(addmm, X, T(1), T(2), a[3].number, a[4].number)
  OP(tensordot, a[2].is_list() ? tensordot(X, T(1), a[2].items[0].shape(), a[2].items[1].shape())
                               : tensordot(X, T(1), I(2)))
  CALL(einsum, a[1].word, a[0].tensors())
  CALL(mse_loss, X, T(1), reduction(a[2].word))
  CALL(cross_entropy, X, T(1), {T(2), I(3), reduction(a[4].word), R(5)})

  UNARY(bernoulli)
  CALL(multinomial, X, I(1), B(2))
  OP(rand, zeros_like(rand(S(0), a[1].options())))
  OP(randn, zeros_like(randn(S(0), a[1].options())))
  OP(normal, zeros_like(normal(R(0), R(1), S(2), {.device = test_device()})))
  OP(randint, zeros_like(randint(I(0), I(1), S(2), a[3].options())))
  OP(randperm, randperm(I(0), a[1].options()).sort().values)
  OP(uniform_, zeros_like(X.clone().uniform_(R(1), R(2))))
  OP(normal_, zeros_like(X.clone().normal_(R(1), R(2))))
};
// clang-format on

}  // namespace

TEST_CASE("every op gives PyTorch's answers") {
  // The macros also name these, which statistics.cpp replays.
  const std::set<std::string> special = {"erfc", "erfinv", "lgamma", "digamma", "xlogy"};
  std::vector<Replay> core(std::begin(replays), std::end(replays));
  std::erase_if(core, [&](const Replay& each) { return special.contains(each.op); });
  check_fixtures("pytorch", core);
}
