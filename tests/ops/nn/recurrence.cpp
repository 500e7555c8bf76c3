// The fused recurrence against the composed steps in float64.

#include <doctest/doctest.h>
#include <spool/ops/nn/recurrence.h>
#include <spool/spool.h>

#include <cmath>
#include <vector>

#include "tests/support/device.h"
#include "tests/support/thread_count.h"

using namespace spool;
using namespace spool::test;
using Cell = detail::kernel::Recurrence::Cell;

namespace {

using Tensors = std::vector<Tensor>;

struct Sizes {
  int64_t length, batch, features, hidden;
  bool bias = true;
};

constexpr Cell cells[] = {Cell::tanh, Cell::relu, Cell::gru, Cell::lstm};

/// The members of RecurrenceInputs.
Tensors drawn(Cell cell, const Sizes& sizes, DType dtype) {
  const auto draw = [&](const Shape& shape, double scale = 1) {
    return (randn(shape, {float64, test_device()}) * scale).to(dtype);
  };
  const int64_t rows = detail::kernel::gate_count(cell) * sizes.hidden;
  return {draw({sizes.batch, sizes.length, sizes.features}).transpose(0, 1),
          draw({rows, sizes.features}, 1 / std::sqrt(sizes.features)),
          draw({rows, sizes.hidden}, 0.5 / std::sqrt(sizes.hidden)),
          sizes.bias ? draw(rows) : Tensor(),
          sizes.bias ? draw(rows) : Tensor(),
          draw({sizes.hidden, sizes.batch}).t(),
          cell == Cell::lstm ? draw({sizes.batch, sizes.hidden}) : Tensor()};
}

/// The result without the tape, and then its derivatives up to `order`.
Tensors outcome(Cell cell, Tensors t, DType dtype, bool composed, int order = 1) {
  Tensors variables;
  for (Tensor& x : t) {
    if (x.defined()) variables.push_back(x = x.to(dtype).detach().requires_grad_());
  }
  const auto run = [&] {
    const detail::RecurrenceInputs in = {t[0], t[1], t[2], t[3], t[4], t[5], t[6]};
    const auto [y, c] =
        composed ? detail::composed_recurrence(cell, in) : detail::recurrence("test", cell, in);
    return c.defined() ? cat({y, c[newaxis]}) : y;
  };
  Tensors results;
  {
    const NoGrad unrecorded;
    results.push_back(run());
  }
  Tensor loss = run().to(float64).sin().sum();
  for (int i = 1; i <= order; ++i) {
    const Tensors grads = grad(loss, variables, {.create_graph = i < order});
    results.insert(results.end(), grads.begin(), grads.end());
    loss = zeros_like(loss);
    for (const Tensor& g : grads) loss = loss + g.square().sum();
  }
  return results;
}

void check_against_composed(const Sizes& sizes, DType dtype, double tolerance, int order = 1) {
  manual_seed(0);
  for (const Cell cell : cells) {
    // Rounding may take a half to the other side of the kink.
    if (cell == Cell::relu && dtype == bfloat16) continue;
    INFO(dtype, ", cell ", static_cast<int>(cell), ", batch ", sizes.batch, ", hidden ",
         sizes.hidden);
    const Tensors t = drawn(cell, sizes, dtype);
    const Tensors actual = outcome(cell, t, dtype, false, order);
    const Tensors expected = outcome(cell, t, float64, true, order);
    for (size_t i = 0; i < actual.size(); ++i) {
      INFO("result ", i);
      CHECK(actual[i].dtype() == dtype);
      CHECK((actual[i] - expected[i]).abs().amax().item<double>() <=
            tolerance * expected[i].abs().amax().item<double>());
    }
  }
}

}  // namespace

TEST_CASE("the fused recurrence agrees with its composed steps") {
  for (const Sizes& sizes : {Sizes{3, 1, 1, 1}, Sizes{7, 3, 5, 17, false}, Sizes{5, 37, 4, 33},
                             Sizes{4, 9, 3, 64}, Sizes{3, 51, 2, 163}}) {
    check_against_composed(sizes, float64, 1e-12);
    check_against_composed(sizes, float32, 2e-5);
  }
  check_against_composed({6, 5, 4, 19}, bfloat16, 0.05);
}

TEST_CASE("the fused recurrence takes halves as they are, at sizes for each kind of product") {
  if (!test_device().is_cpu()) {
    MESSAGE("skipped: only the CPU fuses it");
    return;
  }
  for (const Sizes& sizes :
       {Sizes{3, 1, 1, 1}, Sizes{3, 2, 40, 9, false}, Sizes{9, 37, 20, 33}, Sizes{4, 3, 2, 163}}) {
    check_against_composed(sizes, float16, 1e-2);
  }
  manual_seed(0);
  const Tensors t = drawn(Cell::gru, {5, 2, 3, 4}, float16);
  CHECK(allclose(outcome(Cell::gru, t, float16, false, 2).back().to(float64),
                 outcome(Cell::gru, t, float64, true, 2).back(), {.rtol = 0.02, .atol = 0.02}));
}

TEST_CASE("the fused recurrence has second derivatives") {
  check_against_composed({4, 2, 3, 5}, float64, 1e-11, 2);
  check_against_composed({3, 1, 2, 3, false}, float64, 1e-11, 2);
}

TEST_CASE("the fused recurrence gives the same bits at any thread count") {
  for (const Sizes& sizes : {Sizes{9, 37, 4, 33}, Sizes{3, 13, 2, 163}}) {
    const Tensors t = drawn(Cell::lstm, sizes, float32);
    const auto on = [&](int count) {
      const ThreadCount threads(count);
      return outcome(Cell::lstm, t, float32, false);
    };
    const Tensors alone = on(1);
    const Tensors shared = on(3);
    for (size_t i = 0; i < alone.size(); ++i) CHECK((alone[i] == shared[i]).all().item<bool>());
  }
}

TEST_CASE("a recurrent layer's output may be overwritten before the backward pass") {
  const nn::RNN rnn(2, 3);
  const Tensor x = randn({5, 2, 2});
  const Tensor& weight = rnn.weights[0].weight_hh;
  const Tensor expected = grad((rnn(x).output * 2).sum(), {weight})[0];
  CHECK(allclose(grad(rnn(x).output.mul_(2).sum(), {weight})[0], expected));
}
