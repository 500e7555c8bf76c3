#include "book.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <limits>

namespace book {

namespace {

constexpr size_t page_width = 92;
// CTest is told to take this status for a skip.
constexpr int skipped_status = 77;

struct Skipped : sp::Error {
  using sp::Error::Error;
};

struct CommandLine {
  std::string chapter;
  std::vector<std::string> arguments;
  bool quick = false;
  bool keep_going = false;
  bool wants_help = false;
};
CommandLine command_line;

CommandLine parse(int argc, char** argv) {
  CommandLine parsed{std::filesystem::path(argv[0]).filename(), {}};
  for (const std::string& word : std::vector<std::string>(argv + 1, argv + argc)) {
    if (word == "--quick") {
      parsed.quick = true;
    } else if (word == "--keep-going") {
      parsed.keep_going = true;
    } else if (word == "--help" || word == "-h") {
      parsed.wants_help = true;
    } else {
      parsed.arguments.push_back(word);
    }
  }
  return parsed;
}

void print_wrapped(std::string_view text, std::string_view indent) {
  while (!text.empty()) {
    const size_t room = page_width - indent.size();
    size_t end = text.size() <= room ? text.size() : text.rfind(' ', room);
    if (end == std::string_view::npos) end = text.find(' ');
    end = std::min({end, text.find('\n'), text.size()});
    fmt::print("{}{}\n", indent, text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

/// An exercise changes the results that a chapter states.
void fail_check(const std::string& problem) {
  if (!command_line.keep_going) {
    throw sp::Error(problem + "\nIf you have changed the chapter, run it with --keep-going.");
  }
  fmt::print("    failed check: {}\n", problem);
}

sp::Tensor row_of(std::initializer_list<double> values) {
  return sp::tensor(std::vector<double>(values));
}

}  // namespace

int run(int argc, char** argv, const std::function<void()>& chapter, const Usage& usage) try {
  // Through a pipe too, each line should appear when it is printed.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  command_line = parse(argc, argv);
  const std::string help = fmt::format("usage: ./run tutorial {} [--quick] [--keep-going] {}",
                                       command_line.chapter, usage.text);
  if (command_line.wants_help) {
    fmt::print("{}\n", help);
    return 0;
  }
  if (arguments().size() > usage.max_arguments) {
    throw sp::Error(
        fmt::format("'{}' is one argument too many\n{}", arguments()[usage.max_arguments], help));
  }
  sp::manual_seed(0);
  chapter();
  return 0;
} catch (const Skipped& reason) {
  fmt::print("skipped: {}\n", reason.what());
  return skipped_status;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}

bool quick() { return command_line.quick; }

const std::vector<std::string>& arguments() { return command_line.arguments; }

std::string data_folder(const std::string& installed) {
  if (!arguments().empty()) return arguments().front();
  if (std::filesystem::exists(installed)) return installed;
  const std::string problem =
      fmt::format("{} does not exist; install dataset-{}, or name a folder that holds its files",
                  installed, std::filesystem::path(installed).filename().string());
  if (quick()) throw Skipped(problem);
  throw sp::Error(problem);
}

std::string output_path(const std::string& name) {
  // The tests must not overwrite what a full run made.
  const auto folder =
      std::filesystem::path(BOOK_OUTPUT) / (command_line.chapter + (quick() ? "_quick" : ""));
  std::filesystem::create_directories(folder);
  return folder / name;
}

void save(const sp::LossCurve& curve) {
  const std::string path = output_path("loss.svg");
  curve.save(path);
  fmt::print("\nThe loss curve is in {}\n", path);
}

void section(std::string_view title) {
  fmt::print("\n\n{}\n{}\n", title, std::string(title.size(), '='));
}

void say(std::string_view text) {
  fmt::print("\n");
  print_wrapped(text, "");
  fmt::print("\n");
}

void exercise(std::string_view text) {
  static int count = 0;
  fmt::print("\n");
  print_wrapped(fmt::format("{}. {}", ++count, text), "");
}

double milliseconds(const std::function<void()>& work) {
  double shortest = std::numeric_limits<double>::infinity();
  for (int attempt = 0; attempt < (quick() ? 2 : 9); ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    work();
    sp::wait_all();
    const auto elapsed = std::chrono::steady_clock::now() - start;
    shortest = std::min(shortest, std::chrono::duration<double, std::milli>(elapsed).count());
  }
  return shortest;
}

void Shown::is(const sp::Tensor& expected, double tolerance) const {
  if (numbers.shape() == expected.shape() &&
      sp::allclose(numbers.to(sp::Device::cpu(), sp::float64),
                   expected.to(sp::Device::cpu(), sp::float64),
                   {.rtol = 0, .atol = tolerance, .equal_nan = true})) {
    return;
  }
  fail_check(fmt::format("{} is {}, but should be {}", code, text, expected));
}

void Shown::is(double expected, double tolerance) const {
  is(row_of({expected}).squeeze(), tolerance);
}

void Shown::is(std::initializer_list<double> expected, double tolerance) const {
  is(row_of(expected), tolerance);
}

void Shown::is(std::initializer_list<std::initializer_list<double>> expected) const {
  std::vector<sp::Tensor> rows;
  for (const auto& row : expected) rows.push_back(row_of(row));
  is(sp::stack(rows));
}

void Shown::is(std::string_view expected) const {
  if (text == expected) return;
  fail_check(fmt::format("{} is {}, but should be {}", code, text, expected));
}

void print_code(std::string_view code) { fmt::print("  > {}\n", code); }

void print(const Shown& shown) {
  print_code(shown.code);
  std::istringstream lines(shown.text);
  for (std::string line; std::getline(lines, line);) fmt::print("    {}\n", line);
}

void refused(const char* code, const std::function<void()>& statement, std::string_view words) {
  print_code(code);
  try {
    statement();
  } catch (const sp::Error& error) {
    if (std::string_view(error.what()).find(words) == std::string_view::npos) throw;
    print_wrapped(fmt::format("refused: {}", error.message()), "    ");
    return;
  }
  fail_check(fmt::format("{} should have been refused", code));
}

void check(bool holds, const char* code, const char* file, int line) {
  if (!holds) fail_check(fmt::format("{}:{}: {} does not hold", file, line, code));
}

}  // namespace book
