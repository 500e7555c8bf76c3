#include <spool/io/csv/verbatim.h>
#include <spool/runtime/runtime.h>
#include <tests/io/support.h>

#include <sstream>

using namespace std::string_literals;

TEST_CASE("quotes") {
  CHECK(summary(read("a,b\n1,\"say \"\"hi\"\"\"\n2,\"two\r\nlines\"\n3,5\" nail\n4,\" x \"")) ==
        "a integer 1|2|3|4; b text say \"hi\"|two\r\nlines|5\" nail| x ");
  CHECK(summary(read("a, b, c\n1, 2.5, x\n3, NA, \"y, z\"")) ==
        "a integer 1|3; b real 2.5|; c text x|y, z");
  CHECK_REFUSED(read("a,b\n1,x\n2,\"open\n3,y\n"), "line 3", "not closed", "double");
  CHECK_REFUSED(read("a,b\n1,\"open\n2,\"next\"\n"), "line 2", "not closed");
  CHECK_REFUSED(read("\"a,b\n1,2\n"), "line 1", "not closed");
}

TEST_CASE("ragged rows") {
  const Folder folder;
  CHECK_REFUSED(sp::read_csv(folder.write("r.csv", "a,b\r\n\"1\r\n\",2\r\n3\r\n")), "r.csv",
                "line 4", "1 cell where the table has 2");
  CHECK_REFUSED(read("a,b\n1,2\n3,4,5\n"), "line 3", "3 cells", "quotes");
  CHECK_REFUSED(read("a,b\nx,1,2\ny,3,4\n"), "line 2", "3 cells", "`row_names`");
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

TEST_CASE("long columns of dates and amounts read alike on any threads, whatever comes late") {
  std::string text = "when,paid,share,n\n";
  const int rows = 24'000;
  for (int i = 0; i < rows - 1; ++i) {
    text += "01/02/2024 10:00,\"$1," + std::to_string(100 + i % 900) + "\",5%," +
            std::to_string(i) + "\n";
    if (i == rows / 2) text += "# half way, \"so far\n";
  }
  const int before = sp::get_num_threads();
  for (const int threads : {1, 3}) {
    sp::set_num_threads(threads);
    const sp::Table table = read(text + "13/02/2024 11:00,($0.50),:,7 p\n\nSource: x\n");
    REQUIRE(table.num_rows() == rows);
    CHECK(summary(table.take({1, -2, -1})) ==
          "when datetime 2024-02-01 10:00:00|2024-02-01 10:00:00|2024-02-13 11:00:00; "
          "paid real 1101.0|1698.0|-0.5; share real 0.05|0.05|; n integer 1|23998|7");
    const sp::Table mixed = read(text + "13/02/2024,€5,5%,007\n");
    CHECK(summary(mixed.select({"paid", "n"}).take({1, -1})) ==
          "paid text $1,101|€5; n text 1|007");
  }
  sp::set_num_threads(before);
}

TEST_CASE("verbatim gives the same rows, with each cell as it was typed") {
  const sp::Table table =
      read("# made\nk,n,d\n a ,$1.50,NA\n\"'=x\",2,\nTotal,3.5,\n", {.verbatim = true});
  CHECK(summary(table) == "k text  a |'=x; n text $1.50|2; d text NA|");
}

TEST_CASE("verbatim leaves nothing of a comment in a cell, and reports empty rows") {
  check_read("n,k\n1,oak;checked\n2,ash ;too\n3,;none\n;all\n4,elm  ",
             "n text 1|2|3|4; k text oak|ash ||elm  ", {}, {.comment = ';', .verbatim = true});
  const sp::CsvOptions verbatim = {.verbatim = true};
  check_read("n,k\n1,\"a\n,\n\"\n\n,\n2,b\n\"\",\n", "n text 1|2; k text a\n,\n|b",
             {"line 6", "empty cells and 1 more"}, verbatim);
  check_read("n\n1\n\n2\n\n", "n text 1|2", {"line 3", "empty cells;"}, verbatim);
  check_read(",\n1,2", "0 text 1; 1 text 2", {"line 1"}, {.header = false, .verbatim = true});
}

TEST_CASE("a file passes through with its header as it was typed") {
  const std::string text = "n,,n,,\n01,$2,NA,,\n";
  std::istringstream in(text);
  sp::VerbatimCsv csv = sp::read_verbatim_csv(in);
  std::ostringstream out;
  sp::write_verbatim_csv(out, csv);
  CHECK(out.str() == text);
  csv.header = {"n"};
  CHECK_REFUSED(sp::write_verbatim_csv(out, csv), "1 cells for 3 columns");
  std::istringstream again(text);
  CHECK_REFUSED(sp::read_verbatim_csv(again, {.columns = {"n"}}), "`columns`");
}
