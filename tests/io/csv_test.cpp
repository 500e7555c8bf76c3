#include <spool/runtime/runtime.h>
#include <tests/io/support.h>

#include <clocale>
#include <locale>
#include <random>
#include <sstream>

using sp::ColumnType;
using namespace std::string_literals;

TEST_CASE("a table is the same however it was saved") {
  const std::string expected = "id integer 1|2; price real 2.5|1300.25; city text Oslo|Rome, IT";
  const Texts quiet = {
      "id,price,city\n1,2.5,Oslo\n2,1300.25,\"Rome, IT\"\n",
      "id,price,city\r\n1,2.5,Oslo\r\n2,1300.25,\"Rome, IT\"",
      "id,price,city\r1,2.5,Oslo\r2,1300.25,\"Rome, IT\"\r",
      "\xEF\xBB\xBF\"id\",price,city\n1,2.5,Oslo\r\n2,1300.25,\"Rome, IT\"\n",
      "id;price;city\n1;2.5;Oslo\n2;1300.25;Rome, IT\n",
      "id\tprice\tcity\n1\t2.5\tOslo\n2\t1300.25\tRome, IT\n",
      "id|price|city\n1|2.5|Oslo\n2|1300.25|Rome, IT\n",
      "id;price;city\n1;2,5;Oslo\n2;1.300,25;Rome, IT\n",
      "id;price;city\n1;2,5;Oslo\n2;1\u00A0300,25;Rome, IT\n",
      "id,price,city\n1,\"2,5\",Oslo\n2,\"1300,25\",\"Rome, IT\"\n",
      "id,price,city\n1,2.5,Oslo\n2,\"1,300.25\",\"Rome, IT\"\n",
      "id,price,city\n+1,25e-1,Oslo\n2,1.30025E+03,\"Rome, IT\"\n",
      "\"id\",\"price\",\"city\"\n\"1\",\"2.5\",\"Oslo\"\n\"2\",\"1300.25\",\"Rome, IT\"\n",
      " id , price , city \n 1 , 2.5 , Oslo\u00A0\n2,\t1300.25, \"Rome, IT\" \n",
      "\n\nid,price,city\n\n1,2.5,Oslo\n  \n,,\n2,1300.25,\"Rome, IT\"\n,,\n\"\",\"\"\n\n",
      "id,price,city,,\n1,2.5,Oslo,,\n2,1300.25,\"Rome, IT\"\n",
      "id,price,city\n1,2.5,Oslo,\n2,1300.25,\"Rome, IT\",\n",
      "sep=:\nid:price:city\n1:2.5:Oslo\n2:1300.25:Rome, IT\n"};
  for (const std::string& text : quiet) {
    CAPTURE(text);
    CHECK(summary(read(text)) == expected);
    CHECK(read(text).warnings().empty());
    CHECK(summary(read(gzip(text))) == expected);
  }
  for (const std::string title :
       {"Report\n", "Report,,\n,,\n", "Sales, 2024\n", "# made: today\n# by: me, you\n",
        "Exported,today\nSource,shop\n\n", "Details,,Places\n", "\"Best\" shops\n"}) {
    CAPTURE(title);
    const sp::Table table = read(title + quiet[0]);
    CHECK(summary(table) == expected);
    check_mentions(only(table.warnings()), {"skipping", "skip_rows"});
  }
  CHECK(summary(read("Colours\n\nname,shade\nsky,blue\n")) == "name text sky; shade text blue");
  CHECK(summary(read("Colours;\nMay;\nname;shade\nsky;blue")) == "name text sky; shade text blue");
  CHECK(summary(read("Report, May\na;b\n1,5;2\n")) == "a real 1.5; b integer 2");
}

TEST_CASE("quotes") {
  CHECK(summary(read("a,b\n1,\"say \"\"hi\"\"\"\n2,\"two\r\nlines\"\n3,5\" nail\n4,\" x \"")) ==
        "a integer 1|2|3|4; b text say \"hi\"|two\r\nlines|5\" nail| x ");
  CHECK(summary(read("a, b, c\n1, 2.5, x\n3, NA, \"y, z\"")) ==
        "a integer 1|3; b real 2.5|; c text x|y, z");
  CHECK_REFUSED(read("a,b\n1,x\n2,\"open\n3,y\n"), "line 3", "not closed", "double");
  CHECK_REFUSED(read("a,b\n1,\"open\n2,\"next\"\n"), "line 2", "not closed");
  CHECK_REFUSED(read("\"a,b\n1,2\n"), "line 1", "not closed");
}

TEST_CASE("names") {
  CHECK(read("x,x.1,x\n1,2,3").column_names() == Texts{"x", "x.1", "x.2"});
  CHECK(read(",a,\n0,1,2").column_names() == Texts{"Unnamed: 0", "a", "Unnamed: 2"});
  CHECK(read("land,2019,2020\nFiji,1,2").column_names() == Texts{"land", "2019", "2020"});
  CHECK(summary(read(",score\na,unknown\nb,1\nc,2")) ==
        "Unnamed: 0 text a|b|c; score text unknown|1|2");
  CHECK(read("a,b\n").num_rows() == 0);
  CHECK(summary(read("p,q\n10,20,\n30,40,")) == "p integer 10|30; q integer 20|40");
}

TEST_CASE("a first row that looks like data") {
  for (const char* text : {"5.1,3.5,rose\n4.9,3,lily", "1,2\n", "red,big\nblue,big\nred,small",
                           "2024-01-01,Oslo\n2024-01-02,Rome"}) {
    CHECK_REFUSED(read(text), "line 1", "`header`");
  }
  CHECK(summary(read("1,x\n2,y", {.header = false})) == "0 integer 1|2; 1 text x|y");
  CHECK(summary(read("1,x\n2,y", {.header = true})) == "1 integer 2; x text y");
  CHECK(summary(read("1,x", {.header = false, .names = {"n", "s"}})) == "n integer 1; s text x");
  CHECK_REFUSED(read("a,b\n1,2", {.names = {"n"}}), "2 columns", "`names`");
}

TEST_CASE("one column") {
  CHECK(summary(read("tag\na,\nb,\n")) == "tag text a|b");
  CHECK(summary(read("tag\na\nb;c\nd\n\"\"\n")) == "tag text a|b;c|d|");
  const sp::Table prices = read("price\n1,5\n2,25\n3\n");
  CHECK(summary(prices) == "price real 1.5|2.25|3.0");
  check_mentions(only(prices.warnings()), {"decimal commas"});
}

TEST_CASE("ragged rows") {
  const Folder folder;
  CHECK_REFUSED(sp::read_csv(folder.write("r.csv", "a,b\r\n\"1\r\n\",2\r\n3\r\n")), "r.csv",
                "line 4", "1 cell where the table has 2");
  CHECK_REFUSED(read("a,b\n1,2\n3,4,5\n"), "line 3", "3 cells", "quotes");
  CHECK_REFUSED(read("a,b\nx,1,2\ny,3,4\n"), "line 2", "3 cells");
}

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
  check_mentions(only(read("n\n1\n18446744073709551617").warnings()), {"line 3", "rounded"});
  check_mentions(only(read("zip\n10115\n08123").warnings()), {"line 3", "leading zero"});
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
  CHECK(summary(read("a;b\n0,5;1.234")) == "a real 0.5; b integer 1234");
  CHECK(summary(read("a;b\n0.5;1,234")) == "a real 0.5; b integer 1234");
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
  for (const char* value : {"$2.5", "2.5 €", "$5.7M", "25%", "(2.5)", "2.5-", "2 kg"}) {
    check_mentions(warning("p\n"s + value + "\n" + value), {"line 2", value});
  }
  check_mentions(warning("c\nOslo\nRome\nOSLO"), {"line 4", "\"OSLO\"", "\"Oslo\""});
  check_mentions(warning("c\nÉvry\névry."), {"line 3", "two categories"});
  check_mentions(warning("c\nÉvry\nE\u0301vry"), {"line 3", "accent"});
  check_mentions(warning("c,n\nOslo,1\nTotal,1"), {"line 3", "totals"});
  CHECK(read("class,day\n1st,2024-01-05\n2nd,2024-01-06").warnings().empty());
}

TEST_CASE("options override the guesses") {
  CHECK(summary(read("a b\n1 2", {.delimiter = ' '})) == "a integer 1; b integer 2");
  CHECK(summary(read("x,y\na,b\n1,2", {.skip_rows = 1})) == "a integer 1; b integer 2");
  CHECK(summary(read("a,b,c\n1,2,3", {.columns = {"C", "a"}})) == "c integer 3; a integer 1");
  const sp::CsvOptions typed{.types = {{"a", ColumnType::text},
                                       {"b", ColumnType::real},
                                       {"c", ColumnType::integer},
                                       {"d", ColumnType::boolean}}};
  CHECK(summary(read("a,b,c,d\n007,1,2.0,1", typed)) ==
        "a text 007; b real 1.0; c integer 2; d boolean True");
  CHECK_REFUSED(read("a,b,c,d\n1,1,2.5,1", typed), "line 2", "\"2.5\"", "not integer");
  CHECK_REFUSED(read("a,b,c,d\n1,x,2,1", typed), "\"x\"", "not real");
  CHECK(summary(read("a\n1.50", {.default_type = ColumnType::text})) == "a text 1.50");
  CHECK_REFUSED(read("price\n1", {.columns = {"prize"}}), "did you mean \"price\"");
  CHECK_REFUSED(read("a\n1", {.delimiter = '"'}), "`delimiter`");
  CHECK_REFUSED(read("a\n1", {.decimal = ';'}), "`decimal`");
}

TEST_CASE("encodings") {
  CHECK_REFUSED(read("a\nok\ncaf\xE9\n"), "line 3", "0xE9", "`encoding`");
  CHECK(cells(read("a\ncaf\xE9\n", {.encoding = "latin1"})["a"]) == "café");
  const std::string wide =
      "\xFF\xFE"
      "a\0\n\0\xE9\0"s;
  CHECK_REFUSED(read(wide), "line 1", "`encoding`");
  CHECK_REFUSED(read(wide.substr(2, 4)), "0x00", "`encoding`");
  CHECK(cells(read(wide, {.encoding = "utf-16"})["a"]) == "é");
  CHECK_REFUSED(read("a\n\xE9", {.encoding = "ascii"}), "line 2", "not ascii");
  CHECK_REFUSED(read("a\n1", {.encoding = "no-such"}), "unknown");
  for (const char* bad : {"\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82", "\x80"}) {
    CHECK_REFUSED(read("a\n"s + bad), "line 2", "UTF-8");
  }
}

TEST_CASE("input that is not a table is refused") {
  const Folder folder;
  CHECK_REFUSED(read(" \n\n"), "empty");
  CHECK_REFUSED(sp::read_csv(folder.path("none.csv")), "none.csv", "No such file");
  CHECK_REFUSED(sp::read_csv(folder.path("")), "directory");
  CHECK_REFUSED(sp::read_csv("gs://bucket/a.csv"), "URL", "read_csv(stream)");
  CHECK_REFUSED(read("PK\3\4\0\0"s), "workbook");
  CHECK_REFUSED(read(gzip("a,b\n1,2\n").substr(0, 20)), "gzip", "cut short");
  const std::string zeros = folder.write("z.csv.gz", gzip(std::string(1 << 20, '0')));
  CHECK_REFUSED(sp::read_csv(zeros, {.max_bytes = 100'000}), "`max_bytes`");
  CHECK_REFUSED(sp::read_csv(zeros, {.max_bytes = 10}), "`max_bytes`");
  CHECK_REFUSED(read(std::string(1'000'000, ',') + "a", {.delimiter = ',', .skip_rows = 0}),
                "at most 1000000 columns");
}

TEST_CASE("threads split a file between rows, and change nothing") {
  std::string text = "n,x,note\r\n";
  const int rows = 30'000;
  for (int i = 0; i < rows; ++i) {
    text += std::to_string(i) + (i == rows - 1 ? ",0.5," : i % 7 == 0 ? ",," : ",3,");
    text += i % 5 == 0 ? "2\" pipe\r\n\r\n" : " \"é\n1,2,\"\"\r\n3,4,5\n6,7,8\n9,\"\r\n";
  }
  const int before = sp::get_num_threads();
  for (const int threads : {1, 2, 3}) {
    sp::set_num_threads(threads);
    const sp::Table table = read(text);
    REQUIRE(table.num_rows() == rows);
    int wrong = 0;
    const std::vector<sp::Column> columns = table.columns();
    for (int i = 0; i < rows - 1; ++i) {
      wrong += columns[0].integer(i) != i || columns[1].text(i) != (i % 7 == 0 ? "" : "3.0") ||
               (columns[2].text(i) == "2\" pipe") != (i % 5 == 0);
    }
    CHECK(wrong == 0);
    CHECK(table["note"].categories().size() == 2);
    CHECK_REFUSED(read("n,x,note\n1,2,a\nshort\n" + text + "late\n"), "line 3", "short");
  }
  sp::set_num_threads(before);
}

TEST_CASE("write_csv keeps text as text") {
  const Texts tricky = {"=1+2",  "+49 30", "-",     "@home", "007",  "1e5", "TRUE", "NA", "'=x",
                        "'twas", "3/4",    "a,\"b", "x\ny",  " pad", "\tx", "$5",   "",   "é;"};
  const sp::Table table({{"=name", tricky}, {"2", tricky}});
  const Folder folder;
  sp::write_csv(folder.path("t.csv"), table);
  check_mentions(folder.read("t.csv"), {"\"'=name\",\"'2\"\n", "\"'=1+2\"", "\"'@home\"",
                                        "\"'007\"", "\n'twas,", "\nNA,\n"});
  CHECK(summary(sp::read_csv(folder.path("t.csv"))) == summary(table));

  const sp::Table numbers = read("i,r,b\n-9007199254740993,1.0,true\n,0.1,\n3,-1e300,false");
  std::stringstream stream;
  sp::write_csv(stream, numbers, {.delimiter = '\t'});
  CHECK(summary(sp::read_csv(stream)) == summary(numbers));

  sp::write_csv(folder.path("s.csv"), sp::Table({{"sep=;", Texts{"a"}}}));
  CHECK(summary(sp::read_csv(folder.path("s.csv"))) == "sep=; text a");

  std::ostringstream raw;
  sp::write_csv(raw, sp::Table({{"a", Texts{"=1"}}}), {.protect_text = false});
  CHECK(raw.str() == "a\n=1\n");
  raw.setstate(std::ios::badbit);
  CHECK_REFUSED(sp::write_csv(raw, table), "stream failed");
}
