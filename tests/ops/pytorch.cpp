// Replays the calls in tests/fixtures, and expects PyTorch's values, dtypes, shapes, gradients and
// refusals. The arguments of each op are those in tests/fixtures/operators.py.

#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tests/support/device.h"
#include "tests/support/fixture_path.h"
#include "tests/support/fixtures.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;

namespace {

struct Results {
  Results(const Tensor& only) : tensors{only} {}
  Results(bool truth) : tensors{tensor(truth, {.device = test_device()})} {}
  Results(const ValuesAndIndices& pair) : tensors{pair.values, pair.indices} {}
  Results(const UniqueResult& all) : tensors{all.values, all.inverse_indices, all.counts} {}
  Results(Tensors many) : tensors(std::move(many)) {}
  Tensors tensors;
};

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

struct Replay {
  const char* op;
  Results (*call)(const Arguments&);
};

#define X a[0].tensor
#define T(i) a[i].tensor
#define O(i) a[i].operand()
#define I(i) a[i].integer()
#define R(i) a[i].real()
#define B(i) a[i].flag()
#define S(i) a[i].shape()
#define OP(name, ...) {#name, [](const Arguments& a) -> Results { return __VA_ARGS__; }},
#define CALL(name, ...) OP(name, spool::name(__VA_ARGS__))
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

/// Gives each argument its tensor, and collects those that get a gradient.
void make_tensors(Arguments& arguments, Layout layout, Tensors& leaves) {
  for (Argument& each : arguments) {
    make_tensors(each.items, layout, leaves);
    if (!each.is_tensor()) continue;
    each.tensor = to_tensor(each.array, layout);
    if (each.has_gradient) leaves.push_back(each.tensor.requires_grad_());
  }
}

Tensor seed_like(const Tensor& result) {
  Array seed = {result.shape(), {}, result.dtype()};
  for (int64_t i = 0; i < result.numel(); ++i)
    seed.values.push_back((static_cast<double>(i * 7 % 11) - 3.5) / 4);
  return to_tensor(seed);
}

Tensors gradients_of(const Tensors& results, const Tensors& leaves) {
  Tensors outputs;
  GradOptions options = {.allow_unused = true};
  for (const Tensor& each : results) {
    if (!each.requires_grad()) continue;
    outputs.push_back(each);
    options.grad_outputs.push_back(seed_like(each));
  }
  Tensors grads = grad(outputs, leaves, options);
  for (size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i].defined()) grads[i] = zeros_like(leaves[i]);
  }
  return grads;
}

/// The coarsest floating type among the tensors sets it. Accuracy is the op table's concern.
Tolerance tolerance_for(const Fixture& fixture) {
  double relative = 1e-10;
  for (const Arrays* arrays : {&fixture.results, &fixture.gradients}) {
    for (const Array& each : *arrays)
      relative = std::max(relative, epsilon_of(each.dtype) * (each.dtype == float32 ? 200 : 4));
  }
  return {relative, 1};
}

std::string mismatch(const char* what, const Tensors& got, const Arrays& expected,
                     Tolerance tolerance) {
  if (got.size() != expected.size()) return format_message("there are {} {}s", got.size(), what);
  for (size_t i = 0; i < got.size(); ++i) {
    const Array values = to_array(got[i]);
    std::string problem =
        difference(values, expected[i], is_floating_point(values.dtype) ? tolerance : Tolerance{});
    if (values.dtype != expected[i].dtype) problem = "the dtype is " + to_string(values.dtype);
    if (got[i].device() != test_device()) problem = "it is on " + to_string(got[i].device());
    if (!problem.empty()) return format_message("{} {}: {}", what, i, problem);
  }
  return {};
}

std::string replay(const Replay& op, const Fixture& fixture, Layout layout) {
  Arguments arguments = fixture.arguments;
  Tensors leaves;
  make_tensors(arguments, layout, leaves);
  try {
    // An op on numbers alone has only the default device to go by.
    const bool has_only_numbers = std::all_of(arguments.begin(), arguments.end(), [](auto& each) {
      return each.kind == Argument::Kind::number;
    });
    const DeviceScope scope(has_only_numbers ? test_device() : Device::cpu());
    const Tensors results = op.call(arguments).tensors;
    wait_all();  // a GPU reports a bad index only now
    if (fixture.raises) return "it did not throw";
    const Tolerance tolerance = tolerance_for(fixture);
    std::string problem = mismatch("result", results, fixture.results, tolerance);
    if (!problem.empty() || leaves.empty()) return problem;
    return mismatch("gradient", gradients_of(results, leaves), fixture.gradients, tolerance);
  } catch (const Error& error) {
    return fixture.raises ? "" : format_message("it threw \"{}\"", error.what());
  } catch (const std::logic_error& error) {
    return error.what();
  }
}

}  // namespace

TEST_CASE("every op gives PyTorch's answers") {
  std::map<std::string, const Replay*> ops;
  for (const Replay& each : replays) ops[each.op] = &each;
  constexpr Layout layouts[] = {Layout::transposed, Layout::offset, Layout::reversed};
  std::set<std::string> seen;
  size_t count = 0;
  for (const Fixture& fixture : read_fixtures(fixture_path(SPOOL_FIXTURES))) {
    const Replay& op = *ops.at(fixture.op);
    seen.insert(fixture.op);
    std::string problem = replay(op, fixture, Layout::contiguous);
    if (problem.empty()) problem = replay(op, fixture, layouts[count++ % std::size(layouts)]);
    CHECK_MESSAGE(problem.empty(), problem, " in: ", fixture.text.substr(0, 400));
  }
  CHECK(seen.size() == ops.size());
}
