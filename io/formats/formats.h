#pragma once

// A reader, and for some a writer, of each format of tensor file, and what they share.

#include <spool/io/formats/float8.h>
#include <spool/io/fs/sink.h>
#include <spool/io/fs/source.h>
#include <spool/io/tensor_map.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace spool::detail::io {

class ZipReader;

/// A tensor costs far more memory than its smallest record in a file, so their number is limited.
inline constexpr uint64_t max_tensors = 1'000'000;

/// How a file stores one element.
struct Stored {
  DType dtype = float32;
  /// For the unsigned types that spool lacks, their size. They are widened to `dtype`.
  int64_t unsigned_size = 0;
  bool big_endian = false;
  /// These are widened to `dtype` too.
  std::optional<Float8> float8 = {};

  int64_t size() const {
    return float8 ? 1 : unsigned_size != 0 ? unsigned_size : element_size(dtype);
  }
};
inline constexpr Stored stored_uint16{int32, 2};
inline constexpr Stored stored_uint32{int64, 4};
inline constexpr Stored stored_uint64{int64, 8};
constexpr Stored stored_float8(Float8 format) { return {.dtype = bfloat16, .float8 = format}; }

/// Appends a size that a file gave for `what`, which may have at most `max_ndim` of them.
void append_size(Shape& shape, int64_t size, const Source& source, std::string_view what);
/// The bytes that the elements take, which `source` must have room for.
int64_t stored_bytes(const Source& source, std::string_view what, const Shape& shape, Stored type);
/// Reads row-major elements straight into a new CPU tensor.
Tensor read_elements(Source& source, std::string_view what, const Shape& shape, Stored type);
/// Adds a tensor that a file named, refusing a repeated name.
void insert_loaded(TensorMap& tensors, const Source& source, std::string_view name, Tensor tensor);

/// The row-major bytes of a tensor of any layout and device, copied only if they must be.
class HostBytes {
 public:
  explicit HostBytes(const Tensor& tensor);
  std::string_view view() const;

 private:
  Tensor tensor_;
};

TensorMap read_safetensors(Source& source);
void write_safetensors(Sink& sink, const TensorMap& tensors);

Tensor read_npy(Source& source);
/// For a description such as "<f4".
Stored numpy_type(const std::string& file_name, std::string_view descr);
/// All that comes before the elements.
std::string npy_header(const Sink& sink, const Tensor& tensor);

TensorMap read_npz(const ZipReader& zip);
void write_npz(Sink& sink, const TensorMap& tensors);

bool is_torch_zip(const ZipReader& zip);
TensorMap read_torch_zip(const ZipReader& zip);
bool is_pickle(std::string_view start);
TensorMap read_torch_stream(RandomAccessSource& file);

bool is_idx(std::string_view start);
Tensor read_idx(Source& source);

bool is_mxnet(std::string_view start);
TensorMap read_mxnet(Source& source);

}  // namespace spool::detail::io
