#include <tests/io/support.h>

#include <sstream>

namespace {

std::string written(const sp::Table& table, const sp::WriteCsvOptions& options = {}) {
  std::ostringstream stream;
  sp::write_csv(stream, table, options);
  return stream.str();
}

}  // namespace

TEST_CASE("write_csv keeps text as text") {
  const Texts tricky = {"=1+2",  "+49 30", "-",     "@home", "007",  "1e5", "TRUE", "NA", "'=x",
                        "'twas", "3/4",    "a,\"b", "x\ny",  " pad", "\tx", "$5",   "",   "é;"};
  const sp::Table table({{"=name", tricky}, {"2", tricky}});
  const Folder folder;
  sp::write_csv(folder.path("t.csv"), table);
  check_mentions(folder.read("t.csv"), {"\"'=name\",\"2\"\r\n", "\"'=1+2\"", "\"'@home\"",
                                        "\n\"007\",", "\n\"-\",", "\nNA,\n"});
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

TEST_CASE("text is written unchanged, and reads back as text") {
  for (const std::string text : {"12:30", "03/04/2024", "2024-01-31", "$44.28", "$1,250.00", "5%",
                                 "-5", "42", "007", "'007", "true", "NA", ":", "2 kg", " "}) {
    CAPTURE(text);
    const sp::Table table({{"a", Texts{text, text}}});
    const std::string file = written(table);
    CHECK(file.find("'" + text) == std::string::npos);
    CHECK(summary(read(file)) == summary(table));
  }
  CHECK(written(read("k,n,d\nash,1.5,31/01/2024\n=x,,")) ==
        "k,n,d\nash,1.5,2024-01-31\n\"'=x\",,\n");
}

TEST_CASE("text that stays text without help is written plainly") {
  for (const char* text : {"zip,n\n02139,1\n10001,2\n", "k,n\nash,1\n42,2\nelm,3\n",
                           "k\nAsh\nash\n", "d,n\n03/04/2024,1\n", "p,n\n$5,1\n€6,2\n"}) {
    CHECK(written(read(text)) == text);
  }
  const sp::Table marks = read("p;x\n3,50 €;1.234\n4,20 $;5", {.column_decimal = {{"x", '.'}}});
  CHECK(summary(read(written(marks))) == "p text 3,50 €|4,20 $; x real 1.234|5.0");
}

TEST_CASE("no guess about the layout changes a table of our own") {
  for (const char* text :
       {"k,n\na,1\nTotal,1", "0,1\n2,3", "k,n\na,1\nSource: x,", "name age\nann 31\nbob 45",
        "a,b\na,b", "x,y\n1.234,2024-01-31T10:00Z"}) {
    const sp::Table table = read(text, {.delimiter = ',', .header = true, .skip_footer = 0});
    for (const char delimiter : {',', ';', '\t'}) {
      CHECK(summary(read(written(table, {.delimiter = delimiter}))) == summary(table));
    }
    for (const char delimiter : {' ', ':'}) {
      check_read(written(table, {.delimiter = delimiter}), summary(table), {},
                 {.delimiter = delimiter, .header = true, .skip_footer = 0});
    }
  }
}

TEST_CASE("other programs' quotes do not make text") {
  for (const char* text : {"\"n\"\n\"5%\"\n", "\"n\"\r\n\"5%\"\r\n", "\"n\"\r\n\"5%\""}) {
    check_read(text, "n real 0.05");
  }
  check_read("n,m\n\"5\",5", "n text 5; m integer 5", {}, {.quoted_text = true});
}
