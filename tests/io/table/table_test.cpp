#include <spool/ops/creation.h>
#include <tests/io/support.h>

TEST_CASE("columns are found by name") {
  const sp::Table table = read("Größe,id,ID\n1,2,3");
  CHECK(table["GRÖßE"].name() == "Größe");
  CHECK(table["ID"].integer(0) == 3);
  CHECK_FALSE(table.contains("Id"));
  CHECK_REFUSED(table["Id"], "several");
  CHECK_REFUSED(table["elsewhere"], "\"elsewhere\"; the names are");
  CHECK_REFUSED(table["Grosse"], "did you mean \"Größe\"");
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

TEST_CASE("tables that grew from one another stay apart") {
  const sp::Column one = read_column({"1"});
  const sp::Column two = read_column({"2"});
  std::vector<sp::Table> steps(1);
  for (int i = 0; i < 300; ++i)
    steps.push_back(steps.back().with_column(one.rename("c" + std::to_string(i))));
  const sp::Table replaced = steps[300].with_column(two.rename("c256"));
  CHECK(replaced.column_names() == steps[300].column_names());
  CHECK(replaced["C256"].integer(0) == 2);
  CHECK(steps[300]["c256"].integer(0) == 1);
  CHECK_FALSE(steps[16].contains("c16"));
  CHECK_FALSE(steps[16].contains("C16"));
  CHECK(summary(steps[1].with_column(two.rename("c1"))) == "c0 integer 1; c1 integer 2");
  CHECK(summary(steps[1].with_column(two.rename("c7"))) == "c0 integer 1; c7 integer 2");
  CHECK(steps[1].with_column(two.rename("z"))["Z"].integer(0) == 2);
  CHECK_FALSE(steps[300].contains("z"));
}

TEST_CASE("a few rows of a column with many levels") {
  Texts names{""};
  for (int i = 0; i < 200; ++i) names.push_back("n" + std::to_string(i));
  const sp::Column taken = sp::Table({{"k", names}}).take({3, 0, 11, 3})["k"];
  CHECK(cells(taken) == "n2||n10|n2");
  CHECK(taken.categories() == Texts{"n10", "n2"});
}

TEST_CASE("a warning goes with its column") {
  const sp::Table table = read("Title\nzip,n\n01,1\n02,2");
  REQUIRE(table.warnings().size() == 2);
  for (const sp::Table& without :
       {table.drop({"zip"}), table.select({"n"}),
        table.with_column(table["zip"].map([](const std::string& zip) { return zip; }))}) {
    check_mentions(only(without.warnings()), {"Title"});
  }
  CHECK(table.head(1).warnings() == table.warnings());
  CHECK(sp::concat({table, table}).warnings() == table.warnings());
  check_mentions(only(sp::concat({table, table}).drop({"zip"}).warnings()), {"Title"});
}
