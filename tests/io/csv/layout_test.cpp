#include <tests/io/support.h>

using sp::ColumnType;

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
  check_read("Sales report, Europe\nyear,price\n1,2\n3,4", "year integer 1|3; price integer 2|4",
             {"`skip_rows`"});
  CHECK(summary(read("Report, May\na;b\n1,5;2\n")) == "a real 1.5; b integer 2");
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
  CHECK_REFUSED(read("red,big\nblue,big\nred,small"), "line 1", "`header`");
  CHECK_REFUSED(read("name,1,2\nann,yes,no"), "line 1", "`header`");
  check_read("5.1,3.5,rose\n4.9,3,lily", "0 real 5.1|4.9; 1 real 3.5|3.0; 2 text rose|lily",
             {"line 1", "no header", "`header`"});
  check_read("1,2\n", "0 integer 1; 1 integer 2", {"no header"});
  check_read("0,1,2\n3,4,5", "0 integer 0|3; 1 integer 1|4; 2 integer 2|5", {"no header"});
  check_read("2024-01-01,Oslo\n2024-01-02,Rome",
             "0 datetime 2024-01-01|2024-01-02; 1 text Oslo|Rome", {"no header"});
  check_read("1990,1995\n1985,1999", "0 integer 1990|1985; 1 integer 1995|1999", {"no header"});
  check_read("1850,3\n1700,2", "0 integer 1850|1700; 1 integer 3|2", {"no header"});
  check_read("2019,2020,2021\n2010,1850,2100",
             "2019 integer 2010; 2020 integer 1850; 2021 integer 2100");
  check_read("2019,2020\n1.5,2", "2019 real 1.5; 2020 integer 2");
  check_read("land,2019,2020\nFiji,2000,7", "land text Fiji; 2019 integer 2000; 2020 integer 7");
  check_read("land,1/22/20,1/23/20\nFiji,1,2",
             "land text Fiji; 1/22/20 integer 1; 1/23/20 integer 2");
  check_read("k,25%,50%\na,1,2", "k text a; 25% integer 1; 50% integer 2");
  check_read("0,1,2\n0.5,0.25,1.5", "0 real 0.5; 1 real 0.25; 2 real 1.5",
             {"as names", "`header`"});
  check_read(",0,1\n0,5,6", "Unnamed: 0 integer 0; 0 integer 5; 1 integer 6", {"as names"});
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

TEST_CASE("columns split by runs of spaces and tabs") {
  for (const char* text :
       {"x y\n12 345\n7 120", "  x    y\n 12  345\n  7  120\n", "x\t\ty\n12\t\t345\n7\t\t120",
        "x\ty\n12\t\t345\n7\t\t\t120", "x y\r\n12\t345\r\n7 \t120\r\n", "# x y\n12 345\n7 120",
        "x    y\n---- ----\n12   345\n7    120", "\"x\" \"y\"\n12 345\n7 120"}) {
    check_read(text, "x integer 12|7; y integer 345|120");
  }
  check_read("x y\n+1 +2\n+3 +4", "x integer 1|3; y integer 2|4");
  check_read("key n\n001 5\n002 7", "key text 001|002; n integer 5|7", {"leading zero"});
  CHECK(read("% one\n% two\n1 2 3\n4 5 6").column_names() == Texts{"0", "1", "2"});
  check_read("x y\n1,5 2,25\n3,5 4,75", "x real 1.5|3.5; y real 2.25|4.75");
  check_read("city       n  kind\nNew York  12  big\nOslo          small one\nLima       3  old",
             "city text New York|Oslo|Lima; n integer 12||3; kind text big|small one|old");
  check_read("First name  Age\nAnn Lee  31\nBob de Wit  45",
             "First name text Ann Lee|Bob de Wit; Age integer 31|45");
  check_read("     a  b\n0  1.5  x\n1  2.5  y",
             "Unnamed: 0 integer 0|1; a real 1.5|2.5; b text x|y");
  check_read("kind  colour\nash   red\nelm   green", "kind text ash|elm; colour text red|green");
  check_read("time v\n2024-01-05 10:00 1.5\n2024-01-06 11:00 2",
             "time datetime 2024-01-05 10:00:00|2024-01-06 11:00:00; v real 1.5|2.0");
  check_read("1.5 2\n3 4\n", "0 real 1.5|3.0; 1 integer 2|4", {"no header"});
  check_read("1.5  8\t\"a b\"\n2.5  4\t\"c\"", "0 real 1.5|2.5; 1 integer 8|4; 2 text a b|c",
             {"no header"});
  check_read("My data\nx y\n1 2\n3 4", "x integer 1|3; y integer 2|4", {"My data", "`skip_rows`"});
  check_read("x y\n1 2\n3 4\n\nSource: me", "x integer 1|3; y integer 2|4",
             {"line 5", "`skip_footer`"});
  check_read("name age\nann 31\nbob 45", "name text ann|bob; age integer 31|45",
             {"`delim_whitespace`"});
  check_read("name age\nann 31\nbob 45", "name age text ann 31|bob 45", {},
             {.delim_whitespace = false});
  check_read("a b\nx y", "a text x; b text y", {}, {.delim_whitespace = true});
  check_read("a  b\n1   2", "a integer 1; b integer 2", {}, {.delimiter = ' '});
  check_read("a b c\n1  3", "a integer 1; b real ; c integer 3", {}, {.delimiter = ' '});
  CHECK_REFUSED(read("x y z\n1 2 3\n4 5\n6 7 8\n9 1 2"), "line 3", "2 cells");
}

TEST_CASE("spaces inside cells do not split them") {
  check_read("full name\nAnn Lee\nBob Wit", "full name text Ann Lee|Bob Wit");
  check_read("room name\nRoom 12\nRoom 15", "room name text Room 12|Room 15");
  check_read("model name\nPix 12\nGal S9\nOne 7", "model name text Pix 12|Gal S9|One 7");
  check_read("product name\nPix 12\nOne 7", "product name text Pix 12|One 7");
  check_read("Flight number\nBA 123\nAF 7", "Flight number text BA 123|AF 7");
  check_read("street address\n12 Main\n7 High", "street address text 12 Main|7 High");
  check_read("match result\n3 - 1\n2 - 2", "match result text 3 - 1|2 - 2");
  check_read("\"x1\",unit price\n\"a\",One 7", "x1 text a; unit price text One 7");
  check_read("address\n12 Main Street\n7 High Road", "address text 12 Main Street|7 High Road");
  check_read("price\n1 250\n3 400", "price integer 1250|3400");
  check_read("unit price\n3.50 €\n4 €", "unit price real 3.5|4.0");
  check_read("order date\n5 Jan 2024\n6 Feb 2024", "order date datetime 2024-01-05|2024-02-06");
  check_read("phone number\n030 1234\n040 5678", "phone number text 030 1234|040 5678");
  check_read("a\tb\tc\n1\t\t3\n4\t5\t", "a integer 1|4; b integer |5; c integer 3|");
  check_read("my name\tn\nAnn Lee\t1\nBob Wit\t2", "my name text Ann Lee|Bob Wit; n integer 1|2");
  check_read("a,   b\n1,   2", "a integer 1; b integer 2");
}

TEST_CASE("row names") {
  for (const char* text :
       {"len\twid\ns1\t4.5\t2\ns2\t5.5\t3", "len,wid\ns1,4.5,2\ns2,5.5,3",
        "len wid\ns1 4.5 2\ns2 5.5 3", "\"len\" \"wid\"\n\"s1\" 4.5 2\n\"s2\" 5.5 3"}) {
    check_read(text, "Unnamed: 0 text s1|s2; len real 4.5|5.5; wid integer 2|3",
               {"line 1", "`row_names`"});
  }
  check_read("len\twid\ns1\t4.5\t2", "Unnamed: 0 text s1; len real 4.5; wid integer 2",
             {"row names"});
  check_read("len\ns1\t4\ns2\t5", "Unnamed: 0 text s1|s2; len integer 4|5", {"row names"});
  CHECK_REFUSED(read("name,price\nash,3,50\nelm,4,20"), "line 2", "quotes", "`row_names`");
  check_read("a,b\nx,1,2", "Unnamed: 0 text x; a integer 1; b integer 2", {}, {.row_names = true});
  CHECK_REFUSED(read("len\twid\ns1\t4.5\t2", {.row_names = false}), "line 2", "3 cells");
}

TEST_CASE("a row of units") {
  for (const std::string units : {"s,mV", "[s],", ",$", "%,", "---,---"}) {
    check_read("t,u\n" + units + "\n1,2\n3,4", "t integer 1|3; u integer 2|4",
               {"line 2", "`units_row`"});
  }
  CHECK(read("t,u\ns,mV\n1,2\n3,4", {.units_row = false}).num_rows() == 3);
  CHECK(read("t,u\n<0.1,<5\n1,2\n3,4").num_rows() == 3);
  CHECK(read("k,t,u\nann,lost,lost\nbob,1,2").num_rows() == 2);
}
