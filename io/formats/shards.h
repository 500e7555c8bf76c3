#pragma once

// Hugging Face's sharded models: a JSON index whose "weight_map" gives the file of each tensor.

#include <spool/io/fs/source.h>
#include <spool/io/tensor_map.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace spool::detail::io {

/// Each tensor's name and its shard's, in the index's order.
using ShardIndex = std::vector<std::pair<std::string, std::string>>;

bool is_json_object(std::string_view start);
ShardIndex read_shard_index(Source& source);

/// Joins the shards of the index at `path`. Tensors that it leaves out follow those that it lists.
TensorMap read_shards(const std::string& path, const ShardIndex& index,
                      TensorMap (*load_shard)(const std::string& path));

}  // namespace spool::detail::io
