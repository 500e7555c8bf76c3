#include "cli/paths.h"

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "cli/commands.h"
#include "cli/messages.h"
#include "cli/wording.h"

namespace spool::cli {
namespace {

namespace fs = std::filesystem;

std::string all_of(std::istream& stream) {
  std::ostringstream bytes;
  bytes << stream.rdbuf();
  return std::move(bytes).str();
}

}  // namespace

Input::Input(std::string path) : path_(std::move(path)) {
  std::error_code ignored;
  if (path_ == "-") {
    bytes_ = all_of(std::cin);
  } else if (fs::is_fifo(path_, ignored)) {
    std::ifstream pipe(path_, std::ios::binary);
    bytes_ = all_of(pipe);
  }
}

Table Input::table(const CsvOptions& options) const {
  if (!bytes_) return read_csv(path_, options);
  std::istringstream stream(*bytes_);
  return read_csv(stream, options);
}

VerbatimCsv Input::as_typed(const CsvOptions& options) const {
  if (!bytes_) return read_verbatim_csv(path_, options);
  std::istringstream stream(*bytes_);
  return read_verbatim_csv(stream, options);
}

TensorMap Input::tensors() const { return bytes_ ? deserialize(*bytes_) : load(path_); }

std::string printable_path(const std::string& path) {
  return printable(without_secrets(path, path));
}

void check_distinct(const std::string& flag, const std::string& output, const std::string& input) {
  std::error_code ignored;
  if (output == input || fs::equivalent(output, input == "-" ? "/dev/stdin" : input, ignored)) {
    throw UsageError(fmt::format("{} {} would overwrite {}; name another file", flag, output,
                                 input == "-" ? "the input" : input));
  }
}

void check_can_save(const std::string& path) {
  const fs::path file(path);
  if (!file.has_filename() || path == "-") {
    throw UsageError("--save takes the name of a file, such as model.safetensors");
  }
  if (path.find("://") != std::string::npos) return;
  const auto refuse = [&](const std::string& reason) {
    throw Error(fmt::format("--save {}: {}", path, reason));
  };
  std::error_code ignored;
  if (fs::exists(file, ignored) &&
      (!fs::is_regular_file(file, ignored) || access(path.c_str(), W_OK) != 0)) {
    refuse("it is not a file that can be written");
  }
  // The library judges the folder and the extension, by a small file beside the real one.
  const std::string probe =
      file.parent_path() / fmt::format(".spool-{}{}", getpid(), file.extension().string());
  TensorMap empty;
  empty.metadata()["probe"] = "";
  try {
    save(probe, empty);
  } catch (const Error& error) {
    std::string reason = error.message();
    if (reason.starts_with(probe + ": ")) reason.erase(0, probe.size() + 2);
    refuse(reason.substr(0, reason.find(';')) + "; name a .safetensors file in a writable folder");
  }
  fs::remove(probe, ignored);
}

}  // namespace spool::cli
