#include <spool/io/files.h>
#include <spool/io/formats/formats.h>
#include <spool/io/formats/shards.h>
#include <spool/io/formats/zip_reader.h>
#include <spool/io/fs/extensions.h>
#include <spool/io/fs/paths.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

namespace spool {

using namespace detail::io;
using detail::fail;

namespace {

/// Enough to tell the formats apart.
constexpr int64_t signature_size = 16;

/// The format starts with only a length and a brace, and that length may match another's signature.
bool is_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

bool is_zip(std::string_view start) {
  return start.starts_with("PK\3\4") || start.starts_with("PK\5\6");
}

std::string start_of(const RandomAccessSource& file) {
  std::string start(signature_size, '\0');
  start.resize(file.read_at(0, start.data(), signature_size));
  return start;
}

std::unique_ptr<RandomAccessSource> open_regular_file(const std::string& path) {
  auto file = open_source(path);
  if (!file->size()) {
    fail("{}: it is a folder, a pipe or a device; name a file, or use deserialize(bytes)", path);
  }
  return file;
}

/// Reads a file that holds its tensors itself.
TensorMap read(RandomAccessSource& file, std::string_view start) {
  if (is_safetensors(start)) return read_safetensors(file);
  if (is_zip(start)) {
    const ZipReader zip(file);
    return is_torch_zip(zip) ? read_torch_zip(zip) : read_npz(zip);
  }
  if (start.starts_with("\x93NUMPY")) return read_npy(file);
  if (is_pickle(start)) return read_torch_stream(file);
  if (is_mxnet(start)) return read_mxnet(file);
  if (is_idx(start)) return read_idx(file);
  if (is_gzip(start)) return read_idx(*gunzip(file));
  if (start.empty()) fail("{}: it is empty; save it again", file.name());
  if (is_json_object(start)) {
    fail("{}: it is JSON, and holds no tensors itself; give load the path of an index of shards",
         file.name());
  }
  if (start.size() > 8 && start[8] == '{') return read_safetensors(file);
  fail(
      "{}: it starts with {}, which is not safetensors, .npy, .npz, IDX, or PyTorch's or MXNet's "
      "format; read a table with read_csv",
      file.name(), shown(start));
}

TensorMap load_shard(const std::string& path) {
  const auto file = open_regular_file(path);
  return read(*file, start_of(*file));
}

void write(Sink& sink, const TensorMap& tensors, FileFormat format) {
  if (tensors.size() > max_tensors) {
    fail("{}: a file holds at most {} tensors, not {}; stack some", sink.name(), max_tensors,
         tensors.size());
  }
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) {
      fail("{}: tensor {} is undefined; give it a value or erase it", sink.name(), shown(name));
    }
    if (!is_valid_text(name)) {
      fail("{}: the name {} is not UTF-8 text; rename the tensor", sink.name(), shown(name));
    }
  }
  if (format == FileFormat::safetensors) return write_safetensors(sink, tensors);
  if (!tensors.metadata().empty()) {
    fail("{}: NumPy's formats hold no metadata; use .safetensors, or clear metadata()",
         sink.name());
  }
  if (format == FileFormat::npz) return write_npz(sink, tensors);
  if (tensors.size() != 1) {
    fail("{}: .npy holds one tensor, not {}; use .npz or .safetensors", sink.name(),
         tensors.size());
  }
  const Tensor& only = tensors.begin()->second;
  sink.write(npy_header(sink, only));
  sink.write(HostBytes(only).view());
}

}  // namespace

void save(const std::string& path, const TensorMap& tensors) {
  check_extension(path, {".safetensors", ".npy", ".npz"},
                  "save tensors as .safetensors, .npy or .npz, and a table with write_csv");
  const auto file = open_sink(path);
  write(*file, tensors,
        has_extension(path, ".npy")   ? FileFormat::npy
        : has_extension(path, ".npz") ? FileFormat::npz
                                      : FileFormat::safetensors);
  file->commit();
}

TensorMap load(const std::string& path) {
  const auto file = open_regular_file(path);
  const std::string start = start_of(*file);
  if (is_json_object(start)) return read_shards(path, read_shard_index(*file), load_shard);
  return read(*file, start);
}

Tensor load_tensor(const std::string& path) {
  const TensorMap tensors = load(path);
  if (tensors.size() != 1) {
    fail("{}: it holds {} tensors, not one; use load(path).at(name)", path, tensors.size());
  }
  return tensors.begin()->second;
}

std::string serialize(const TensorMap& tensors, FileFormat format) {
  MemorySink sink("serialize");
  write(sink, tensors, format);
  return sink.take();
}

TensorMap deserialize(std::string_view bytes) {
  MemorySource source("deserialize", bytes);
  return read(source, start_of(source));
}

}  // namespace spool
