#pragma once

#include <spool/io/table/column.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace spool::detail {

/// The columns of a Table, as a persistent vector: `with` copies one path of a tree and shares the
/// rest, so that building a table column by column takes linear time.
class ColumnList {
 public:
  /// It refuses a name that is repeated.
  explicit ColumnList(const std::vector<Column>& columns);

  std::size_t size() const { return size_; }
  const Column& operator[](std::size_t position) const;
  std::vector<Column> to_vector() const;
  /// By the exact name, or else by the only match that ignores case.
  std::optional<std::size_t> find(const std::string& name) const;

  /// With `column` in place of the one of exactly its name, or else appended.
  ColumnList with(const Column& column) const;
  /// `columns` must have the same names in the same order.
  ColumnList with_values(const std::vector<Column>& columns) const;

 private:
  struct Node;
  struct Names;

  void set(std::size_t position, const Column& column);
  void build_tree(const std::vector<Column>& columns);

  std::shared_ptr<const Node> root_;
  /// How many bits of a position the nodes below the root take.
  int shift_ = 0;
  std::size_t size_ = 0;
  /// Lists that grew from one another share it, and each ignores the positions past its size.
  std::shared_ptr<Names> names_;
};

}  // namespace spool::detail
