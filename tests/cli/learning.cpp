// Each table comes from a formula, and the predictions for new rows are compared with its values.

#include <fmt/format.h>
#include <tests/cli/command.h>

#include <chrono>
#include <cmath>
#include <functional>

namespace {

constexpr int64_t new_rows = 500;

sp::Tensor normals(const sp::Shape& shape) { return sp::randn(shape, {.dtype = sp::float64}); }

sp::Table table_of(const sp::Tensor& x) {
  std::vector<sp::Column> columns;
  for (int64_t i = 0; i < x.size(1); ++i) {
    columns.emplace_back(fmt::format("x{}", i), x.select(1, i));
  }
  return sp::Table(columns);
}

sp::Column text_column(const std::string& name, const sp::Tensor& values,
                       const std::function<std::string(double)>& spell) {
  Texts cells;
  for (const double value : values.to(sp::float64).to_vector<double>()) {
    cells.push_back(spell(value));
  }
  return {name, cells};
}

sp::Column names(const std::string& name, const sp::Tensor& codes) {
  return text_column(name, codes, [](double code) { return fmt::format("kind {}", code); });
}

struct Result {
  std::string report;
  sp::Table predicted;

  /// Against the formula's values for all rows, of which the last were predicted.
  double rmse(const sp::Tensor& truth) const {
    const sp::Tensor guess = predicted["y"].to_tensor({.dtype = sp::float64});
    return (guess - truth.narrow(0, -new_rows, new_rows)).square().mean().sqrt().item<double>();
  }
  double accuracy(const sp::Column& truth) const {
    int64_t right = 0;
    for (int64_t row = -new_rows; row < 0; ++row) {
      right += predicted["y"].text(row) == truth.text(row) ? 1 : 0;
    }
    return static_cast<double>(right) / new_rows;
  }
};

/// Trains with no options on all but the last rows, and predicts those.
Result learn(const sp::Table& inputs, const sp::Column& y) {
  const Shell shell;
  const sp::WriteCsvOptions plain = {.protect_text = false};
  sp::write_csv(shell.path("a.csv"), inputs.with_column(y).slice(0, -new_rows), plain);
  sp::write_csv(shell.path("b.csv"), inputs.slice(-new_rows, inputs.num_rows()), plain);
  const std::string report = shell.output("spool train a.csv --target y --save m.safetensors");
  return {report, read(shell.output("spool predict m.safetensors b.csv"))};
}

}  // namespace

TEST_CASE("a raw sales table gives the weekday, and a trend that goes on") {
  sp::manual_seed(1);
  const int64_t n = 1000 + new_rows;
  const sp::Tensor day =
      sp::cat({sp::randint(600, {1000}).sort().values, sp::randint(600, 780, {new_rows})});
  const sp::Tensor price = (sp::rand({n}, {.dtype = sp::float64}) * 2000).round();
  const sp::Tensor percent = sp::randint(30, {n});
  const sp::Tensor product = sp::randint(20, {n});
  const sp::Tensor truth = 0.05 * day + sp::tensor({0, -4, 3, -2, 1, 9, 6})[day % 7] -
                           0.01 * price + 0.4 * percent + 5 * normals({20})[product];
  const auto date = [](double days) {
    const std::chrono::year_month_day d(std::chrono::sys_days(std::chrono::year(2023) / 1 / 2) +
                                        std::chrono::days(static_cast<int>(days)));
    return fmt::format("{}/{}/{}", unsigned(d.month()), unsigned(d.day()), int(d.year()));
  };
  const sp::Table table(
      {names("order", sp::arange(n)), text_column("date", day, date),
       text_column("price", price, [](double x) { return fmt::format("${:.2f}", x); }),
       text_column("discount", percent, [](double x) { return fmt::format("{}%", x); }),
       names("product", product)});
  const Result result = learn(table, {"y", truth + 2 * normals({n})});
  CHECK(result.rmse(truth) < 0.7);
  CHECK(number_after(result.report, "held-out RMSE") == doctest::Approx(2).epsilon(0.1));
  CHECK(number_after(result.report, "the mean would be off by") > 10);
}

TEST_CASE("a few of many columns are found, in a target far from zero") {
  sp::manual_seed(2);
  const sp::Tensor x = normals({200 + new_rows, 200});
  const sp::Tensor truth = 1e10 + 3 * x.select(1, 7) - 2 * x.select(1, 90) + x.select(1, 150);
  const Result result = learn(table_of(x), {"y", truth + normals({x.size(0)})});
  check_mentions(result.report, {"lasso"});
  CHECK(result.rmse(truth) < 0.6);
}

TEST_CASE("nearly collinear columns are solved to convergence") {
  sp::manual_seed(3);
  const sp::Tensor x = 1000 * normals({300 + new_rows, 1}) + normals({300 + new_rows, 4});
  const sp::Tensor truth = x.select(1, 0) - x.select(1, 1);
  CHECK(learn(table_of(x), {"y", truth + 0.01 * normals({x.size(0)})}).rmse(truth) < 0.004);
}

TEST_CASE("many levels with few rows each are shrunk") {
  sp::manual_seed(4);
  const sp::Tensor codes = sp::randint(40, {400 + new_rows, 8});
  std::vector<sp::Column> columns;
  for (int i = 0; i < 8; ++i) columns.push_back(names(fmt::format("c{}", i), codes.select(1, i)));
  const sp::Tensor truth = 2 * normals({40})[codes.select(1, 0)];
  // Least squares would be off by 2.
  CHECK(learn(sp::Table(columns), {"y", truth + normals({codes.size(0)})}).rmse(truth) < 0.75);
}

TEST_CASE("an integer that names a shop is a category") {
  sp::manual_seed(5);
  const sp::Tensor shop = sp::randint(30, {600 + new_rows});
  const sp::Tensor truth = 5 * normals({30})[shop];
  const sp::Table table({sp::Column("shop", shop)});
  CHECK(learn(table, {"y", truth + normals({shop.size(0)})}).rmse(truth) < 0.4);
}

TEST_CASE("so is a postcode with few rows") {
  sp::manual_seed(15);
  const sp::Tensor code = sp::randint(130, {500 + new_rows});
  const sp::Tensor truth = 5 * normals({130})[code];
  const sp::Table table({sp::Column("postcode", 10'000 + 7 * code)});
  // As a number it would be off by 5.
  CHECK(learn(table, {"y", truth + normals({code.size(0)})}).rmse(truth) < 1.5);
}

TEST_CASE("copies of rows flatter neither the score nor a network") {
  sp::manual_seed(16);
  const sp::Tensor rows = sp::cat({sp::arange(900) % 300, sp::arange(300, 300 + new_rows)});
  const sp::Tensor x = normals({300 + new_rows, 6})[rows];
  const sp::Tensor truth = x.select(1, 0);
  const Result result = learn(table_of(x), {"y", truth + normals({300 + new_rows})[rows]});
  check_mentions(result.report, {"left 600 rows out", "all 900 rows"});
  CHECK(number_after(result.report, "held-out RMSE") > 0.8);
  CHECK(result.rmse(truth) < 0.3);
}

TEST_CASE("rows of a few levels repeat by chance, and all count") {
  const sp::Tensor product = sp::arange(200 + new_rows) % 50;
  const sp::Column department = names("y", product % 2);
  CHECK(learn(sp::Table({names("product", product)}), department).accuracy(department) == 1);
}

TEST_CASE("typing errors in the target and in a column do not move the fit") {
  sp::manual_seed(6);
  const sp::Tensor x = normals({600 + new_rows, 3});
  const sp::Tensor truth = 50 + 4 * x.select(1, 0) - 3 * x.select(1, 1);
  sp::Tensor y = truth + normals({x.size(0)});
  for (const int row : {10, 200, 300, 450, 590}) y[row] *= 1000;
  sp::Tensor typed = x.clone();
  for (const int row : {20, 220, 420}) typed[{row, 0}] = 99999;
  const Result result = learn(table_of(typed), {"y", y});
  check_mentions(result.report, {"Huber"});
  CHECK(result.rmse(truth) < 0.4);
}

TEST_CASE("a skewed price in dollars is predicted by its mean") {
  sp::manual_seed(7);
  const sp::Tensor x = normals({1000 + new_rows, 3});
  const sp::Tensor median = sp::exp(8 + 0.6 * x.select(1, 0) - 0.4 * x.select(1, 1));
  const sp::Tensor y = median * sp::exp(0.5 * normals({x.size(0)}));
  const Result result =
      learn(table_of(x), text_column("y", y, [](double v) { return fmt::format("${:.2f}", v); }));
  const sp::Tensor mean = median * std::exp(0.125);
  check_mentions(result.report, {"logarithm"});
  CHECK(result.rmse(mean) < 0.1 * mean.mean().item<double>());
}

TEST_CASE("claims that are mostly zero keep their mean") {
  sp::manual_seed(13);
  const sp::Tensor x = normals({3000 + new_rows, 2});
  const sp::Tensor y =
      sp::bernoulli(sp::sigmoid(x.select(1, 0) - 2.5)) * sp::exp(7 + normals({x.size(0)}));
  const double mean = learn(table_of(x), {"y", y}).predicted["y"].mean();
  CHECK(mean / y.mean().item<double>() == doctest::Approx(1).epsilon(0.07));
}

TEST_CASE("a wave in one column is followed") {
  sp::manual_seed(14);
  const sp::Tensor x = 6 * sp::rand({500 + new_rows, 4}, {.dtype = sp::float64});
  const sp::Tensor truth = 2 * sp::sin(3 * x.select(1, 0)) + x.select(1, 1);
  CHECK(learn(table_of(x), {"y", truth + 0.3 * normals({x.size(0)})}).rmse(truth) < 0.4);
}

TEST_CASE("a network finds an interaction") {
  sp::manual_seed(8);
  const sp::Tensor x = normals({300 + new_rows, 4});
  const sp::Tensor truth = 3 * sp::tanh(x.select(1, 0)) * sp::tanh(x.select(1, 1));
  const Result result = learn(table_of(x), {"y", truth + 0.3 * normals({x.size(0)})});
  check_mentions(result.report, {"a network on top"});
  // A linear model would be off by 1.2.
  CHECK(result.rmse(truth) < 0.3);
}

TEST_CASE("a network finds a round boundary between classes") {
  sp::manual_seed(9);
  const sp::Tensor x = normals({500 + new_rows, 4});
  const sp::Column y("y", x.narrow(1, 0, 2).square().sum(1) > 1.4);
  CHECK(learn(table_of(x), y).accuracy(y) > 0.93);
}

TEST_CASE("integers are classes if they behave as labels") {
  sp::manual_seed(10);
  const sp::Tensor x = normals({500 + new_rows, 4});
  const sp::Column labels("y", (3 * x + normals(x.shape())).argmax(1));
  const Result classified = learn(table_of(x), labels);
  check_mentions(classified.report, {"4 classes", "--regress"});
  CHECK(classified.accuracy(labels) > 0.74);

  const sp::Tensor rating = 5 + x.select(1, 0);
  const Result regressed = learn(table_of(x), {"y", (rating + 0.7 * normals({x.size(0)})).round()});
  check_mentions(regressed.report, {"a regressor", "--classify"});
  CHECK(regressed.rmse(rating) < 0.15);
}

TEST_CASE("integer labels may be many, rare, or split by curves") {
  sp::manual_seed(17);
  const int64_t n = 500 + new_rows;
  const sp::Tensor many = sp::randint(35, {n});
  const sp::Tensor rare =
      sp::where(sp::rand({n}) < 0.08, sp::randint(9, {n}), 4 * sp::randint(2, {n}));
  for (const sp::Tensor& labels : {many, rare}) {
    const sp::Column y("y", labels);
    CHECK(learn(table_of(3 * normals({35, 6})[labels] + normals({n, 6})), y).accuracy(y) > 0.85);
  }
  const sp::Tensor x = normals({n, 2});
  const sp::Column ring("y", (1.5 * x.square().sum(1).sqrt()).floor().clamp_max(2).to(sp::int64));
  CHECK(learn(table_of(x), ring).accuracy(ring) > 0.9);
}

TEST_CASE("ratings whose spread varies are still amounts") {
  sp::manual_seed(18);
  const int64_t n = 1500 + new_rows;
  const sp::Tensor x = normals({n, 1});
  const sp::Tensor brand = sp::randint(6, {n});
  const sp::Tensor y =
      (3 + 0.4 * x.select(1, 0) + (0.5 + 0.4 * brand) * normals({n})).round().clamp(1, 5);
  check_mentions(learn(table_of(x).with_column(names("brand", brand)), {"y", y}).report,
                 {"a regressor"});
}

TEST_CASE("probabilities are calibrated, in a sorted file with a class of one row") {
  sp::manual_seed(11);
  const sp::Tensor x = normals({2000 + new_rows, 2});
  const sp::Tensor chance = sp::sigmoid(2 * x.select(1, 0) - 1);
  sp::Tensor kind = sp::bernoulli(chance);
  kind[0] = 2;
  const sp::Tensor order =
      sp::cat({kind.narrow(0, 0, 2000).argsort(), sp::arange(2000, x.size(0))});
  const Result result = learn(table_of(x[order]), names("y", kind[order]));
  const sp::Tensor guess = result.predicted["y_probability_kind 1"].to_tensor();
  CHECK((guess - chance.narrow(0, 2000, new_rows)).abs().mean().item<double>() < 0.03);
  CHECK(result.predicted["y_probability_kind 2"].mean() < 0.002);
}

TEST_CASE("the held-out score of noise is no better than the baseline") {
  sp::manual_seed(12);
  const sp::Tensor x = normals({300 + new_rows, 150});
  const Result result = learn(table_of(x), {"y", normals({x.size(0)})});
  const double ratio = number_after(result.report, "held-out RMSE") /
                       number_after(result.report, "the mean would be off by");
  CHECK(ratio == doctest::Approx(1).epsilon(0.03));
  CHECK(result.rmse(sp::zeros({x.size(0)})) < 0.25);
}
