#include "cli/target.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "cli/commands.h"

namespace spool::cli {
namespace {

Target encoded(const Column& column, bool classify) {
  const Table table({column});
  const auto preprocessor =
      Preprocessor::fit(table, {.target = column.name(), .classify = classify, .dtype = float64});
  Target target{preprocessor.transform_target(table), preprocessor.class_names()};
  if ((target.y == target.y[0]).all().item<bool>()) {
    throw Error(fmt::format("the target '{}' is '{}' in every row, so there is nothing to learn",
                            column.name(), column.text(0)));
  }
  return target;
}

/// In lower case. A capital after a small letter starts a word.
std::string last_word_of(const std::string& name) {
  std::string word;
  unsigned char last = ' ';
  for (const unsigned char c : name) {
    if (std::isalpha(c) != 0) {
      if (std::isalpha(last) == 0 || (std::islower(last) != 0 && std::isupper(c) != 0))
        word.clear();
      word += static_cast<char>(std::tolower(c));
    }
    last = c;
  }
  return word;
}

}  // namespace

TargetKind kind_of(const Column& column) {
  if (column.type() == ColumnType::datetime) {
    throw Error(
        fmt::format("the target '{}' holds dates; predict a number instead, or take them as "
                    "classes with --text",
                    column.name()));
  }
  if (!column.is_numeric()) return TargetKind::classes;
  const Tensor distinct = unique_all(column.to_tensor({.dtype = float64})).values;
  const int64_t count = distinct.size(0);
  if (!equal(distinct, round(distinct))) return TargetKind::amounts;
  if (count == 2) return TargetKind::classes;
  const bool are_few = count <= 100 && column.size() >= 10 * count;
  return are_few ? TargetKind::either : TargetKind::amounts;
}

std::optional<bool> is_named_as_classes(const std::string& name) {
  const std::set<std::string> classes = {"category", "class",  "cluster", "code",  "digit",
                                         "group",    "id",     "kind",    "label", "segment",
                                         "species",  "status", "type"};
  const std::set<std::string> amounts = {"age",  "amount",   "count",  "days",  "price",
                                         "qty",  "quantity", "rating", "sales", "score",
                                         "sold", "stars",    "total",  "units", "visits"};
  const std::string word = last_word_of(name);
  if (classes.contains(word)) return true;
  if (amounts.contains(word)) return false;
  return std::nullopt;
}

Target as_amounts(const Column& column) {
  if (!column.is_numeric()) {
    throw UsageError(fmt::format("--regress needs numbers, but the target '{}' has '{}'",
                                 column.name(), column.text(0)));
  }
  if (column.type() != ColumnType::boolean) return encoded(column, false);
  return encoded(Column(column.name(), column.to_tensor()), false);
}

Target as_classes(const Column& column) {
  Target target = encoded(column, true);
  if (std::ssize(target.classes) > std::max<int64_t>(20, column.size() / 2)) {
    throw Error(fmt::format(
        "the target '{}' has {} different values in {} rows, too many to learn as classes; {}",
        column.name(), target.classes.size(), column.size(),
        column.is_numeric() ? "leave out --classify" : "name another --target"));
  }
  return target;
}

}  // namespace spool::cli
