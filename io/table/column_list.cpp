#include <spool/io/table/column_list.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

namespace spool::detail {

namespace {
constexpr int bits_per_level = 4;
constexpr std::size_t fanout = 1 << bits_per_level;
}  // namespace

/// A leaf has columns, and any other node has children.
struct ColumnList::Node {
  std::vector<Column> columns;
  std::vector<std::shared_ptr<const Node>> children;
};

struct ColumnList::Names {
  std::mutex mutex;
  std::unordered_map<std::string, std::size_t> exact;
  /// The positions of each folded name, in order. It covers the first `folded_count` columns.
  std::unordered_map<std::string, std::vector<std::size_t>> folded;
  std::size_t folded_count = 0;
};

ColumnList::ColumnList(const std::vector<Column>& columns) : names_(std::make_shared<Names>()) {
  for (const Column& column : columns) {
    if (!names_->exact.emplace(column.name(), names_->exact.size()).second) {
      fail("Table: two columns are named {}; rename or drop one", io::shown(column.name()));
    }
  }
  build_tree(columns);
}

void ColumnList::build_tree(const std::vector<Column>& columns) {
  const auto group_at = [](const auto& all, std::size_t first) {
    return std::vector(all.begin() + first, all.begin() + std::min(first + fanout, all.size()));
  };
  std::vector<std::shared_ptr<const Node>> level;
  for (std::size_t i = 0; i < columns.size(); i += fanout) {
    level.push_back(std::make_shared<Node>(Node{group_at(columns, i), {}}));
  }
  for (shift_ = 0; level.size() > 1; shift_ += bits_per_level) {
    std::vector<std::shared_ptr<const Node>> parents;
    for (std::size_t i = 0; i < level.size(); i += fanout) {
      parents.push_back(std::make_shared<Node>(Node{{}, group_at(level, i)}));
    }
    level = std::move(parents);
  }
  root_ = level.empty() ? std::make_shared<Node>() : level[0];
  size_ = columns.size();
}

const Column& ColumnList::operator[](std::size_t position) const {
  const Node* node = root_.get();
  for (int shift = shift_; shift > 0; shift -= bits_per_level) {
    node = node->children[(position >> shift) % fanout].get();
  }
  return node->columns[position % fanout];
}

std::vector<Column> ColumnList::to_vector() const {
  std::vector<Column> columns;
  columns.reserve(size_);
  for (std::size_t i = 0; i < size_; ++i) columns.push_back((*this)[i]);
  return columns;
}

std::optional<std::size_t> ColumnList::find(const std::string& name) const {
  const std::lock_guard lock(names_->mutex);
  const auto exact = names_->exact.find(name);
  if (exact != names_->exact.end() && exact->second < size_) return exact->second;
  for (std::size_t& i = names_->folded_count; i < size_; ++i) {
    names_->folded[io::fold_case(io::trim((*this)[i].name()))].push_back(i);
  }
  const auto folded = names_->folded.find(io::fold_case(io::trim(name)));
  if (folded == names_->folded.end()) return {};
  const std::vector<std::size_t>& positions = folded->second;
  const bool is_only = positions[0] < size_ && (positions.size() == 1 || positions[1] >= size_);
  return is_only ? std::optional(positions[0]) : std::nullopt;
}

void ColumnList::set(std::size_t position, const Column& column) {
  if (position == fanout << shift_) {
    root_ = std::make_shared<Node>(Node{{}, {root_}});
    shift_ += bits_per_level;
  }
  auto node = std::make_shared<Node>(*root_);
  root_ = node;
  for (int shift = shift_; shift > 0; shift -= bits_per_level) {
    const std::size_t slot = (position >> shift) % fanout;
    if (slot == node->children.size()) node->children.push_back(std::make_shared<Node>());
    auto child = std::make_shared<Node>(*node->children[slot]);
    node->children[slot] = child;
    node = std::move(child);
  }
  if (position == size_) {
    node->columns.push_back(column);
    ++size_;
  } else {
    node->columns[position % fanout] = column;
  }
}

ColumnList ColumnList::with(const Column& column) const {
  ColumnList changed = *this;
  const std::lock_guard lock(names_->mutex);
  const auto known = names_->exact.find(column.name());
  // A position equal to the size is that of a sibling list which appended the same name.
  if (known != names_->exact.end() && known->second <= size_) {
    changed.set(known->second, column);
    return changed;
  }
  changed.set(size_, column);
  if (names_->exact.size() > size_) return ColumnList(changed.to_vector());
  names_->exact.emplace(column.name(), size_);
  return changed;
}

ColumnList ColumnList::with_values(const std::vector<Column>& columns) const {
  ColumnList changed = *this;
  changed.build_tree(columns);
  return changed;
}

}  // namespace spool::detail
