#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <cmath>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;
using doctest::Contains;

namespace {

Array softmax_reference(const Array& x, int64_t dim, bool log) {
  return map_lines(x, dim, [log](Line line) {
    double max = -INFINITY;
    for (const double value : line) max = std::fmax(max, value);
    double sum = 0;
    for (const double value : line) sum += std::exp(value - max);
    for (double& value : line)
      value = log ? value - max - std::log(sum) : std::exp(value - max) / sum;
    return line;
  });
}

Array reduced(const Array& losses, Reduction reduction, double count) {
  if (reduction == Reduction::none) return losses;
  double total = 0;
  for (const double loss : losses.values) total += loss;
  return filled({}, reduction == Reduction::sum ? total : total / count);
}

/// The rule of log_softmax takes exp of the rounded result, which magnifies the rounding by its
/// size.
double gradient_ulps(bool log) { return log ? 16 : 4; }

constexpr Reduction reductions[] = {Reduction::none, Reduction::mean, Reduction::sum};
constexpr int64_t ignored = 2;

/// The loss against class indices. With no third array, every class weighs 1.
Array class_loss(const Array& log_probabilities, const Arrays& x, Reduction reduction,
                 double smoothing) {
  const int64_t axis = log_probabilities.ndim() == 1 ? 0 : 1;
  const int64_t classes = log_probabilities.size(axis);
  const auto weight = [&](int64_t c) { return x.size() > 2 ? x[2].values[c] : 1; };
  double count = 0;
  const Array losses = generate(x[1].shape, [&](Shape index) {
    const auto target = static_cast<int64_t>(x[1].at(index));
    if (target == ignored) return 0.0;
    count += weight(target);
    index.insert(axis, 0);
    double loss = 0;
    for (int64_t c = 0; c < classes; ++c) {
      index[axis] = c;
      const double share =
          (c == target ? 1 - smoothing : 0) + smoothing / static_cast<double>(classes);
      if (share != 0) loss -= share * weight(c) * log_probabilities.at(index);
    }
    return loss;
  });
  return reduced(losses, reduction, count);
}

Array log_probabilities_of(const Array& logits) {
  return softmax_reference(logits, logits.ndim() == 1 ? 0 : 1, true);
}

const Input class_indices = {.low = 0, .high = 3, .dtype = int64, .differentiable = false};
const Input class_weights = {.low = 0.5, .high = 2, .differentiable = false};
const Input probabilities = {.low = 0, .high = 1};
const DTypes wide_floats = {float32, float64};

/// Keeps one target counted, so that a mean is no 0 / 0.
void count_first_target(Arrays& x) {
  if (x[1].numel() > 0) x[1].values[0] = 1;
}

Row elementwise_loss(const std::function<Tensor(Tensors)>& op, Reduction reduction,
                     const std::function<double(const double*)>& formula) {
  return {.op = op,
          .reference =
              [=](const Arrays& x) {
                const Array losses = map_elements(x, formula);
                return reduced(losses, reduction, static_cast<double>(losses.numel()));
              },
          .samples = {{{3, 4}, {3, 4}}, {{}, {}}, {{0}, {0}}},
          .dtypes = floating_dtypes,
          .magnitude = 4};
}

Row softmax_row(Sampler& sampler) {
  const Shape shape = sampler.shape();
  const int64_t dim = sampler.chance(0.4) ? -1 : sampler.dim(shape.size());
  const bool log = sampler.chance(0.5);
  return {.op = [=](const Tensors& x) { return log ? log_softmax(x[0], dim) : softmax(x[0], dim); },
          .reference = [=](const Arrays& x) { return softmax_reference(x[0], dim, log); },
          .samples = {{shape}},
          .dtypes = floating_dtypes,
          .special_values = true,
          .magnitude = log ? 1 : 1e-30,
          .half_gradient_ulps = gradient_ulps(log),
          .options = format_message("dim {}, log {}", dim, log)};
}

Row class_loss_row(Sampler& sampler) {
  Shape shape = sampler.shape(sampler.one_of({2, 2, 2, 3, 4}));
  shape[1] = std::max<int64_t>(shape[1], 2);
  Shape targets = shape;
  targets.erase(1);
  Sample sample = {shape, targets};
  if (sampler.chance(0.25)) sample.emplace_back(shape[1]);
  const Reduction reduction = reductions[sampler.integer(0, 2)];
  const bool takes_logits = sampler.chance(0.8);
  const double smoothing = takes_logits && sampler.chance(0.25) ? 0.25 : 0;
  return {.op =
              [=](const Tensors& x) {
                const Tensor weight = x.size() > 2 ? x[2] : Tensor();
                return takes_logits
                           ? cross_entropy(x[0], x[1], {weight, ignored, reduction, smoothing})
                           : nll_loss(x[0], x[1], {weight, ignored, reduction});
              },
          .reference =
              [=](const Arrays& x) {
                return class_loss(takes_logits ? log_probabilities_of(x[0]) : x[0], x, reduction,
                                  smoothing);
              },
          .samples = {sample},
          .dtypes = floating_dtypes,
          .inputs = {{}, {0, static_cast<double>(shape[1] - 1), int64}, class_weights},
          .prepare = count_first_target,
          .options = format_message("{}, reduction {}, label_smoothing {}",
                                    takes_logits ? "cross_entropy" : "nll_loss",
                                    static_cast<int>(reduction), smoothing)};
}

}  // namespace

OP_ROWS("softmax and log_softmax") {
  for (const bool log : {false, true}) {
    for (const int64_t dim : {-1, 0}) {
      CAPTURE(log);
      CAPTURE(dim);
      check_row(
          {.op = [=](const Tensors& x) { return log ? x[0].log_softmax(dim) : x[0].softmax(dim); },
           .reference = [=](const Arrays& x) { return softmax_reference(x[0], dim, log); },
           .samples =
               {{{1}}, {{16}}, {{67}}, {{19, 32}}, {{3, 10}}, {{2, 3, 17}}, {{0, 3}}, {{3, 0}}},
           .large = {{{8, 2100}}, {{300, 35}}},
           .dtypes = floating_dtypes,
           .special_values = true,
           .ulps = 16,
           .magnitude = log ? 1 : 1e-3,
           .half_gradient_ulps = gradient_ulps(log)});
    }
  }
  check_row({.op = [](const Tensors& x) { return softmax(x[0], 1); },
             .reference = [](const Arrays& x) { return softmax_reference(x[0], 1, false); },
             .samples = {{{2, 3, 4, 2}}},
             .dtypes = wide_floats});
}

OP_ROWS("softmax and log_softmax along a random axis") { check_drawn_rows(softmax_row, 4); }

TEST_CASE("softmax stays on the tape") {
  const Tensor x = tensor({0.0, std::log(3.0)}, {.requires_grad = true});
  softmax(x, 0)[0].backward();
  CHECK(allclose(x.grad(), tensor({0.1875, -0.1875})));
}

TEST_CASE("softmax handles huge and masked logits") {
  const Tensor x = tensor({{1000.0, 1000.0, -INFINITY}, {-1e30, -1e30, -3e38}});
  CHECK(equal(softmax(x, 1), tensor({{0.5, 0.5, 0.0}, {0.5, 0.5, 0.0}})));
  CHECK(equal(softmax(x.t(), 0), softmax(x, 1).t()));
  CHECK(log_softmax(tensor({0.0, -500.0}), 0)[1].item<double>() == -500);
  CHECK(isnan(softmax(full({67}, -INFINITY), 0)).all().item<bool>());
}

TEST_CASE("softmax of a long line sums to one") {
  const Tensor x = arange(2'000'000.0) % 2;
  CHECK(softmax(x, 0).to(float64).sum().item<double>() == doctest::Approx(1).epsilon(1e-6));
  const Tensor columns = softmax(x.view({-1, 5}), 0).to(float64);
  CHECK(columns.sum().item<double>() == doctest::Approx(5).epsilon(1e-6));
}

OP_ROWS("cross_entropy against class indices") {
  for (const Reduction reduction : reductions) {
    for (const double smoothing : {0.0, 0.25}) {
      check_row({.op =
                     [=](const Tensors& x) {
                       return cross_entropy(x[0], x[1], {{}, ignored, reduction, smoothing});
                     },
                 .reference =
                     [=](const Arrays& x) {
                       return class_loss(log_probabilities_of(x[0]), x, reduction, smoothing);
                     },
                 .samples = {{{6, 4}, {6}},
                             {{2, 19}, {2}},
                             {{18, 33}, {18}},
                             {{5}, {}},
                             {{2, 4, 3}, {2, 3}},
                             {{0, 4}, {0}}},
                 .large = {{{smoothing > 0 ? 5 : 600, 10}, {smoothing > 0 ? 5 : 600}}},
                 .dtypes = floating_dtypes,
                 .inputs = {{}, class_indices},
                 .prepare = count_first_target});
    }
  }
}

OP_ROWS("cross_entropy and nll_loss with weights") {
  for (const Reduction reduction : reductions) {
    Row row = {.op =
                   [=](const Tensors& x) {
                     return cross_entropy(x[0], x[1], {x[2], ignored, reduction, 0.25});
                   },
               .reference =
                   [=](const Arrays& x) {
                     return class_loss(log_probabilities_of(x[0]), x, reduction, 0.25);
                   },
               .samples = {{{6, 4}, {6}, {4}}, {{4}, {}, {4}}, {{2, 4, 3}, {2, 3}, {4}}},
               .dtypes = wide_floats,
               .inputs = {{}, class_indices, class_weights},
               .prepare = count_first_target,
               .magnitude = 4};
    check_row(row);
    row.op = [=](const Tensors& x) { return nll_loss(x[0], x[1], {x[2], ignored, reduction}); };
    row.reference = [=](const Arrays& x) { return class_loss(x[0], x, reduction, 0); };
    check_row(row);
  }
}

OP_ROWS("cross_entropy and nll_loss with random options") { check_drawn_rows(class_loss_row, 3); }

OP_ROWS("cross_entropy against probabilities") {
  check_row({.op =
                 [](const Tensors& x) {
                   return cross_entropy(x[0], x[1], {.weight = x[2], .label_smoothing = 0.3});
                 },
             .reference =
                 [](const Arrays& x) {
                   const Array terms = map_elements(
                       {log_probabilities_of(x[0]), x[1], x[2]},
                       [](const double* v) { return -v[0] * (0.7 * v[1] + 0.1) * v[2]; });
                   return reduced(terms, Reduction::mean, static_cast<double>(terms.numel()) / 3);
                 },
             .samples = {{{4, 3}, {4, 3}, {3}}, {{3}, {3}, {3}}},
             .dtypes = wide_floats,
             .inputs = {{}, probabilities, class_weights},
             .resizable = false});
}

TEST_CASE("cross_entropy skips an ignored row's values") {
  for (const bool create_graph : {false, true}) {
    const Tensor logits = tensor({{0.0, 0.0}, {NAN, INFINITY}}, {.requires_grad = true});
    const Tensor loss = cross_entropy(logits, tensor({1, -100}));
    CHECK(loss.item<double>() == doctest::Approx(std::log(2.0)));
    CHECK(equal(grad(loss, {logits}, {.create_graph = create_graph})[0],
                tensor({{0.5, -0.5}, {0.0, 0.0}})));

    const Tensor nothing = cross_entropy(logits, tensor({-100, -100}));
    CHECK(std::isnan(nothing.item<double>()));
    CHECK(equal(grad(nothing, {logits}, {.create_graph = create_graph})[0], zeros({2, 2})));
  }
}

TEST_CASE("cross_entropy skips an ignored row's values with class weights or smoothing") {
  const DeviceScope scope(test_device());
  for (const double value : {NAN, -INFINITY}) {
    const Tensor logits = tensor({{0.0, 0.0}, {value, value}}, {.requires_grad = true});
    const auto gradient = [&](const CrossEntropyOptions& options) {
      return grad(cross_entropy(logits, tensor({1, -100}), options), {logits})[0];
    };
    CHECK(allclose(gradient({.weight = tensor({1.0, 2.0})}), tensor({{0.5, -0.5}, {0.0, 0.0}})));
    CHECK(allclose(gradient({.label_smoothing = 0.5}), tensor({{0.25, -0.25}, {0.0, 0.0}})));
  }
}

OP_ROWS("mse_loss, l1_loss and huber_loss") {
  for (const Reduction how : reductions) {
    check_row(elementwise_loss([=](const Tensors& x) { return mse_loss(x[0], x[1], how); }, how,
                               [](const double* v) { return (v[0] - v[1]) * (v[0] - v[1]); }));
    check_row(elementwise_loss([=](const Tensors& x) { return l1_loss(x[0], x[1], how); }, how,
                               [](const double* v) { return std::abs(v[0] - v[1]); }));
    check_row(elementwise_loss([=](const Tensors& x) { return huber_loss(x[0], x[1], how, 1.5); },
                               how,
                               [](const double* v) {
                                 const double gap = std::abs(v[0] - v[1]);
                                 return gap < 1.5 ? gap * gap / 2 : 1.5 * (gap - 0.75);
                               }));
  }
}

OP_ROWS("binary_cross_entropy_with_logits") {
  for (const Reduction how : reductions) {
    Row row = elementwise_loss(
        [=](const Tensors& x) {
          return binary_cross_entropy_with_logits(x[0], x[1], {x[2], how, x[3]});
        },
        how,
        [](const double* v) {
          const double p = 1 / (1 + std::exp(-v[0]));
          return -v[2] * (v[3] * v[1] * std::log(p) + (1 - v[1]) * std::log(1 - p));
        });
    row.samples = {{{3, 4}, {3, 4}, {3, 1}, {4}}, {{}, {}, {}, {}}};
    row.inputs = {{}, probabilities, class_weights, class_weights};
    check_row(row);
  }
  const Tensor x = tensor({0.0, 200.0, -200.0}, {.requires_grad = true});
  const Tensor loss = binary_cross_entropy_with_logits(x, ones({3}), {.reduction = Reduction::sum});
  CHECK(loss.item<double>() == doctest::Approx(200 + std::log(2.0)));
  CHECK(allclose(grad(loss, {x})[0], tensor({-0.5, 0.0, -1.0})));
}

TEST_CASE("softmax and the losses refuse bad operands") {
  const Tensor logits = zeros({2, 3});
  const Tensor target = tensor({0, 1});

  CHECK_THROWS_WITH_AS(softmax(target, 0), Contains("softmax"), Error);
  CHECK_THROWS_WITH_AS(log_softmax(logits, 2), Contains("log_softmax"), Error);
  CHECK_THROWS_WITH_AS(cross_entropy(logits, tensor({0, 3})).wait_to_read(),
                       Contains("target 3 is out of range for 3 classes"), Error);
  CHECK_THROWS_WITH_AS(cross_entropy(logits, tensor({-1, 0})).wait_to_read(), Contains("target -1"),
                       Error);
  // Two kernels meet this target, and a wait for the result alone would leave one error unthrown.
  const auto weighted = [&] {
    static_cast<void>(cross_entropy(logits, tensor({-1, 0}), {.weight = ones({3})}));
    wait_all();
  };
  CHECK_THROWS_WITH_AS(weighted(), Contains("cross_entropy"), Error);
  CHECK_THROWS_WITH_AS(cross_entropy(logits, target.to(float32)), Contains("to(int64)"), Error);
  CHECK_THROWS_WITH_AS(cross_entropy(logits, target.view({2, 1})),
                       Contains("of shape [2], not [2, 1]"), Error);
  CHECK_THROWS_WITH_AS(cross_entropy(logits, target, {.weight = ones({2})}), Contains("3 classes"),
                       Error);
  CHECK_THROWS_WITH_AS(cross_entropy(logits, target, {.label_smoothing = 2}),
                       Contains("label_smoothing"), Error);
  CHECK_THROWS_WITH_AS(cross_entropy(logits, logits, {.ignore_index = 0}), Contains("ignore_index"),
                       Error);
  CHECK_THROWS_WITH_AS(nll_loss(logits, tensor({0, 3})).wait_to_read(), Contains("nll_loss"),
                       Error);
  CHECK_THROWS_WITH_AS(mse_loss(zeros({4, 1}), zeros({4})), Contains("[4, 1] and the target [4]"),
                       Error);
  CHECK_THROWS_WITH_AS(huber_loss(logits, logits, Reduction::mean, 0), Contains("delta"), Error);
  CHECK_THROWS_WITH_AS(binary_cross_entropy_with_logits(logits, zeros({3})), Contains("reshape"),
                       Error);
}
