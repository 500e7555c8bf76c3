#include <tests/io/support.h>

#include <clocale>
#include <locale>
#include <random>
#include <sstream>

using namespace std::string_literals;

TEST_CASE("types come from the whole column") {
  std::string ones = "v,k\n";
  for (int i = 0; i < 200; ++i) ones += "1,a\n";
  CHECK(read(ones + "2.5,a")["v"].number(-1) == 2.5);
  CHECK(read(ones + "2.5,a")["v"].number(0) == 1);
  CHECK(read(ones + "\"2,5\",a")["v"].number(-1) == 2.5);

  std::string sevens = "v\n";
  for (int i = 0; i < 270'000; ++i) sevens += "7\n";
  const sp::Table table = read(sevens + "x\n");
  CHECK(table["v"].categories() == Texts{"7", "x"});
  check_mentions(only(table.warnings()), {"line 270002", "\"x\""});

  CHECK(summary(read("a,b\nTRUE,true\nfAlse,?\n")) == "a boolean True|False; b boolean True|");
  CHECK(summary(read("a,b\n\u22122,inf\n3,-Infinity")) == "a integer -2|3; b real inf|-inf");
}

TEST_CASE("integers are exact") {
  const sp::Table table = read("id,k\n9007199254740993,1\n,2");
  CHECK(table["id"].integer(0) == 9007199254740993);
  CHECK(table["id"].is_missing(1));
  CHECK(summary(read("n\n-9223372036854775808\nNA\n9223372036854775807\n-9223372036854775807")) ==
        "n integer -9223372036854775808||9223372036854775807|-9223372036854775807");
}

TEST_CASE("numbers of every length are rounded as strtod rounds them") {
  std::mt19937 random(1);
  Texts numbers;
  std::string text = "x\n";
  for (int i = 0; i < 4000; ++i) {
    std::string number;
    for (int digits = 1 + i % 24; digits > 0; --digits) number += "0123456789"[random() % 10];
    number.insert(random() % (number.size() + 1), ".");
    numbers.push_back((i % 5 == 0 ? "-" : "") + number + (i % 7 == 0 ? "e-30" : ""));
    text += numbers.back() + "\n";
  }
  const sp::Column column = read(text)["x"];
  int wrong = 0;
  for (int i = 0; i < 4000; ++i) wrong += column.number(i) != std::stod(numbers[i]);
  CHECK(wrong == 0);
}

TEST_CASE("decimal marks") {
  CHECK(summary(read("a;b\n-0,5;2,25\n3;1.000,5")) == "a real -0.5|3.0; b real 2.25|1000.5");
  check_read("a;b\n0,5;1.234\n1;950", "a real 0.5|1.0; b integer 1234|950",
             {"as 1234", "`decimal`"});
  check_read("a,b\n0.5,\"1,234\"", "a real 0.5; b integer 1234");
  const std::string mixed = "lat;price\n48.137;3,50\n52.520;4,20";
  CHECK_REFUSED(read(mixed)["lat"].number(0), "line 2", "48.137", "`decimal`");
  CHECK_REFUSED(read("a;b\n0.5;1,234").to_tensor(), "line 2", "`decimal`");
  check_read(mixed, "lat real 48.137|52.52; price real 3.5|4.2", {},
             {.column_decimal = {{"lat", '.'}}});
  check_read(mixed, "lat integer 48137|52520; price real 3.5|4.2", {}, {.decimal = ','});
  CHECK_REFUSED(read(mixed, {.decimal = '.'}).to_tensor(), "3,50", "`column_decimal`");
  CHECK(read("a,b\n1.234,1").warnings().empty());
  check_mentions(only(read("a;b\n1.234;1").warnings()), {"line 2", "as 1.234", "`decimal`"});
  check_mentions(only(read("a;b\n1,234;1").warnings()), {"as 1.234", "`decimal`"});
  check_mentions(only(read("a,b\n\"1,234\",1").warnings()), {"as 1234", "`decimal`"});
  CHECK(summary(read("a;b\n1.234;1", {.decimal = ','})) == "a integer 1234; b integer 1");
  check_mentions(only(read("a;b\n1.5;1\n2,5;1").warnings()), {"line 3", "one decimal mark"});
}

TEST_CASE("the process's locale changes nothing") {
  struct Commas : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale(), new Commas));
  if (std::setlocale(LC_ALL, "de_DE.UTF-8") == nullptr) {
    MESSAGE("de_DE is not installed: only the C++ locale has decimal commas");
  }
  const sp::Table table = read("x\n2.5");
  std::ostringstream written;
  sp::write_csv(written, table);
  std::locale::global(before);
  CHECK(table["x"].number(0) == 2.5);
  CHECK(written.str() == "x\n2.5\n");
}

TEST_CASE("missing values") {
  CHECK(cells(read("n,k\n1,a\n,a\nNA,a\nN/A,a\nNaN,a\nnull,a\n#N/A,a\n?,a\n-,a\nNone,a")["n"]) ==
        "1|||||||||");
  CHECK(cells(read("w\nNone\nsome\n?\nNa\nNA")["w"]) == "None|some|?|Na|");
  CHECK(cells(read("c,n\nNA,NA\nFJ,1", {.column_na_values = {{"c", {}}}})["c"]) == "NA|FJ");
  CHECK(cells(read("c\nNA\nFJ", {.keep_default_na = false})["c"]) == "NA|FJ");
  CHECK(cells(read("t;k\n-200,0;1\n1,5;2\nNA;3", {.na_values = {"-200"}})["t"]) == "|1.5|");
  CHECK(cells(read("t;k\n-200,0;1\n1.001,5;2", {.na_values = {"-200"}})["t"]) == "|1001.5");
  CHECK(cells(read("t\n-200\n7\ngone", {.na_values = {"-200", "gone"}})["t"]) == "|7|");
  CHECK(read("a,b\n,1\nNA,2")["a"].is_numeric());
}

TEST_CASE("suspicious cells give warnings with the line and the value") {
  const auto warning = [](const std::string& text) { return only(read(text).warnings()); };
  check_mentions(warning("p\n1\nabout 2\n3"), {"line 3", "\"about 2\"", "`types`"});
  for (const char* value : {"2 kg", "5 s", "3-"}) {
    check_mentions(warning("p\n"s + value + "\n" + value), {"line 2", value});
  }
  check_mentions(warning("c\nOslo\nRome\nOSLO"), {"line 4", "\"OSLO\"", "\"Oslo\""});
  check_mentions(warning("c\nÉvry\névry."), {"line 3", "two categories"});
  check_mentions(warning("c\nÉvry\nE\u0301vry"), {"line 3", "accent"});
  CHECK(read("class,day\n1st,2024-01-05\n2nd,2024-01-06").warnings().empty());
}

TEST_CASE("money and per cent") {
  check_column({"$1,250.00", "(40.10)", "-$3", "($0.50)", "$ -", "7"},
               "real 1250.0|-40.1|-3.0|-0.5|0.0|7.0");
  check_column({"3,50 €", "1.200,00\u00A0€", "12,- €", "5,25- €"}, "real 3.5|1200.0|12.0|-5.25");
  check_column({"CHF 1’250.50", "CHF -3.00"}, "real 1250.5|-3.0");
  check_column({"$1,250", "$30"}, "integer 1250|30");
  check_column({"$56.7M", "$537K", "-"}, "real 56700000.0|537000.0|");
  check_column({"12.5%", "-3 %", "0", "0.7%", "100%"}, "real 0.125|-0.03|0.0|0.007|1.0");
  check_column({"12,5 %"}, "real 0.125");
  check_column({"$5", "€5"}, "text $5|€5", {"line 3", "one unit"});
  check_column({"5%", "0.3"}, "text 5%|0.3", {"line 3", "per cent"});
  check_column({"-3", "(4)"}, "text -3|(4)", {"`types`"});
  check_read("p\n\"$1,250.00\"\n(40.10)", "p real 1250.0|-40.1");
  check_read("w\n2 kg\n3.5kg", "w real 2.0|3.5", {}, {.types = {{"w", sp::ColumnType::real}}});
  check_read("p,k\n5%,a\n-999,b", "p real 0.05|; k text a|b", {}, {.na_values = {"-999"}});
  CHECK_REFUSED(read("p\n$5\n€5", {.default_type = sp::ColumnType::real}), "line 3", "one unit");
}

TEST_CASE("a statistics office's marks") {
  check_column({"78115 b", "5", "7.5*", "3 [p]"}, "real 78115.0|5.0|7.5|3.0",
               {"line 2", "78115 b", "flag"});
  check_column({"1", ":", "..", "***", "#DIV/0!", ": c", "#WERT!", "."}, "integer 1|||||||",
               {"line 3", "missing"});
  check_column({"*", "***"}, "text *|***");
}

TEST_CASE("what only looks like a number stays as it was typed") {
  for (const Texts& cells : std::vector<Texts>{{"192.168.100.200"},
                                               {"192.168.100.200", "10.0.0.1"},
                                               {"+49 170 123"},
                                               {"+4917012345", "+3312345678"},
                                               {"1,2", "103,104,105"},
                                               {"10115", "02139"},
                                               {"1", "18446744073709551617"},
                                               {"(1)", "(2)"},
                                               {"CAD101", "CAD102"},
                                               {"1.10", "1.2", "1.2.3", "2.0.1"},
                                               {"1st", "2nd"},
                                               {"12:30", "1:2"}}) {
    const sp::Column column = read_column(cells);
    CHECK(::cells(column) == ::cells({"", cells}));
    CHECK(column.type() == sp::ColumnType::text);
    CHECK_REFUSED(column.mean(), "categories()");
  }
  check_column({"1.250.000.000", "3.400.000"}, "integer 1250000000|3400000");
  check_column({"+5", "-05", "0"}, "integer 5|-5|0");
  check_read("zip\n02139", "zip integer 2139", {}, {.default_type = sp::ColumnType::integer});
}

TEST_CASE("the advice fits the cause") {
  const std::string stray = only(read_column_table({"$777.24", "$5", "free"}).warnings());
  check_mentions(stray, {"line 4", "\"free\"", "`na_values`"});
  CHECK(only(read_column_table({"1", "2", "<0.5"}).warnings()).find("na_values") ==
        std::string::npos);
  Texts children;
  Texts tickets;
  for (int i = 0; i < 100; ++i) {
    children.push_back(i % 4 == 3 ? "3+" : std::to_string(i % 4));
    tickets.push_back((i % 4 == 0 ? "PC " : "") + std::to_string(1000 + i));
  }
  CHECK_REFUSED(read_column(children).mean(), "categories()");
  CHECK_REFUSED(read_column(tickets).mean(), "categories()");
}

TEST_CASE("a price with three decimals among semicolons") {
  check_read("p;n\n1,459 €;1", "p real 1.459; n integer 1", {"`decimal`"});
}

TEST_CASE("an integer that a double would alter keeps a column of reals as text") {
  for (const Texts& typed : std::vector<Texts>{{"9007199254740993", "1.5"},
                                               {"1e3", "-9007199254740993"},
                                               {"18446744073709551617", "inf"},
                                               {"9.007.199.254.740.993", "1,5"},
                                               {"$9,007,199,254,740,993", "$1.50"},
                                               {"$18446744073709551617", "$1"}}) {
    check_column(typed, "text " + typed[0] + "|" + typed[1], {"would round", "`types`"});
  }
  // Below the rows that choose a fast path.
  for (const std::string unit : {"", "$"}) {
    for (const Texts& pair : {Texts{"1.5", "9007199254740993"}, Texts{"9007199254740993", "1.5"}}) {
      std::string text = "v,k\n";
      for (int i = 0; i < 200; ++i) text += unit + pair[0] + ",a\n";
      CHECK(read(text + unit + pair[1] + ",a")["v"].text(200) == unit + pair[1]);
    }
  }
  const std::string mixed = "v\n9007199254740993\n1.5";
  check_read(mixed, "v real 9007199254740992.0|1.5", {}, {.default_type = sp::ColumnType::real});
  check_read(mixed, "v real |1.5", {}, {.na_values = {"9007199254740993"}});
  check_read("v\n9007199254740993\n-9.0", "v integer 9007199254740993|", {}, {.na_values = {"-9"}});
  check_column({"9007199254740994", "100000000000000000000", "1.5"},
               "real 9007199254740994.0|1e+20|1.5");
}
