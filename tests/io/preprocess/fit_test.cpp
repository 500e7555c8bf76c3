#include <tests/io/support.h>

#include <cmath>

using sp::Impute;
using sp::Preprocessor;

namespace {

Numbers fit_and_transform(const std::string& text, const sp::PreprocessorOptions& options) {
  return values(Preprocessor::fit(read(text), options).transform(read(text)));
}

}  // namespace

TEST_CASE("load_csv imputes means and makes one-hot columns") {
  const auto [X, y, preprocessor] = load(houses, {.target = "Price"});
  CHECK(X.shape() == sp::Shape{4, 3});
  CHECK(values(X) == Numbers{3, 0, 1, 2, 0, 1, 4, 1, 0, 3, 0, 1});
  CHECK(y.dtype() == sp::float32);
  CHECK(values(y) == Numbers{127500, 106000, 178100, 140000});
  CHECK(preprocessor.feature_names() == Texts{"NumRooms", "RoofType_Slate", "RoofType_nan"});
  CHECK(preprocessor.class_names().empty());
  CHECK(cells(preprocessor.describe()["fill"]) == "3|a level of its own");
  CHECK_FALSE(load(houses, {.drop = {"Price"}}).y.defined());
}

TEST_CASE("features come in pandas' order") {
  CHECK(Preprocessor::fit(read("w,gap,n,flag\nb,true,1,true\nB,,2,false")).feature_names() ==
        Texts{"n", "flag", "w_B", "w_b", "w_nan", "gap_True", "gap_nan"});
}

TEST_CASE("ways to impute and to encode") {
  const std::string text = "x,w\n1,b\n1,a\n2,b\n12,b\nNA,NA";
  const auto last_row = [&](const sp::PreprocessorOptions& options) {
    return values(Preprocessor::fit(read(text), options).transform(read(text).take({-1})));
  };
  CHECK(last_row({}) == Numbers{4, 0, 0, 1});
  CHECK(last_row({.impute = Impute::median}) == Numbers{1.5, 0, 0, 1});
  CHECK(last_row({.impute = Impute::most_frequent}) == Numbers{1, 0, 1});
  CHECK(last_row({.impute = Impute::constant, .fill_value = -1}) == Numbers{-1, 0, 0, 1});
  CHECK(last_row({.column_impute = {{"w", {Impute::constant, "aa"}}}}) == Numbers{4, 0, 1, 0});
  CHECK(last_row({.missing_indicators = true}) == Numbers{4, 0, 0, 1, 1});
  CHECK(last_row({.categorical = sp::Categorical::codes}) == Numbers{4, 2});
  CHECK_REFUSED(last_row({.column_impute = {{"x", {Impute::constant, "a"}}}}), "number");
  CHECK_REFUSED(last_row({.column_impute = {{"xx", {}}}}), "did you mean");
}

TEST_CASE("standardised features have mean 0 and deviation 1 after imputation") {
  for (const Impute impute : {Impute::mean, Impute::median, Impute::constant}) {
    double sum = 0;
    double squares = 0;
    for (const double x : fit_and_transform(
             "x\n1\nNA\n2\n12", {.impute = impute, .standardize = true, .dtype = sp::float64})) {
      sum += x;
      squares += x * x;
    }
    CHECK(std::abs(sum) < 1e-12);
    CHECK(squares == doctest::Approx(4).epsilon(1e-12));
  }
  CHECK(fit_and_transform("x\n0.1\n0.1\nNA\n0.1", {.standardize = true}) == Numbers{0, 0, 0, 0});
}

TEST_CASE("a column without values is kept") {
  const auto [X, y, preprocessor] = load("a,b\nNA,1\nNA,2", {});
  CHECK(values(X) == Numbers{0, 1, 0, 2});
  check_mentions(only(preprocessor.warnings()), {"\"a\"", "filled with 0"});
}

TEST_CASE("targets") {
  const std::string text = "x,kind\n1,owl\n100,\n3,bat\nNA,owl";
  const auto [X, y, preprocessor] = load(text, {.target = "kind"});
  CHECK(values(X) == Numbers{1, 3, 2});
  CHECK(y.dtype() == sp::int64);
  CHECK(values(y) == Numbers{1, 0, 1});
  CHECK(preprocessor.class_names() == Texts{"bat", "owl"});
  CHECK(preprocessor.dropped_rows() == 1);
  const Preprocessor fitted = Preprocessor::fit(read(text), {.target = "kind"});
  CHECK(fitted.to_json() == preprocessor.to_json());
  CHECK_REFUSED(fitted.transform_target(read(text)), "1 rows lack", "dropna");
  CHECK_REFUSED(fitted.transform_target(read("kind\nelk")), "\"elk\"");

  const auto graded = load("x,g\n1,10\n2,9", {.target = "g", .preprocess = {.classify = true}});
  CHECK(values(graded.y) == Numbers{1, 0});
  CHECK(graded.preprocessor.class_names() == Texts{"9", "10"});
  CHECK(values(load("x,b\n1,true\n2,true", {.target = "b"}).y) == Numbers{1, 1});
  CHECK_REFUSED(load("x,y\n1,\n", {.target = "y"}), "all lack");
}

TEST_CASE("what would make a wrong matrix is refused") {
  const std::string prices = "p,y\n1,1\ntwo,2\n3,3";
  CHECK_REFUSED(load(prices, {.target = "y"}), "line 3", "\"two\"", "`types`");
  CHECK_REFUSED(load(prices, {.target = "p"}), "line 3");
  CHECK(load(prices, {.target = "y", .csv = {.types = {{"p", sp::ColumnType::text}}}}).X.size(1) ==
        4);
  CHECK_REFUSED(load("x\n1\ninf", {}), "\"x\"", "infinite");
  std::string names = "name\n";
  for (int i = 0; i <= 1000; ++i) names += "n" + std::to_string(i) + "\n";
  CHECK_REFUSED(load(names, {.target = "name"}), "1001 levels", "`max_levels`");
  CHECK_REFUSED(load("d\n01/02/2024\n03/04/2024", {}), "line 2", "`dayfirst`");
  CHECK(load("d,x\n01/02/2024,1\n03/04/2024,2", {.drop = {"d"}}).preprocessor.warnings().empty());
}
