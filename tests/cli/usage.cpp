// The verbs as a user types them: their flags, files, messages and exit codes.

#include <fcntl.h>
#include <fmt/format.h>
#include <tests/cli/command.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>

namespace {

constexpr int bad_data = 1;
constexpr int bad_usage = 2;

std::string rows(int count, const std::function<std::string(int)>& row) {
  std::string text;
  for (int i = 0; i < count; ++i) text += row(i) + '\n';
  return text;
}

/// y is 2 x + 1, and 10 more for oak.
std::string line_table(char d = ',') {
  return fmt::format("x{0}wood{0}y\n", d) + rows(20, [&](int i) {
           return fmt::format("{1}{0}{2}{0}{3}", d, i, i % 2 ? "oak" : "ash",
                              2 * i + 1 + i % 2 * 10);
         });
}

/// Has a.csv, and m.safetensors that was trained on it.
struct Trained : Shell {
  Trained() {
    write("a.csv", line_table());
    static const std::string model =
        (output("spool train a.csv --target y --save m.safetensors"), read("m.safetensors"));
    write("m.safetensors", model);
  }

  sp::Table predict(const std::string& text, const std::string& flags = "") const {
    write("new.csv", text);
    return ::read(output("spool predict m.safetensors new.csv " + flags));
  }
};

doctest::Approx about(double value) { return doctest::Approx(value).epsilon(0.005); }

}  // namespace

TEST_CASE("help and version succeed, and a wrong command line has its own exit code") {
  const Shell shell;
  shell.write("a.csv", line_table());
  check_mentions(shell.output("spool --help"), {"train", "predict", "show", "exit code"});
  check_mentions(shell.output("spool train a.csv -h"),
                 {"--target", "--save", "--drop", "--text", "--encoding", "--delimiter",
                  "--decimal", "--na-value", "--skip-rows", "--header", "--classify"});
  CHECK(shell.output("spool --version").starts_with("spool 0."));
  shell.check_fails("spool", bad_usage, {"train, predict or show"});
  shell.check_fails("spool fit a.csv", bad_usage, {"fit"});
  shell.check_fails("spool train a.csv", bad_usage, {"--target", "x, wood, y"});
  shell.check_fails("spool train a.csv --target yy", bad_usage, {"--target", "\"y\""});
  shell.check_fails("spool train a.csv --target y --drop y", bad_usage, {"--drop"});
  shell.check_fails("spool train a.csv --target y --epochs 3", bad_usage, {"--epochs"});
  shell.check_fails("spool train a.csv --target y --skip-rows -1", bad_usage, {"--skip-rows"});
  shell.check_fails("spool train a.csv --target y --header maybe", bad_usage, {"yes|no"});
  shell.check_fails("spool train a.csv --target wood --regress", bad_usage, {"--regress"});
  shell.check_fails("spool show a.csv --delimiter '\"'", bad_usage, {"--delimiter"});
  for (const std::string flags :
       {"--keep z", "--keep x --drop x", "--text z", "--column-decimal z=,", "--delimiter none",
        "--delimiter , --comment ,"}) {
    shell.check_fails("spool train a.csv --target y " + flags, bad_usage, {"--"});
  }
  shell.check_fails("spool predict - -", bad_usage, {"standard input"});
  shell.check_fails("spool show a.csv --number wood", bad_data, {"not a number"});
  shell.check_fails("spool train none.csv --target y", bad_data, {"none.csv"});
}

TEST_CASE("no message quotes a secret in a URL") {
  const Trained shell;
  for (const std::string url :
       {"s3://id:hunter2@bucket/x", "hdfs://id:hunter2@127.0.0.1:9/x",
        "s3://id:hunter2/and+so/much/more/that/a/message/would/cut/it/short/"
        "if/it/were/a/cell@bucket/x",
        "https://127.0.0.1:9/x?signature=hunter2"}) {
    for (const char* line :
         {"train $U --target y --save $U", "predict m.safetensors $U --output=$U",
          "predict $U a.csv", "show a.csv $U", "show $U", "train a.csv --target $U"}) {
      const Outcome outcome =
          shell.run(fmt::format("export AWS_ENDPOINT_URL=http://127.0.0.1:9 "
                                "AWS_ENDPOINT_URL_S3=http://127.0.0.1:9; U='{}'; spool {}",
                                url, line));
      INFO(std::string(line), "\n", outcome.err);
      CHECK(outcome.code != 0);
      check_mentions(outcome.err, {"://"});
      CHECK((outcome.out + outcome.err).find("hunter2") == std::string::npos);
    }
  }
  shell.check_fails("spool show https://127.0.0.1:9/x", bad_data, {"copy the file"});
}

TEST_CASE("a table that cannot be learned from says why, in flags") {
  const Shell shell;
  const auto check = [&](const std::string& text, std::initializer_list<const char*> parts) {
    shell.write("t.csv", text);
    shell.check_fails("spool train t.csv --target y", bad_data, parts);
  };
  check("x,y\n1,2\n3,\n", {"1 row", "5 or more"});
  check("x,y\n" + rows(9, [](int i) { return fmt::format("{},7", i); }), {"nothing to learn"});
  check("y\n" + rows(9, [](int i) { return fmt::format("{}.5", i); }), {"no column to predict"});
  check("x,y\n" + rows(30, [](int i) { return fmt::format("1,n{}", i); }), {"30 different"});
  check("x,y\n" + rows(9, [](int i) { return fmt::format("1,2024-01-1{}", i); }), {"dates"});
  check(line_table() + "caf\xE9,oak,3\n", {"--encoding"});
  check(line_table() + "unknown,oak,3\n", {"line 22", "--na-value", "--text"});
  check(line_table() + "inf,oak,3\n", {"infinite", "--na-value"});
  check("d,y\n" + rows(9, [](int i) { return fmt::format("0{}/04/2024,{}.5", i + 1, i); }),
        {"--dayfirst"});

  shell.write("t.csv", line_table() + "`header` {},oak,3\n");
  check_mentions(shell.run("spool train t.csv --target y").err, {"\"`header` {}\""});
}

TEST_CASE("train reports what it read and decided, and the same every time") {
  const Shell shell;
  shell.write("a.csv", "id,x,y\n" + rows(25, [](int i) {
                         return fmt::format("k{},{},{}", i, i % 7,
                                            i < 2 ? "" : fmt::format("{}.5", i));
                       }));
  const Outcome first = shell.run("spool train a.csv --target Y --save 1.safetensors");
  check_mentions(first.out, {"25 rows", "identifier", "--keep", "left out 2 rows", "5 held out",
                             "always answering the mean", "held-out RMSE", "all 23 rows"});
  CHECK(first.err.empty());
  shell.output("cat a.csv | OMP_NUM_THREADS=1 spool train - --target y --save 2.safetensors");
  CHECK(shell.read("1.safetensors") == shell.read("2.safetensors"));
}

TEST_CASE("the saved model is fitted on the held-out rows too") {
  const Shell shell;
  shell.write("a.csv", "k,y\n" + rows(40, [](int i) {
                         return fmt::format("k{},{}", i < 30 ? i % 3 : i, i < 30 ? i % 3 : i);
                       }));
  shell.output("spool train a.csv --target y --regress --save m.safetensors");
  const sp::Table table = read(shell.output("spool predict m.safetensors a.csv"));
  // Each of these levels has one row, and would get the mean if its row had been left out.
  for (int row = 31; row < 40; ++row) CHECK(table["y"].number(row) > table["y"].number(row - 1));
}

TEST_CASE("a bad --save path fails before training") {
  const Shell shell;
  shell.write("a.csv", line_table());
  shell.output("mkdir folder; ln -s a.csv link");
  for (const std::string path :
       {"none/m.safetensors", "m.pt", "m.npz", "folder", "a.csv", "link"}) {
    const Outcome outcome = shell.run("spool train a.csv --target y --save " + path);
    CHECK(outcome.code != 0);
    CHECK(outcome.out.empty());
    check_mentions(outcome.err, {"--save", path.c_str()});
  }
  CHECK(shell.read("a.csv") == line_table());
  CHECK(shell.file_count() == 3);
}

TEST_CASE("predict passes the input's cells through, and adds the target") {
  const Trained shell;
  const std::string header = "note,wood,zip,x,when";
  const std::string first = "=A1,oak,007,$3.50,03/04/2024";
  const std::string second = "\"a, \"\"b\"\"\",ash,NA,1e2,";
  shell.write("new.csv", header + '\n' + first + '\n' + second + '\n');
  CHECK(shell.output("spool predict m.safetensors new.csv --output out.csv").empty());
  const std::string out = shell.read("out.csv");
  CHECK(out.starts_with(header + ",y\n" + first + ','));
  CHECK(number_after(out, first + ',') == about(18));
  CHECK(number_after(out, second + ',') == about(201));
  CHECK(shell.output("cat new.csv | spool predict m.safetensors -") == out);
  shell.output("spool predict m.safetensors new.csv --output out.tsv");
  CHECK(shell.read("out.tsv").starts_with("note\twood\t"));
}

TEST_CASE("predict writes the input's header, and reports a row that it leaves out") {
  const Trained shell;
  const auto run = [&](const std::string& text, const std::string& flags = "") {
    shell.write("new.csv", text);
    return shell.run("spool predict m.safetensors new.csv " + flags);
  };
  const Outcome odd = run("n, x ,wood,n,,\na,4,oak,b,c,\n,,,,,\n");
  CHECK(number_after(odd.out, "n,\" x \",wood,n,,,y\na,4,oak,b,c,,") == about(19));
  check_mentions(odd.err, {"note: ", "line 3", "empty cells"});
  CHECK(shell.output("spool predict m.safetensors new.csv --output o.csv; cat o.csv") == odd.out);
  CHECK(run("x,wood;names\n4,oak;checked\n", "--comment ';'").out.starts_with("x,wood,y\n4,oak,"));
  CHECK(run("x,wood\nr1,4,oak\n", "--row-names yes").out.starts_with(",x,wood,y\nr1,4,oak,"));
  CHECK(run("y, y,x,wood\na,b,4,oak\n").out.starts_with("y_input,y_input_input,x,wood,y\n"));
}

TEST_CASE("a flag with nothing after its = has an empty value") {
  const Shell shell;
  shell.write("a.csv", line_table());
  const std::string plain = shell.output("spool show a.csv");
  for (const std::string words : {"--na-value= a.csv", "a.csv --na-value=", "--encoding= a.csv",
                                  "--na-value --text= a.csv", "--na-value=a= a.csv"}) {
    CHECK(shell.output("spool show " + words) == plain);
  }
  check_mentions(shell.output("spool train a.csv --na-value= --target y"), {"held-out RMSE"});
  shell.check_fails("spool show --skip-rows= 1", bad_usage, {"--skip-rows", "not ''"});
}

TEST_CASE("predict takes one row, no row, another delimiter, gaps and unseen levels") {
  const Trained shell;
  CHECK(shell.predict("x,wood\n4,oak\n")["y"].number(0) == about(19));
  CHECK(shell.predict("wood;x\nash;2,5\n")["y"].number(0) == about(6));
  CHECK(shell.predict("x,wood\n,ash\n")["y"].number(0) == about(20));
  CHECK(shell.predict("x,wood\n").column_names() == Texts{"x", "wood", "y"});
  const double elm = shell.predict("x,wood\n4,elm\n")["y"].number(0);
  CHECK((elm > 8.9 && elm < 19.1));
  check_mentions(shell.run("spool predict m.safetensors new.csv").err, {"elm", "did not see"});
}

TEST_CASE("an input that has the target loses nothing") {
  const Trained shell;
  const sp::Table table = shell.predict("y,x,wood,y_input\nmine,1,ash,too\n");
  CHECK(table.column_names() == Texts{"y_input_input", "x", "wood", "y_input", "y"});
  CHECK(table["y_input_input"].text(0) == "mine");
  CHECK(table["y"].number(0) == about(3));
  CHECK(shell.predict("x,y,wood\n1,,ash\n").column_names() == Texts{"x", "y", "wood"});
}

TEST_CASE("predict never harms its input, its model or an earlier output") {
  const Trained shell;
  const std::string model = shell.read("m.safetensors");
  const std::string predict = "spool predict m.safetensors ";
  shell.check_fails(predict + "a.csv --output ./a.csv", bad_usage, {"--output", "overwrite"});
  shell.check_fails(predict + "a.csv --output m.safetensors", bad_usage, {"overwrite"});
  shell.check_fails(predict + "a.csv --output out.xlsx", bad_data, {".csv"});
  shell.check_fails(predict + "a.csv >/dev/full", bad_data, {"written"});
  shell.write("out.csv", "old");
  shell.write("b.csv", "x,wood\n1,ash\nmany,oak\n2,oak\n");
  shell.check_fails(predict + "b.csv --output out.csv", bad_data, {"row 2", "many", "--na-value"});
  shell.write("b.csv", "x\n1\n");
  shell.check_fails(predict + "b.csv --output out.csv", bad_data, {"wood"});
  CHECK(shell.read("out.csv") == "old");
  CHECK(shell.read("a.csv") == line_table());
  CHECK(shell.read("m.safetensors") == model);
}

TEST_CASE("a foreign, damaged or newer model is refused") {
  const Trained shell;
  const auto check = [&](const std::string& bytes, std::initializer_list<const char*> parts) {
    shell.write("bad.safetensors", bytes);
    shell.check_fails("spool predict bad.safetensors a.csv", bad_data, parts);
  };
  std::string bytes = shell.read("m.safetensors");
  check(sp::serialize(sp::ones({2})), {"not a model", "--save"});
  check(line_table(), {"bad.safetensors", "--save"});
  check(bytes.substr(0, bytes.size() - 9), {"bad.safetensors", "whole file"});
  sp::TensorMap newer = sp::deserialize(bytes);
  newer.metadata()["spool_model_version"] = "2";
  check(sp::serialize(newer), {"version 2", "newer"});
  bytes[bytes.size() - 3] ^= 1;
  check(bytes, {"damaged"});
}

TEST_CASE("classes keep their spelling, and have probabilities") {
  const Shell shell;
  shell.write("new.csv", "x\n-3\n30\n");
  for (const Texts& labels : {Texts{"FALSE", "TRUE"}, Texts{"-1.0", "1.0"}, Texts{"=a", "b {}"}}) {
    shell.write("a.csv", "x,y\n" + rows(20, [&](int i) {
                           return fmt::format("{}.5,{}", i, labels[i >= 10]);
                         }));
    check_mentions(shell.output("spool train a.csv --target y --save m.safetensors"),
                   {"2 classes", "would score 0.500", "held-out accuracy"});
    const std::string out = shell.output("spool predict m.safetensors new.csv");
    CHECK(out.starts_with(
        fmt::format("x,y,y_probability_{0},y_probability_{1}\n-3,{0},", labels[0], labels[1])));
    const sp::Table table = read(out);
    const double high = table["y_probability_" + labels[1]].number(1);
    CHECK(high > 0.95);
    CHECK(high + table["y_probability_" + labels[0]].number(1) == doctest::Approx(1));
  }
}

TEST_CASE("the reader's flags are saved with the model") {
  const Shell shell;
  const std::string top =
      "a~b~c~d~e\nday~ann\xE9"
      "e~zone~junk~y\n";
  shell.write("a.csv", top + rows(24, [](int i) {
                         const int day = i % 6 + 1;
                         const int x = i % 5;
                         return fmt::format("0{}/02/2024~{},5~{}~{}~{}", day, x, i % 2, -i,
                                            10 * day + x + 100 * (i % 2));
                       }) + "01/02/2024~1,5~0~0~-99\nx~x~x~x~x\n");
  shell.output(
      "spool train --drop junk a.csv --target=y --encoding latin1 --delimiter '~' --decimal , "
      "--skip-rows 1 --header yes --skip-footer 1 --na-value -99 --text zone --dayfirst yes "
      "--save m.safetensors");
  shell.write("same.csv", top + "03/02/2024~2,5~1~0~\nx~x~x~x~x\n");
  shell.write("plain.csv", "zone,day,année\n1,03/02/2024,\"2,5\"\n0,03/02/2024,-99\n");
  CHECK(read(shell.output("spool predict m.safetensors same.csv"))["y"].number(0) == about(132));
  const sp::Table plain = read(shell.output("spool predict m.safetensors plain.csv"));
  CHECK(plain["y"].number(0) == about(132));
  CHECK(plain["y"].number(1) == about(30 + 46.0 / 24));
}

TEST_CASE("training's comment mark and lack of a footer outweigh a guess") {
  const Shell shell;
  shell.write("a.csv", line_table());
  shell.output("spool train a.csv --target y --comment ';' --skip-footer 0 --save m.safetensors");
  shell.write("b.csv", "wood,x\noak,1\nash,2\noak,5\nTotal,8\n");
  CHECK(number_after(shell.output("spool predict m.safetensors b.csv"), "Total,8,") > 16);
  for (const char* text : {"x,wood\n4,oak;checked\n", "x;wood\n4;oak\n"}) {
    shell.write("b.csv", text);
    CHECK(read(shell.output("spool predict m.safetensors b.csv"))["y"].number(0) == about(19));
  }
}

TEST_CASE("dates of eight digits are dates") {
  const Shell shell;
  shell.write("a.csv", "day,serial,y\n" + rows(28, [](int i) {
                         return fmt::format("{},{},{}.5", 20240201 + i, 20240230 + i % 3, i);
                       }));
  const std::string train = "spool train a.csv --target y --save m.safetensors";
  CHECK(shell.output(train + " --number day").find("datetime") == std::string::npos);
  const std::string report = shell.output(train);
  check_mentions(report, {"\"day\" was read as dates", "--number"});
  CHECK(report.find("\"serial\" was read") == std::string::npos);
  shell.write("b.csv", "serial,day\n20240230,20240302\n");
  CHECK(number_after(shell.output("spool predict m.safetensors b.csv"), ",20240302,") ==
        about(30.5));
}

TEST_CASE("a few whole numbers are what their name says") {
  const Shell shell;
  const std::string body = rows(45, [](int i) { return fmt::format("{}.5,{}", i, i / 15); });
  shell.write("a.csv", "x,starRating\n" + body);
  check_mentions(shell.output("spool train a.csv --target starRating"),
                 {"named as amounts", "a regressor"});
  shell.write("a.csv", "x,Cover_Type\n" + body);
  check_mentions(shell.output("spool train a.csv --target Cover_Type"),
                 {"named as labels", "3 classes"});
}

TEST_CASE("a file without names may leave out the target's column") {
  const Shell shell;
  shell.write("a.txt", rows(20, [](int i) {
                return fmt::format("{}  {}.5  {}.5", 3 * i - i % 4, i, i % 4);
              }));
  shell.write("b.txt", "10.5 1.5\n");
  shell.output("spool train a.txt --target 0 --save m.safetensors");
  CHECK(number_after(shell.output("spool predict m.safetensors b.txt"), "10.5,1.5,") == about(29));
}

TEST_CASE("show describes a table, a tensor file and a model") {
  const Trained shell;
  check_mentions(shell.output("spool show a.csv"), {"20 rows", "wood", "text", "integer"});
  check_mentions(shell.output("cat a.csv | spool show -"), {"20 rows"});
  check_mentions(shell.output("spool show m.safetensors"),
                 {"predicts y", "held-out RMSE", "wood", "linear.weights"});
  const std::string name = "model.layers.0.self_attn.q_proj.weight";
  for (const std::string file : {"t.safetensors", "t.weights"}) {
    sp::save(shell.path(file), {{name, sp::ones({2, 3})}, {"\033[2J", sp::arange(4)}});
    check_mentions(shell.output("spool show " + file),
                   {name.c_str(), "float32", "[2, 3]", "\\x1b[2J", "2 tensors, 10 elements"});
  }
  sp::save(shell.path("t.npz"), sp::ones({5}));
  check_mentions(shell.output("spool show t.npz"), {"[5]"});
  shell.write("cut.npy", "\x93NUMPY");
  shell.check_fails("spool show cut.npy", bad_data, {"cut.npy"});
}

TEST_CASE("progress is drawn on a terminal") {
  const Shell shell;
  shell.write("a.csv", line_table());
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0));
  const std::string out =
      shell.output(fmt::format("spool train a.csv --target y 2>{}", ptsname(terminal)));
  std::string drawn(1000, '\0');
  CHECK(::read(terminal, drawn.data(), drawn.size()) > 0);
  close(terminal);
  check_mentions(drawn, {"trying ridge"});
  CHECK(out.find('\r') == std::string::npos);
}
