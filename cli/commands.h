#pragma once

// The three verbs, and what the command line gives them.

#include <spool/spool.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace spool::cli {

/// A fault of the command line, where an `Error` is one of the files.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct TrainArguments {
  std::string file;
  CsvOptions csv;
  std::string target;
  std::vector<std::string> drop;
  /// Unset, the target decides.
  std::optional<bool> classify;
  PreprocessorOptions preprocess = {.max_levels = 10'000};
  uint64_t seed = 0;
  std::optional<std::string> save;
};
void train(const TrainArguments& arguments);

struct PredictArguments {
  std::string model;
  std::string file;
  CsvOptions csv;
  std::string output = "-";
  std::optional<char> output_delimiter;
};
void predict(const PredictArguments& arguments);

struct ShowArguments {
  std::string file;
  CsvOptions csv;
};
void show(const ShowArguments& arguments);

}  // namespace spool::cli
