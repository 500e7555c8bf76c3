#include <spool/ops/elementwise/elementwise.h>
#include <tests/io/support.h>

#include <cmath>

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

TEST_CASE("to_tensor") {
  const sp::Table table = read("a,b\n1,true\n9007199254740993,false");
  CHECK(read("a,b\n0.1,16777216").to_tensor().dtype() == sp::float32);
  CHECK(table.to_tensor().dtype() == sp::int64);
  CHECK(table.to_tensor({.dtype = sp::int64}).to_vector<int64_t>() ==
        std::vector<int64_t>{1, 1, 9007199254740993, 0});
  CHECK(table["b"].to_tensor().shape() == sp::Shape{2});
  CHECK(std::isnan(values(read("a,b\n,1").to_tensor())[0]));
  CHECK_REFUSED(table.to_tensor({.dtype = sp::int32}), "row 1", "9007199254740993");
  CHECK_REFUSED(read("a,b\n,1").to_tensor({.dtype = sp::int64}), "missing");
  CHECK_REFUSED(read("a\n1e300").to_tensor(), "float64");
  CHECK_REFUSED(read(houses).to_tensor(), "\"RoofType\"", "Preprocessor");
}

TEST_CASE("with no dtype, to_tensor keeps integers and a small spread") {
  CHECK(values(read("id\n123456789\n123456790")["id"].to_tensor() == 123456790) == Numbers{0, 1});
  CHECK(read("id,x\n123456789.0,0.1\n,0.2").to_tensor().dtype() == sp::float64);
  CHECK(read("t\n1700000000.5\n1700000001.5").to_tensor().dtype() == sp::float64);
  CHECK(read("id\n123456789").to_tensor({.dtype = sp::float32}).dtype() == sp::float32);
  CHECK_REFUSED(read("id,x\n9007199254740993,0.5").to_tensor(), "\"id\"", "`dtype`");
}

TEST_CASE("the parts of a date") {
  const sp::Column when = read_column({"2024-03-01 13:45:07", "", "1969-12-31 23:59:59"});
  Texts parts;
  for (const sp::Column& part :
       {when.year(), when.month(), when.day(), when.dayofyear(), when.weekday(), when.hour(),
        when.minute(), when.second(), when.timestamp()}) {
    parts.push_back(cells(part));
  }
  CHECK(parts == Texts{"2024||1969", "3||12", "1||31", "61||365", "4||2", "13||23", "45||59",
                       "7||59", "1709300707.0||-1.0"});
  CHECK_REFUSED(when.mean(), "datetime", "timestamp()");
  CHECK_REFUSED(when.to_tensor(), "datetime", "Preprocessor");
  CHECK_REFUSED(read_column({"1"}).year(), "integer", "`types`");
}

TEST_CASE("dates can be compared, filled and joined") {
  const sp::Table table = read("d,k\n31 Jan 2024,a\n,b");
  CHECK(values(table["d"].eq("2024-01-31")) == Numbers{1, 0});
  CHECK(table["d"].categories() == Texts{"31 Jan 2024"});
  CHECK(cells(table.fillna("2024-02-01")["d"]) == "2024-01-31|2024-02-01");
  CHECK(cells(table.fillna("unknown")["d"]) == "2024-01-31|");
  CHECK(cells(table["d"].fillna("unknown")) == "31 Jan 2024|unknown");
  CHECK(cells(sp::concat({table, read("d,k\n2024-02-01 10:00,c")})["d"]) ==
        "2024-01-31 00:00:00||2024-02-01 10:00:00");
  CHECK(cells(sp::concat({table, read("d,k\nsoon,c")})["d"]) == "31 Jan 2024||soon");
  CHECK_REFUSED(sp::concat({table, read("d,k\n2024-02-01T10:00Z,c")}), "zones");
  CHECK_REFUSED(sp::concat({read("p\n$1"), read("p\n€1")}), "\"$\"", "\"€\"");
}

TEST_CASE("map") {
  const sp::Table table = read("x,w,id\n1.5,ab,9007199254740993\n,,\n-2,c,4\n,,1");
  const auto shown = [](const sp::Column& column) { return summary(sp::Table({column})); };
  CHECK(shown(table["x"].map([](double x) { return 2 * x; })) == "x real 3.0|-4.0|");
  CHECK(shown(table["x"].map([](auto x) { return x > 0; })) == "x boolean True|False|");
  CHECK(shown(table["x"].map([](double x) { return x > 0 ? "up" : "down"; })) == "x text up|down|");
  CHECK(shown(table["w"].map([](const std::string& w) { return w.size(); })) == "w integer 2|1|");
  CHECK(shown(table["id"].map([](int64_t id) { return id % 10; })) == "id integer 3|4|1");
  const auto if_short = [](std::string_view w) {
    return w.size() > 1 ? std::nullopt : std::optional(0.5F);
  };
  CHECK(shown(table["w"].map(if_short)) == "w real |0.5|");
  CHECK_REFUSED(table["w"].map([](double x) { return x; }), "is text");
}
