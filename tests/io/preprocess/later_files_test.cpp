#include <spool/ops/creation.h>
#include <tests/io/support.h>

using sp::Impute;
using sp::Preprocessor;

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
  json.replace(json.find("\"version\":2"), 11, "\"version\":3");
  CHECK_REFUSED(Preprocessor::from_json(json), "version 3");
}

TEST_CASE("a row gives the same features alone as in the fitted file") {
  const std::string header = "day;count;price;share;zip;code;kg;open;y\n";
  const Texts rows = {"03/04/2024;1.234;3,50 €;12%;10115;1.50;-1;true;1,5",
                      "13/04/2024;1.234.567;1.250 €;:;02139;A;2,5;?;2",
                      "NA;5;4,25;0,5%;NA; 1.5 ;1,250;false;3"};
  const sp::Table table = read(header + rows[0] + "\n" + rows[1] + "\n" + rows[2],
                               {.na_values = {"-1"}, .types = {{"code", sp::ColumnType::text}}});
  const auto fitted = Preprocessor::from_json(
      Preprocessor::fit(table, {.target = "y", .missing_indicators = true}).to_json());
  for (int i = 0; i < 3; ++i) {
    CAPTURE(rows[i]);
    const sp::Table expected = table.take({i});
    const sp::Table verbatim = read(header + rows[i], {.verbatim = true});
    CHECK(values(fitted.transform(verbatim)) == values(fitted.transform(expected)));
    CHECK(values(fitted.transform_target(verbatim)) == values(fitted.transform_target(expected)));
    // Read as a number, 1.50 can no longer be told from the level 1.5.
    const sp::Table guessed = read(header + rows[i]).with_column(verbatim["code"]);
    CHECK(values(fitted.transform(guessed)) == values(fitted.transform(expected)));
  }
}

TEST_CASE("a later file that is spelled another way") {
  const auto dates = Preprocessor::fit(read("d\n24/01/15\n24/01/17", {.date_format = "%y/%m/%d"}));
  CHECK(values(dates.transform(read("d\n24/01/16"))) == Numbers{0});
  CHECK(values(dates.transform(read("d\n2024-01-17"))) == Numbers{1});
  CHECK_REFUSED(dates.transform(read("d\n01/02/2024")), "01/02/2024", "`dayfirst`");
  CHECK_REFUSED(dates.transform(read("d\nsoon")), "row 0", "\"soon\"", "dates");

  const auto amounts = Preprocessor::fit(read("p,s\n$4,10%\n$2,30%"));
  CHECK(values(amounts.transform(read("p,s\n3,0.25"))) == Numbers{3, 0.25});
  check_mentions(only(amounts.warnings()), {"\"s\"", "per cent"});
  for (const bool verbatim : {false, true}) {
    CHECK_REFUSED(amounts.transform(read("p,s\n3,25", {.verbatim = verbatim})), "\"s\"",
                  "per cent");
    CHECK_REFUSED(amounts.transform(read("p,s\n€3,25%", {.verbatim = verbatim})), "\"$\"", "\"€\"");
  }
  const auto classes =
      Preprocessor::fit(read("x,y\n1,$5\n2,$10"), {.target = "y", .classify = true});
  CHECK(values(classes.transform_target(read("y\n$10.00", {.verbatim = true}))) == Numbers{1});
}

TEST_CASE("a version 1 fit on rounded integers takes the column that now stays text") {
  const std::string text = "x,y\n9007199254740993,9007199254740993\n1.5,1.5";
  const sp::Table rounded({{"x", sp::tensor({0x1p53, 1.5}, {.dtype = sp::float64})},
                           {"y", sp::tensor({0x1p53, 1.5}, {.dtype = sp::float64})}});
  std::string json =
      Preprocessor::fit(rounded, {.target = "y", .classify = true, .dtype = sp::float64}).to_json();
  json.replace(json.find("\"version\":2"), 11, "\"version\":1");
  const auto fitted = Preprocessor::from_json(json);
  REQUIRE(read(text)["x"].type() == sp::ColumnType::text);
  CHECK(values(fitted.transform(read(text))) == Numbers{0x1p53, 1.5});
  CHECK(values(fitted.transform_target(read(text))) == Numbers{1, 0});
}
