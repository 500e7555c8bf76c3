#pragma once

// Tensors in files and in memory. Tensors on any device can be saved; loaded ones are on the CPU.

#include <spool/io/tensor_map.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace spool {

enum class FileFormat : uint8_t { safetensors, npy, npz };

/// Writes a tensor, a list or a map as .npy or .npz by the extension, and otherwise as
/// safetensors. Another format's extension, such as .pt, is an error. Whatever goes wrong, the path
/// holds the whole old file or the whole new one.
void save(const std::string& path, const TensorMap& tensors);
/// Reads safetensors, a torch.save file, an index of shards, .npy, .npz, IDX (gzipped or not) or
/// MXNet's format, told apart by content. It runs no code.
TensorMap load(const std::string& path);
/// Reads a file that holds exactly one tensor.
Tensor load_tensor(const std::string& path);

/// The bytes that `save` would write.
std::string serialize(const TensorMap& tensors, FileFormat format = FileFormat::safetensors);
/// Reads bytes in any format that `load` reads, but for an index. The tensors own their memory.
TensorMap deserialize(std::string_view bytes);

}  // namespace spool
