#include <spool/io/formats/formats.h>
#include <spool/io/formats/shards.h>
#include <spool/io/fs/paths.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <filesystem>
#include <nlohmann/json.hpp>

namespace spool::detail::io {
namespace {

using Json = nlohmann::json;
using Path = std::filesystem::path;

constexpr int64_t max_index_size = 100'000'000;

/// Takes the JSON parser's events. A tree would hide repeated names and lose their order.
class IndexReader {
 public:
  explicit IndexReader(const Source& source) : source_(source) {}

  std::optional<ShardIndex> index;

  bool key(const std::string& key) {
    if (depth_ == 1) in_weight_map_ = key == "weight_map";
    key_ = key;
    return true;
  }
  bool start_object(std::size_t) {
    if (++depth_ != 2 || !in_weight_map_ || index) return other();
    index.emplace();
    return true;
  }
  bool string(const std::string& shard) {
    if (!in_weight_map_ || depth_ != 2) return other();
    if (index->size() == max_tensors) {
      fail("{}: spool reads at most {} tensors from a file", source_.name(), max_tensors);
    }
    index->emplace_back(key_, shard);
    return true;
  }
  bool start_array(std::size_t) { return ++depth_ > 0 && other(); }
  bool end_object() { return --depth_ >= 0; }
  bool end_array() { return --depth_ >= 0; }
  bool null() { return other(); }
  bool boolean(bool) { return other(); }
  bool number_integer(int64_t) { return other(); }
  bool number_unsigned(uint64_t) { return other(); }
  bool number_float(double, const std::string&) { return other(); }
  bool binary(const Json::binary_t&) { return other(); }
  bool parse_error(std::size_t position, const std::string&, const Json::exception&) {
    fail("{}: it starts as an index of shards, but is not JSON at its byte {}; the file is damaged",
         source_.name(), position);
  }

 private:
  bool other() const {
    if (!in_weight_map_) return true;
    fail("{}: the weight_map must give each tensor a file's name, but see {}; the file is damaged",
         source_.name(), shown(key_));
  }

  const Source& source_;
  int64_t depth_ = 0;
  bool in_weight_map_ = false;
  std::string key_;
};

bool is_within(const Path& file, const Path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

/// Refuses a shard that a symbolic link takes out of the index's folder. In Hugging Face's cache,
/// every file is a link into a folder named blobs further up.
void check_links(const std::string& index, const std::string& shard) {
  std::error_code error;
  const Path target = std::filesystem::canonical(shard, error);
  if (error) return;  // it is on another machine, or opening it will fail
  const Path real_index = std::filesystem::canonical(index, error);
  const Path folder =
      std::filesystem::canonical(std::filesystem::absolute(index).parent_path(), error);
  if (error) fail("{}: cannot find its folder: {}", index, error.message());
  if (is_within(target, folder) || target.parent_path() == real_index.parent_path()) return;
  for (Path above = folder; above.has_relative_path();) {
    above = above.parent_path();
    // Not resolved, since a link named blobs could lead anywhere.
    if (is_within(target, above / "blobs")) return;
  }
  fail("{}: its shard {} is a link to {}, which is outside its folder; copy the shard there", index,
       shard, target.string());
}

}  // namespace

bool is_json_object(std::string_view start) {
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  // The length that safetensors starts with may have a brace as its first byte.
  return first != std::string_view::npos && start[first] == '{' &&
         start.find('\0') == std::string_view::npos;
}

ShardIndex read_shard_index(Source& source) {
  if (source.remaining() > max_index_size) {
    fail("{}: it is JSON of {} bytes, and the limit for an index of shards is {}", source.name(),
         source.remaining(), max_index_size);
  }
  IndexReader reader(source);
  Json::sax_parse(source.read_string(source.remaining(), "the index"), &reader);
  if (!reader.index) {
    fail("{}: it is JSON without a weight_map; name a model's *.index.json, or a tensor file",
         source.name());
  }
  return std::move(*reader.index);
}

TensorMap read_shards(const std::string& path, const ShardIndex& index,
                      TensorMap (*load_shard)(const std::string& path)) {
  TensorMap tensors;
  std::map<std::string, std::vector<std::string>> listed_in;
  for (const auto& [name, shard] : index) {
    if (tensors.contains(name))
      fail("{}: it lists {} twice; the file is damaged", path, shown(name));
    tensors.insert(name, {});
    listed_in[shard].push_back(name);
  }
  for (const auto& [shard, names] : listed_in) check_links(path, sibling_path(path, shard));

  for (const auto& [shard, names] : listed_in) {
    TensorMap part = load_shard(sibling_path(path, shard));
    for (const std::string& name : names) {
      if (part.contains(name)) continue;
      fail("{}: tensor {} is missing from its shard {}; copy or download the model again", path,
           shown(name), shown(shard));
    }
    for (const auto& [name, tensor] : part) {
      Tensor& joined = tensors[name];
      if (joined.defined()) {
        fail("{}: tensor {} is in two shards, one of them {}; copy or download the model again",
             path, shown(name), shown(shard));
      }
      joined = tensor;
    }
    tensors.metadata().merge(part.metadata());
  }
  return tensors;
}

}  // namespace spool::detail::io
