#include <spool/io/preprocess/preprocessor.h>
#include <spool/ops/creation.h>
#include <tests/io/support.h>

#include <cmath>
#include <sstream>

using sp::Impute;
using sp::Preprocessor;

namespace {

using Numbers = std::vector<double>;

const char* const houses =
    "NumRooms,RoofType,Price\nNA,NA,127500\n2,NA,106000\n4,Slate,178100\nNA,NA,140000\n";

Numbers values(const sp::Tensor& x) { return x.to_vector<double>(); }

sp::LoadedCsv load(const std::string& text, const sp::LoadCsvOptions& options) {
  std::istringstream stream(text);
  return sp::load_csv(stream, options);
}

Numbers fit_and_transform(const std::string& text, const sp::PreprocessorOptions& options) {
  return values(Preprocessor::fit(read(text), options).transform(read(text)));
}

}  // namespace

TEST_CASE("columns are found by name") {
  const sp::Table table = read("Größe,id,ID\n1,2,3");
  CHECK(table["GRÖßE"].name() == "Größe");
  CHECK(table["ID"].integer(0) == 3);
  CHECK_FALSE(table.contains("Id"));
  CHECK_REFUSED(table["Id"], "several");
  CHECK_REFUSED(table["elsewhere"], "\"elsewhere\"; the names are");
  CHECK_REFUSED(table["Grosse"], "did you mean \"Größe\"");
}

TEST_CASE("statistics skip missing values") {
  const sp::Table table = read("x,w,none\n4,b,\nNA,a,\n1,,\n2,b,\n9,b,");
  const sp::Column x = table["x"];
  CHECK(x.missing_count() == 1);
  CHECK(Numbers{x.mean(), x.median(), x.min(), x.max()} == Numbers{4, 3, 1, 9});
  CHECK(x.std() == doctest::Approx(std::sqrt(38.0 / 3)));
  CHECK(std::isnan(table["none"].mean()));
  CHECK(table["w"].categories() == Texts{"a", "b"});
  CHECK(cells(table.describe()["count"]) == "4|4|0");
  CHECK(cells(table.describe()["median"]) == "3.0||");
  CHECK_REFUSED(table["w"].mean(), "is text");
  CHECK_REFUSED(x.categories(), "`types`");
  CHECK_REFUSED(x.number(5), "no row 5");
  CHECK_REFUSED(x.integer(1), "missing");
}

TEST_CASE("choosing rows and columns") {
  const sp::Table table = read("n,w\n1,a\n2,b\n,c\n4,");
  CHECK(table.select({"w", "N"}).column_names() == Texts{"w", "n"});
  CHECK(table.drop({"n"}).column_names() == Texts{"w"});
  CHECK(summary(table.slice(1, -1)) == "n integer 2|; w text b|c");
  CHECK(table.slice(3, 1).num_rows() == 0);
  CHECK(table.head(9).num_rows() == 4);
  CHECK(summary(table.take({-1, 0, 0})) == "n integer 4|1|1; w text |a|a");
  CHECK(table.take(sp::tensor({1}))["w"].categories() == Texts{"b"});
  CHECK(cells(table.filter(table["w"].eq("b"))["n"]) == "2");
  CHECK(cells(table.filter(table["n"].isna())["w"]) == "c");
  CHECK_REFUSED(table.take({4}), "no row 4");
  CHECK_REFUSED(table.take(table["n"].isna()), "filter");
  CHECK_REFUSED(table.filter(sp::tensor({true})), "[4]");
  CHECK_REFUSED(table.with_column({"v", sp::tensor({1})}), "has 1 rows");
  CHECK_REFUSED(table.select({"n", "n"}), "two columns");
}

TEST_CASE("dropna and fillna") {
  const sp::Table table = read("k,n,w\n1,1,a\n2,,b\n3,,");
  CHECK(cells(table.dropna()["k"]) == "1");
  CHECK(cells(table.dropna({.subset = {"w"}})["k"]) == "1|2");
  CHECK(cells(table.dropna({.thresh = 2})["k"]) == "1|2");
  CHECK(table.dropna({.axis = 1}).column_names() == Texts{"k"});
  CHECK(table.dropna({.axis = 1, .thresh = 2}).column_names() == Texts{"k", "w"});
  CHECK(summary(table.fillna(0).drop({"k"})) == "n integer 1|0|0; w text a|b|");
  CHECK(cells(table.fillna("n", 0.5)["n"]) == "1.0|0.5|0.5");
  CHECK(cells(table.fillna("a")["w"]) == "a|b|a");
  CHECK_REFUSED(table.fillna("w", 1), "a text");
}

TEST_CASE("concat") {
  CHECK(summary(sp::concat({read("n,w\n1,z"), read("w,n\nb,2.5\nz,"), read("n,w\n3,")})) ==
        "n real 1.0|2.5||3.0; w text z|b|z|");
  CHECK(summary(sp::concat({read("a\n1"), read("b\nx")}, 1)) == "a integer 1; b text x");
  CHECK_REFUSED(sp::concat({read("a\n1"), read("a\nx")}), "integer", "text");
  CHECK_REFUSED(sp::concat({read("a\n1"), read("a,b\n1,2")}), "has 2");
}

TEST_CASE("printing aligns, also wide characters") {
  const sp::Table table = read("city,n\n東京,1.5\n\"a\nb\",\nOslo,100");
  CHECK(to_string(table) == "city    n\n東京  1.5\na\\nb   NA\nOslo  100\n[3 rows x 2 columns]");
  CHECK(to_string(table, 2) == "city    n\n東京  1.5\n...   ...\nOslo  100\n[3 rows x 2 columns]");
}

TEST_CASE("to_tensor") {
  const sp::Table table = read("a,b\n1,true\n9007199254740993,false");
  CHECK(table.to_tensor().dtype() == sp::float32);
  CHECK(table.to_tensor({.dtype = sp::int64}).to_vector<int64_t>() ==
        std::vector<int64_t>{1, 1, 9007199254740993, 0});
  CHECK(table["b"].to_tensor().shape() == sp::Shape{2});
  CHECK(std::isnan(values(read("a,b\n,1").to_tensor())[0]));
  CHECK_REFUSED(table.to_tensor({.dtype = sp::int32}), "row 1", "9007199254740993");
  CHECK_REFUSED(read("a,b\n,1").to_tensor({.dtype = sp::int64}), "missing");
  CHECK_REFUSED(read("a\n1e300").to_tensor(), "float64");
  CHECK_REFUSED(read(houses).to_tensor(), "\"RoofType\"", "Preprocessor");
}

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

TEST_CASE("what was fitted is applied by name") {
  const auto fitted = Preprocessor::fit(read("c,n\nred,1\ngreen,2\nblue,6"));
  CHECK(values(fitted.transform(read("extra,N,c\nx,NA,red\nx,5,teal\nx,7,blue"))) ==
        Numbers{3, 0, 0, 1, 0, 5, 0, 0, 0, 0, 7, 1, 0, 0, 0});
  check_mentions(only(fitted.warnings()), {"\"teal\"", "all zeros"});
  CHECK(values(fitted.transform(read("c,n\n,?"))) == Numbers{3, 0, 0, 0, 1});
  CHECK(fitted.warnings().empty());
  CHECK(fitted.transform(read("c,n\n")).shape() == sp::Shape{0, 5});
  CHECK_REFUSED(fitted.transform(read("c\nred")), "no column \"n\"");
  CHECK_REFUSED(fitted.transform(read("c,n\nred,many")), "\"many\"");
  CHECK_REFUSED(fitted.transform(read("c,n\nred,1e300")), "row 0", "float32");

  const auto codes = Preprocessor::fit(read("c\n01\nA\nB"));
  CHECK(values(codes.transform(read("c\n01"))) == Numbers{1, 0, 0, 0});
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
  const std::string prices = "p,y\n1,1\n$2,2\n3,3";
  CHECK_REFUSED(load(prices, {.target = "y"}), "line 3", "\"$2\"", "`types`");
  CHECK_REFUSED(load(prices, {.target = "p"}), "line 3");
  CHECK(load(prices, {.target = "y", .csv = {.types = {{"p", sp::ColumnType::text}}}}).X.size(1) ==
        4);
  CHECK_REFUSED(load("x\n1\ninf", {}), "\"x\"", "infinite");
  std::string names = "name\n";
  for (int i = 0; i <= 1000; ++i) names += "n" + std::to_string(i) + "\n";
  CHECK_REFUSED(load(names, {}), "1001 levels", "`max_levels`");
  CHECK(load(names, {.preprocess = {.max_levels = 1001}}).X.size(1) == 1002);
}

TEST_CASE("a preprocessor is saved as versioned text") {
  const sp::Table table = read("x,w,y\n0.1,\"é\"\"\",a\nNA,b,b\n0.7,,a");
  const auto fitted = Preprocessor::fit(table, {.target = "y",
                                                .impute = Impute::most_frequent,
                                                .missing_indicators = true,
                                                .standardize = true,
                                                .dtype = sp::float64});
  std::string json = fitted.to_json();
  const auto loaded = Preprocessor::from_json(json);
  CHECK(values(loaded.transform(table)) == values(fitted.transform(table)));
  CHECK(loaded.feature_names() == fitted.feature_names());
  CHECK(loaded.class_names() == Texts{"a", "b"});
  CHECK_REFUSED(Preprocessor::from_json(json.substr(0, 40)), "to_json");
  CHECK_REFUSED(Preprocessor::from_json("{}"), "format");
  json.replace(json.find("\"version\":1"), 11, "\"version\":2");
  CHECK_REFUSED(Preprocessor::from_json(json), "version 2");
}
