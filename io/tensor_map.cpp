#include <spool/io/tensor_map.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

namespace spool {

using detail::fail;
using detail::io::shown;

TensorMap::TensorMap(std::initializer_list<value_type> named) {
  for (const auto& [name, tensor] : named) insert(name, tensor);
}

TensorMap::TensorMap(const Tensor& only) { insert("0", only); }

TensorMap::TensorMap(std::initializer_list<Tensor> unnamed) : TensorMap(std::vector(unnamed)) {}

TensorMap::TensorMap(const std::vector<Tensor>& unnamed) {
  for (const Tensor& tensor : unnamed) insert(std::to_string(size()), tensor);
}

TensorMap::TensorMap(const TensorMap& other) : metadata_(other.metadata_) {
  for (const auto& [name, tensor] : other) insert(name, tensor);
}

std::vector<std::string> TensorMap::names() const {
  std::vector<std::string> names;
  for (const value_type& entry : entries_) names.push_back(entry.first);
  return names;
}

const Tensor& TensorMap::at(std::string_view name) const {
  const auto position = positions_.find(name);
  if (position == positions_.end()) {
    fail("TensorMap: there is no tensor {}; {}", shown(name), detail::io::suggest(name, names()));
  }
  return position->second->second;
}

Tensor& TensorMap::at(std::string_view name) {
  return const_cast<Tensor&>(std::as_const(*this).at(name));
}

Tensor& TensorMap::operator[](std::string_view name) {
  if (!contains(name)) insert(name, {});
  return at(name);
}

void TensorMap::insert(std::string_view name, Tensor tensor) {
  if (contains(name)) {
    fail("TensorMap: there is a tensor {} already; assign to map[name] to replace it", shown(name));
  }
  const auto entry = entries_.emplace(entries_.end(), name, std::move(tensor));
  positions_.emplace(entry->first, entry);
}

bool TensorMap::erase(std::string_view name) {
  const auto position = positions_.find(name);
  if (position == positions_.end()) return false;
  const iterator entry = position->second;
  positions_.erase(position);
  entries_.erase(entry);
  return true;
}

TensorMap TensorMap::under(std::string_view prefix) const {
  const auto is_under = [&](const std::string& name) {
    return name.size() > prefix.size() && name.starts_with(prefix);
  };
  TensorMap part;
  for (const auto& [name, tensor] : entries_) {
    if (is_under(name)) part.insert(name.substr(prefix.size()), tensor);
  }
  for (const auto& [name, text] : metadata_) {
    if (is_under(name)) part.metadata_.emplace(name.substr(prefix.size()), text);
  }
  return part;
}

}  // namespace spool
