#include "cli/target.h"

#include <fmt/core.h>

#include <algorithm>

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

}  // namespace

TargetKind kind_of(const Column& column) {
  if (column.type() == ColumnType::datetime) {
    throw Error(
        fmt::format("the target '{}' holds dates; predict a number instead, or take them as "
                    "classes with --text",
                    column.name()));
  }
  if (!column.is_numeric()) return TargetKind::classes;
  const UniqueResult distinct = unique_all(column.to_tensor({.dtype = float64}));
  const int64_t count = distinct.values.size(0);
  if (!equal(distinct.values, round(distinct.values))) return TargetKind::amounts;
  if (count == 2) return TargetKind::classes;
  const bool are_few = count <= 30 && distinct.counts.median().item<int64_t>() >= 10;
  return are_few ? TargetKind::either : TargetKind::amounts;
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
