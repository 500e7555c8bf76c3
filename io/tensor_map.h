#pragma once

#include <spool/tensor/tensor.h>

#include <cstddef>
#include <initializer_list>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace spool {

/// Named tensors in the order of their insertion: what a file or a state dict holds. A copy has
/// its own names and shares the tensors' memory.
class TensorMap {
 public:
  using value_type = std::pair<const std::string, Tensor>;
  using iterator = std::list<value_type>::iterator;
  using const_iterator = std::list<value_type>::const_iterator;

  TensorMap() = default;
  TensorMap(std::initializer_list<value_type> named);
  // Unnamed tensors are called "0", "1", ...
  TensorMap(const Tensor& only);
  TensorMap(std::initializer_list<Tensor> unnamed);
  TensorMap(const std::vector<Tensor>& unnamed);

  TensorMap(const TensorMap& other);
  TensorMap(TensorMap&&) noexcept = default;
  TensorMap& operator=(const TensorMap& other) { return *this = TensorMap(other); }
  TensorMap& operator=(TensorMap&&) noexcept = default;
  ~TensorMap() = default;

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  bool contains(std::string_view name) const { return positions_.contains(name); }
  std::vector<std::string> names() const;

  /// The tensor of that name. A miss is an error that suggests the nearest name.
  Tensor& at(std::string_view name);
  const Tensor& at(std::string_view name) const;
  /// The tensor of that name, appended as an undefined one if there is none.
  Tensor& operator[](std::string_view name);
  /// Appends a tensor, whose name must be new.
  void insert(std::string_view name, Tensor tensor);
  /// Whether there was such a tensor to remove.
  bool erase(std::string_view name);
  /// The tensors and metadata whose names go on after `prefix`, named by what follows it.
  TensorMap under(std::string_view prefix) const;

  iterator begin() { return entries_.begin(); }
  iterator end() { return entries_.end(); }
  const_iterator begin() const { return entries_.begin(); }
  const_iterator end() const { return entries_.end(); }

  /// Text that is saved beside the tensors. `save` writes it only to safetensors.
  std::map<std::string, std::string>& metadata() { return metadata_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }

 private:
  // A list, so that `m["b"] = m["a"]` and the keys below survive an insertion.
  std::list<value_type> entries_;
  std::map<std::string_view, iterator> positions_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace spool
