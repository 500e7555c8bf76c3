#pragma once

// What the pickle of a torch.save file means: tensors and metadata under keys joined with dots.

#include <spool/io/formats/formats.h>
#include <spool/io/formats/torch/pickle.h>
#include <spool/tensor/layout.h>

#include <map>
#include <string>
#include <vector>

namespace spool::detail::io {

/// A block of bytes that the file keeps apart from the pickle, and that tensors are views of.
struct TorchStorage {
  int64_t bytes = 0;
  /// The unit in which the file counts the storage's size.
  int64_t element_size = 1;
  /// The storage as a vector of each type that a tensor views it as. Undefined until it is read.
  std::map<const Stored*, Tensor> vectors = {};
};

struct TorchTensor {
  std::string name;
  const TorchStorage* storage;
  const Stored* type;
  /// It lies within the storage.
  Window window;
  /// PyTorch negates and conjugates lazily, so the storage has the values from before.
  bool is_negated = false;
  bool is_conjugated = false;
};

struct TorchContents {
  std::map<std::string, TorchStorage> storages;
  std::vector<TorchTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Refuses a pickle that would call anything but the makers of tensors and of plain data.
TorchContents torch_contents(const std::string& file_name, const Pickle& pickle,
                             PickleBudget& budget);

}  // namespace spool::detail::io
