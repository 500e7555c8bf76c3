// Parts of chains of views: their gradients, and what those cost.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/support/array.h"

using namespace spool;

namespace {

using Transform = std::function<Tensor(const Tensor&)>;
using Pick = std::function<Tensor(const Tensor& x, int64_t i)>;

/// A view op that fits `x`, which has an axis.
Transform draw_view(test::Random& random, const Tensor& x) {
  const int64_t a = random.integer(0, x.ndim() - 1);
  const int64_t b = random.integer(0, x.ndim() - 1);
  const int64_t start = random.integer(0, x.size(a) / 2);
  const int64_t step = random.integer(0, 1) == 0 ? -1 : 2;
  const bool can_grow = x.ndim() < 6;
  return [=, kind = random.integer(0, 10)](const Tensor& x) -> Tensor {
    if (kind == 0) return x.movedim(a, b);
    if (kind == 1) return x.flatten(std::min(a, b), std::max(a, b));
    if (kind == 2 && can_grow && x.size(a) % 2 == 0) return x.unflatten(a, {2, -1});
    if (kind == 3 && can_grow) return x.unsqueeze(a).expand_as(stack({x, x}, a));
    if (kind == 4) return x.narrow(a, start, x.size(a) - start);
    if (kind == 5) return x[Slice(none, none, step)];
    if (kind == 6 && a != b) return x.diagonal(0, a, b);
    if (kind == 7 && can_grow && x.size(a) > 2) return x.unfold(a, 2, 1);
    if (kind == 8 && x.ndim() > 1) return x.select(a, start);
    if (kind == 9 && can_grow) return x.unsqueeze(a);
    return x.transpose(a, b);
  };
}

const std::vector<std::pair<std::string, Pick>> picks = {
    {"an integer", [](const Tensor& x, int64_t i) { return x[i]; }},
    {"a slice", [](const Tensor& x, int64_t i) { return x[Slice(i, i + 2)]; }},
    {"an empty slice", [](const Tensor& x, int64_t i) { return x[Slice(i, i)]; }},
    {"a tensor",
     [](const Tensor& x, int64_t i) {
       return x[tensor({i, i - x.size(0)})];
     }},
    {"index_select", [](const Tensor& x, int64_t i) { return x.index_select(0, tensor({i})); }}};

/// Each takes [8, n] to a view whose first axis has at least n - 2 positions.
const std::vector<std::pair<std::string, Transform>> chains = {
    {"t", [](const Tensor& x) { return x.t(); }},
    {"flatten", [](const Tensor& x) { return x.flatten(); }},
    {"reshape",
     [](const Tensor& x) {
       return x.reshape({-1, 8});
     }},
    {"permute",
     [](const Tensor& x) {
       return x.view({2, 4, -1}).permute({2, 0, 1});
     }},
    {"diagonal",
     [](const Tensor& x) {
       return x.t().unflatten(1, {2, 4}).diagonal(1, 1, 2);
     }},
    {"gaps, merged",
     [](const Tensor& x) {
       return x.view({-1, 2, 4}).narrow(2, 1, 2).flatten(0, 1);
     }},
    {"reversed", [](const Tensor& x) { return x.t()[Slice(none, none, -1)].unsqueeze(1); }},
    {"expand",
     [](const Tensor& x) {
       return x.t().unsqueeze(1).expand({-1, 3, 8});
     }},
    {"expanded rows",
     [](const Tensor& x) {
       return x.narrow(1, 0, 1).t().expand({x.size(1), 8});
     }},
    {"unfold", [](const Tensor& x) { return x.t().unfold(0, 3, 1); }},
    {"long", [](Tensor x) {
       for (int i = 0; i < 11; ++i) x = x.t().unsqueeze(0).narrow(0, 0, 1).squeeze(0);
       return x;
     }}};

/// Checks that the bytes which backward touches grow as n does. `loss` takes a leaf of [8, n].
void check_linear(const Transform& loss, DType dtype = float32) {
  const auto bytes_for = [&](int64_t n) {
    const Tensor total = loss(ones({8, n}, {.dtype = dtype, .requires_grad = true}));
    const Profiler profiler;
    total.backward();
    int64_t bytes = 0;
    for (const ProfileRow& row : profiler.rows()) bytes += row.bytes;
    return bytes;
  };
  CHECK(bytes_for(128) < 5 * bytes_for(32));
}

}  // namespace

TEST_CASE("parts of random chains of views give their gradients to the right elements") {
  const TensorOptions doubles = {.dtype = float64};
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    INFO("seed ", seed);
    test::Random random(seed);
    const Tensor memory = zeros({6, 4, 4}, doubles);
    const Tensor layouts[] = {memory, memory.permute({2, 0, 1}), memory.mT()[Slice(none, none, -2)],
                              memory.narrow(1, 0, 1).expand({6, 2, 4})};
    // The same views of `positions` say where in the leaf each element lies.
    const Tensor x = layouts[seed % 4].detach().requires_grad_();
    Tensor view = x;
    Tensor positions = arange(x.numel()).view(x.shape());
    Tensor total = zeros({}, doubles);
    Tensor expected = zeros({x.numel()}, doubles);
    for (int64_t steps = random.integer(1, 12); steps > 0; --steps) {
      const Transform step = draw_view(random, view);
      view = step(view);
      positions = step(positions);
      if (random.integer(0, 7) == 0) view.retain_grad();
      if (steps > 1 && random.integer(0, 2) != 0) continue;
      const Pick& pick = picks[random.integer(0, picks.size() - 1)].second;
      const int64_t i = random.integer(0, view.size(0) - 1);
      const Tensor picked = pick(positions, i);
      const Tensor weights = arange(picked.numel(), doubles) + 1;
      total = total + (pick(view, i).flatten() * weights).sum();
      expected.index_add_(0, picked.flatten(), weights);
    }
    total.backward({}, {.create_graph = seed % 3 == 0});
    REQUIRE(equal(x.grad().flatten(), expected));
  }
}

TEST_CASE("parts of chains of views have second derivatives") {
  manual_seed(0);
  const Tensor x = randn({8, 4}, {.dtype = float64, .requires_grad = true});
  for (const auto& chain : chains) {
    INFO(chain.first);
    const auto f = [&](const Tensor& x) {
      Tensor total = zeros({}, {.dtype = float64});
      for (const auto& pick : picks) total = total + sin(pick.second(chain.second(x), 1)).sum();
      return total;
    };
    CHECK(gradgradcheck(f, x).mismatches == 0);
  }
}

TEST_CASE("reading parts of views that are made in the loop costs linear work in backward") {
  for (const auto& chain : chains) {
    for (const auto& pick : picks) {
      INFO(chain.first, ", ", pick.first);
      const auto loss = [&](const Tensor& x) {
        Tensor total = zeros({});
        for (int64_t i = 0; i < x.size(1) - 2; ++i) {
          total = total + pick.second(chain.second(x), i).sum() + x[{0, i}];
        }
        return total;
      };
      check_linear(loss);
      check_linear(loss, bfloat16);
    }
  }
}

TEST_CASE("writing parts of views that are made in the loop costs linear work in backward") {
  for (const auto& chain : chains) {
    if (chain.first.starts_with("expand") || chain.first == "unfold") continue;
    for (const bool by_tensor : {false, true}) {
      INFO(chain.first, by_tensor ? ", a tensor" : ", an integer");
      const auto loss = [&](const Tensor& x) {
        const Tensor y = x.clone();
        for (int64_t i = 1; i < x.size(1); ++i) {
          chain.second(y)[by_tensor ? Index(tensor({i})) : Index(i)] += chain.second(y)[i - 1] / 2;
        }
        return y.sum();
      };
      check_linear(loss);
      check_linear(loss, bfloat16);
    }
  }
}

TEST_CASE("taking the first row off again and again costs linear work in backward") {
  check_linear([](const Tensor& x) {
    Tensor total = zeros({});
    for (Tensor rest = x.t(); rest.size(0) > 0; rest = rest.narrow(0, 1, rest.size(0) - 1)) {
      total = total + rest[0].sum();
    }
    return total;
  });
}
