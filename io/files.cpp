#include <spool/io/files.h>
#include <spool/io/formats/formats.h>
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
  return !is_safetensors(start) && (start.starts_with("PK\3\4") || start.starts_with("PK\5\6"));
}

TensorMap read_in_order(Source& source, std::string_view start) {
  if (is_safetensors(start)) return read_safetensors(source);
  if (start.starts_with("\x93NUMPY")) return read_npy(source);
  if (is_mxnet(start)) return read_mxnet(source);
  if (is_idx(start)) return read_idx(source);
  if (is_gzip(start)) return read_idx(*gunzip(source));
  if (start.empty()) fail("{}: it is empty; save it again", source.name());
  if (start.size() > 8 && start[8] == '{') return read_safetensors(source);
  fail(
      "{}: it starts with {}, which is not safetensors, .npy, .npz, IDX or MXNet's format; read a "
      "table with read_csv, and convert a pickle to safetensors in Python",
      source.name(), shown(start));
}

TensorMap read(RandomAccessSource& file) {
  char signature[signature_size];
  const std::string_view start(signature, file.read_at(0, signature, signature_size));
  return is_zip(start) ? read_npz(file) : read_in_order(file, start);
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
  const auto file = open_source(path);
  if (!file->size()) {
    fail("{}: it is a folder, a pipe or a device; name a file, or use deserialize(bytes)", path);
  }
  return read(*file);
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
  return read(source);
}

}  // namespace spool
