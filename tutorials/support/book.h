#pragma once

// What every chapter uses: a command line, prose, and results that are checked.
//
//   say("Prose, which is wrapped to fit.");
//   RUN(sp::Tensor x = sp::arange(3));   // prints a statement and runs it
//   SHOW(x + 1).is({1, 2, 3});           // prints an expression and its value; `is` checks it
//   REFUSED(x[7], "out of range");       // prints the error, which must hold these words
//   CHECK(loss < 0.1);                   // prints nothing unless it fails
//
// A check that fails ends the chapter, unless it was run with --keep-going.

#include <fmt/ranges.h>
#include <spool/fmt.h>
#include <spool/spool.h>

#include <functional>
#include <initializer_list>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace sp = spool;

namespace book {

struct Usage {
  /// What may follow the chapter's name, and what that means.
  std::string text = {};
  size_t max_arguments = 0;
};

/// Runs `chapter` with the default generator seeded, prints any error, and returns the exit status.
int run(int argc, char** argv, const std::function<void()>& chapter, const Usage& usage = {});

/// Whether `--quick` asked for the short form, which the tests run.
bool quick();
/// The rest of the command line.
const std::vector<std::string>& arguments();
/// The folder that the first argument names, or else the `installed` one. Without that, the short
/// form is skipped.
std::string data_folder(const std::string& installed);
/// Where the chapter may write a file of this name: in a folder of its own, under the build folder.
std::string output_path(const std::string& name);
/// Saves `curve` as loss.svg among the chapter's output, and prints where that is.
void save(const sp::LossCurve& curve);

/// Prints a heading.
void section(std::string_view title);
/// Prints a paragraph.
void say(std::string_view text);
/// Prints an exercise under the next number.
void exercise(std::string_view text);
/// The shortest time, in milliseconds, that `work` took in a few runs.
double milliseconds(const std::function<void()>& work);

/// A value that has been printed. `is` checks that it is the expected one.
struct Shown {
  /// Compares the shape, and the elements to within `tolerance`.
  void is(const sp::Tensor& expected, double tolerance = 1e-4) const;
  void is(double expected, double tolerance = 1e-4) const;
  void is(std::initializer_list<double> expected, double tolerance = 1e-4) const;
  void is(std::initializer_list<std::initializer_list<double>> expected) const;
  /// Compares the value as it was printed.
  void is(std::string_view expected) const;

  std::string code;
  std::string text = {};
  sp::Tensor numbers = {};
};

// The macros below call these.

void print_code(std::string_view code);
void print(const Shown& shown);
void refused(const char* code, const std::function<void()>& statement, std::string_view words);
void check(bool holds, const char* code, const char* file, int line);

template <class T>
Shown show(const char* code, const T& value) {
  Shown shown{code};
  if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    shown.text = fmt::format("{}", fmt::join(value, ", "));
  } else {
    std::ostringstream stream;
    stream << std::boolalpha << value;
    shown.text = stream.str();
  }
  if constexpr (std::is_base_of_v<sp::Tensor, T>) shown.numbers = value;
  if constexpr (std::is_arithmetic_v<T>) shown.numbers = sp::tensor(value, {.dtype = sp::float64});
  print(shown);
  return shown;
}

}  // namespace book

using book::exercise;
using book::say;
using book::section;

#define RUN(...)                      \
  book::print_code(#__VA_ARGS__ ";"); \
  __VA_ARGS__
#define SHOW(...) book::show(#__VA_ARGS__, (__VA_ARGS__))
#define REFUSED(expression, words) \
  book::refused(                   \
      #expression, [&] { static_cast<void>(expression); }, words)
#define CHECK(...) book::check((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
