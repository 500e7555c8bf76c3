#pragma once

// The files that the command reads and writes.

#include <spool/spool.h>

#include <optional>
#include <string>

namespace spool::cli {

/// A file that can be read more than once. Standard input ("-") and pipes are held in memory.
class Input {
 public:
  explicit Input(std::string path);

  Table table(const CsvOptions& options) const;
  VerbatimCsv as_typed(const CsvOptions& options) const;
  TensorMap tensors() const;

 private:
  std::string path_;
  std::optional<std::string> bytes_;
};

/// A path for the terminal, without the secrets of a URL.
std::string printable_path(const std::string& path);

/// Refuses an `output`, given by `flag`, that is `input` under any name.
void check_distinct(const std::string& flag, const std::string& output, const std::string& input);

/// Refuses a local path that a model could not be saved to. It leaves the path as it is.
void check_can_save(const std::string& path);

}  // namespace spool::cli
