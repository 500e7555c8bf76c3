// Programs written against the first release. Every later one must compile and run them as they
// are: if a change breaks this file, fix the library.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <numbers>
#include <sstream>

namespace sp = spool;

namespace {

struct Clusters {
  sp::Tensor centres;
  sp::Tensor labels;
};

/// Starts from a random point, and then takes the point farthest from those it has.
sp::Tensor spread_centres(const sp::Tensor& points, int64_t k) {
  sp::Tensor centres = points[sp::randint(points.size(0), {1})];
  while (centres.size(0) < k) {
    const sp::Tensor farthest = sp::cdist(points, centres).amin(1).argmax(0, true);
    centres = sp::cat({centres, points[farthest]});
  }
  return centres;
}

Clusters k_means(const sp::Tensor& points, int64_t k) {
  sp::Tensor centres = spread_centres(points, k);
  while (true) {
    auto [distances, labels] = sp::cdist(points, centres).min(1);
    const sp::Tensor counts = sp::bincount(labels, {}, k).unsqueeze(1);
    const sp::Tensor sums = points.new_zeros(centres.shape()).index_add(0, labels, points);
    const sp::Tensor moved = sp::where(counts > 0, sums / counts, centres);
    if (sp::allclose(moved, centres)) return {centres, labels};
    centres = moved;
  }
}

struct Forecaster {
  sp::nn::GRU gru{2, 12, {.batch_first = true}};
  sp::nn::Linear head{12, 1};

  sp::Tensor operator()(const sp::Tensor& windows) {
    auto [steps, state] = gru(windows);
    return head(steps[{sp::Slice(), -1}]).squeeze(1);
  }
  void visit(sp::nn::Visitor& v) {
    v("gru", gru);
    v("head", head);
  }
};

/// Synthetic demand that peaks once a week, as a spreadsheet in Europe would save it.
std::string demand_csv(int days) {
  std::string text = "Day;Demand;Open\r\n";
  for (int day = 0; day < days; ++day) {
    const long tenths = std::lround(500 + 200 * std::sin(2 * std::numbers::pi * day / 7));
    const std::string demand = std::to_string(tenths / 10) + "," + std::to_string(tenths % 10);
    text += std::to_string(day) + ";" + (day == 20 ? "NA" : demand) + ";" +
            (day % 7 == 6 ? "false" : "true") + "\r\n";
  }
  return text;
}

sp::Tensor derivative(const sp::Tensor& y, const sp::Tensor& x) {
  return sp::grad(y, {x}, {.grad_outputs = {sp::ones_like(y)}, .create_graph = true})[0];
}

}  // namespace

TEST_CASE("k-means finds three blobs") {
  sp::manual_seed(0);
  const sp::Tensor truth = sp::tensor({{-4.0, 0.0}, {0.0, 5.0}, {4.0, -1.0}});
  const sp::Tensor blob = sp::arange(3).repeat_interleave(100);
  const sp::Tensor points = truth[blob] + 0.5 * sp::randn({300, 2});

  auto [centres, labels] = k_means(points, 3);

  const sp::Tensor left_to_right = centres[{sp::Slice(), 0}].argsort();
  CHECK(sp::allclose(centres[left_to_right], truth, {.atol = 0.2}));
  CHECK(sp::equal(left_to_right.argsort()[labels], blob));
}

TEST_CASE("a GRU forecasts a series from a CSV file") {
  sp::manual_seed(0);
  std::istringstream file(demand_csv(120));
  const sp::Table days = sp::read_csv(file).drop({"Day"});
  REQUIRE(days["Demand"].missing_count() == 1);
  const auto prep = sp::Preprocessor::fit(days.head(90), {.standardize = true});
  const sp::Tensor series = prep.transform(days);

  // Each window holds five days, and its target is the demand of the next.
  const sp::Tensor windows = series[sp::Slice(0, -1)].unfold(0, 5, 1).mT();
  const sp::Tensor targets = series[{sp::Slice(5), 0}];
  const sp::Slice past(0, 85), future(85);

  Forecaster net;
  sp::optim::Adam optimizer(sp::nn::parameters(net), {.lr = 0.03});
  sp::optim::CosineAnnealingLR schedule(optimizer, 15);
  sp::nn::DataLoader loader({windows[past], targets[past]}, {.batch_size = 32, .shuffle = true});
  for (int epoch = 0; epoch < 15; ++epoch) {
    for (auto [X, y] : loader) {
      optimizer.zero_grad();
      sp::mse_loss(net(X), y).backward();
      sp::optim::clip_grad_norm_(sp::nn::parameters(net), 1);
      optimizer.step();
    }
    schedule.step();
  }

  sp::nn::eval(net);
  const sp::NoGrad guard;
  const sp::Tensor as_yesterday = windows[{future, -1, 0}];
  const auto naive_error = sp::l1_loss(as_yesterday, targets[future]).item<double>();
  CHECK(sp::l1_loss(net(windows[future]), targets[future]).item<double>() < naive_error / 5);
}

TEST_CASE("a physics-informed network solves u'' = -u with u(0) = 0 and u'(0) = 1") {
  sp::manual_seed(0);
  sp::nn::Sequential u{sp::nn::Linear(1, 16), sp::nn::Tanh(), sp::nn::Linear(16, 1)};
  sp::nn::to(u, sp::float64);
  const sp::Tensor t =
      sp::linspace(0, 3, 24, {.dtype = sp::float64}).reshape({-1, 1}).requires_grad_();

  sp::optim::Adam optimizer(sp::nn::parameters(u), {.lr = 0.05});
  sp::optim::StepLR schedule(optimizer, 100, 0.5);
  for (int step = 0; step < 300; ++step) {
    const sp::Tensor position = u(t);
    const sp::Tensor velocity = derivative(position, t);
    const sp::Tensor residual = derivative(velocity, t) + position;
    const sp::Tensor start = position[0].square() + (velocity[0] - 1).square();
    optimizer.zero_grad();
    (residual.pow(2).mean() + start.sum()).backward();
    optimizer.step();
    schedule.step();
  }

  CHECK((u(t) - t.sin()).abs().max().item<double>() < 0.05);
}

TEST_CASE("members chain as they do in PyTorch") {
  using Ints = std::vector<int64_t>;
  const auto values = [](const sp::Tensor& x) { return x.to_vector<int64_t>(); };
  const sp::Tensor X = sp::tensor({{1, 2}, {3, 4}});
  const sp::Tensor v = sp::tensor({1, 0});
  const sp::Tensor index = v.unsqueeze(1);

  CHECK(X.cpu().view_as(X.flatten()).dim() == 1);
  CHECK(X.t().reshape_as(X.flatten()).type_as(sp::ones({1})).dtype() == sp::float32);
  CHECK(!X.is_cuda());
  CHECK(values(sp::cat({X.new_zeros({1}), X.new_ones({1}), X.new_full({1}, 7)})) == Ints{0, 1, 7});
  CHECK(X.to(sp::int8).new_full({1}, 7).dtype() == sp::int8);
  CHECK(values(X.mm(X).mv(v)) == Ints{7, 15});
  CHECK(values(X.unsqueeze(0).bmm(v.outer(X[1]).unsqueeze(0))) == Ints{3, 4, 9, 12});
  CHECK(values(X.diag().dot(X[0]) + X.trace()) == Ints{14});
  CHECK(values(X.roll(1).roll(1, 0).diff()) == Ints{1, -3});
  CHECK(values(X.repeat_interleave(v, 1).repeat_interleave(2)) == Ints{1, 1, 3, 3});
  CHECK(values(X.scatter(1, index, 9).scatter_add(1, index, X)) == Ints{1, 10, 12, 4});
  CHECK(values(X.index_add(0, v, X).unique()) == Ints{4, 6});
  CHECK(values(X.masked_select(X > 2)) == Ints{3, 4});
  CHECK(values((X == 3).nonzero()) == Ints{1, 0});
  CHECK(sp::ones({1}).lerp(5, 0.25).item<double>() == 2);
}
