#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "cli/commands.h"
#include "cli/messages.h"
#include "cli/model.h"
#include "cli/paths.h"
#include "cli/preprocessing.h"

namespace spool::cli {
namespace {

void show_table(const std::string& path, const Table& table) {
  fmt::print("{}\n{}\n\n{}", printable_path(path), to_string(table, 6), aligned(table.describe()));
  print_notes(stdout, table.warnings());
}

void show_tensors(const TensorMap& file) {
  std::vector<std::string> dtypes;
  std::vector<std::string> shapes;
  int64_t elements = 0;
  for (const auto& [name, tensor] : file) {
    dtypes.push_back(to_string(tensor.dtype()));
    shapes.push_back(to_string(tensor.shape()));
    elements += tensor.numel();
  }
  fmt::print("{}{}, {}\n",
             aligned(Table({{"tensor", file.names()}, {"dtype", dtypes}, {"shape", shapes}})),
             count_of(std::ssize(file), "tensor"), count_of(elements, "element"));
}

void show_metadata(const TensorMap& file) {
  constexpr std::size_t longest = 200;
  for (const auto& [key, text] : file.metadata()) {
    fmt::print("{}: {}\n", printable(key),
               text.size() > longest ? count_of(std::ssize(text), "byte") : printable(text));
  }
}

void show_model(const Model& model) {
  const std::string kind = model.classes.empty()
                               ? "an amount"
                               : fmt::format("one of {}", fmt::join(model.classes, ", "));
  fmt::print(
      "{}\n{}\n",
      printable(fmt::format("a model that predicts {}: {}\n{}", model.target, kind, model.report)),
      aligned(decisions_of(model.preprocessor)));
}

/// Such a file that cannot be loaded is damaged, and no table.
bool is_named_as_tensors(const std::string& path) {
  constexpr std::array endings = {".safetensors", ".npy",  ".npz",    ".pt",        ".pth",
                                  ".bin",         ".ckpt", ".params", ".index.json"};
  return std::ranges::any_of(endings, [&](const char* ending) { return path.ends_with(ending); });
}

}  // namespace

void show(const ShowArguments& arguments) {
  const Input input(arguments.file);
  TensorMap file;
  try {
    file = input.tensors();
  } catch (const Error&) {
    if (is_named_as_tensors(arguments.file)) throw;
    return show_table(arguments.file, input.table(arguments.csv));
  }
  if (is_model(file)) show_model(model_from(file, arguments.file));
  show_tensors(file);
  if (!is_model(file)) show_metadata(file);
}

}  // namespace spool::cli
