#include <sys/wait.h>
#include <tests/cli/command.h>

#include <cstdlib>

Outcome Shell::run(const std::string& line) const {
  const Folder streams;
  streams.write("script", "spool() { '" PROGRAM "' \"$@\"; }\ncd '" + path("") + "'\n" + line);
  const int status = std::system(("sh '" + streams.path("script") + "' </dev/null >'" +
                                  streams.path("out") + "' 2>'" + streams.path("err") + "'")
                                     .c_str());
  return {WEXITSTATUS(status), streams.read("out"), streams.read("err")};
}

std::string Shell::output(const std::string& line) const {
  const Outcome outcome = run(line);
  INFO(line, "\n", outcome.err);
  REQUIRE(outcome.code == 0);
  return outcome.out;
}

void Shell::check_fails(const std::string& line, int code,
                        std::initializer_list<const char*> parts) const {
  const Outcome outcome = run(line);
  INFO(line, "\n", outcome.err);
  CHECK(outcome.code == code);
  check_mentions(outcome.err, {"error: "});
  check_mentions(outcome.err, parts);
  for (const char* cpp :
       {"`", "read_csv", "write_csv", "Preprocessor", "transform", "serialize", ".cpp"}) {
    CHECK_MESSAGE(outcome.err.find(cpp) == std::string::npos, std::string(cpp));
  }
}

double number_after(const std::string& report, const std::string& label) {
  const std::size_t at = report.find(label);
  REQUIRE_MESSAGE(at != std::string::npos, report);
  return std::stod(report.substr(at + label.size()));
}
