// MXNet's nd.save: a signature, a list of array records, and a list of names or none.

#include <spool/io/formats/formats.h>
#include <spool/tensor/fail.h>

#include <vector>

namespace spool::detail::io {
namespace {

// A record starts with one of these. In the oldest form it starts with the number of axes.
constexpr uint32_t version_1 = 0xF993FAC8;
constexpr uint32_t version_2 = 0xF993FAC9;
constexpr uint32_t version_3 = 0xF993FACA;

constexpr Stored mxnet_types[] = {{float32},     {float64},     {float16}, {uint8}, {int32},
                                  {int8},        {int64},       {bool_},   {int16}, stored_uint16,
                                  stored_uint32, stored_uint64, {bfloat16}};

Tensor read_record(Source& source, const std::string& what) {
  const auto magic = source.read_value<uint32_t>(what);
  const bool has_version = magic >= version_1 && magic <= version_3;
  if (has_version && magic >= version_2 && source.read_value<int32_t>(what) != 0) {
    fail("{}: {} is sparse; save it again after tostype('default')", source.name(), what);
  }
  const int64_t ndim = has_version ? int64_t{source.read_value<int32_t>(what)} : int64_t{magic};
  Shape shape;
  bool is_known = magic == version_3 ? ndim != -1 : ndim != 0;
  if (is_known && ndim < 0) {
    fail("{}: {} has {} axes; the file is damaged", source.name(), what, ndim);
  }
  for (int64_t axis = 0; axis < ndim; ++axis) {
    const int64_t size =
        has_version ? source.read_value<int64_t>(what) : source.read_value<uint32_t>(what);
    const bool is_unknown_size = magic == version_3 && size == -1;
    is_known &= !is_unknown_size;
    append_size(shape, is_unknown_size ? 0 : size, source, what);
  }
  // An array that was never given a shape ends here.
  if (!is_known) return read_elements(source, what, {0}, {float32});

  source.read_value<uint64_t>(what);  // the device that it was on
  const auto type = source.read_value<uint32_t>(what);
  if (type >= std::size(mxnet_types)) {
    fail("{}: {} has the unknown dtype {}; the file is damaged", source.name(), what, type);
  }
  return read_elements(source, what, shape, mxnet_types[type]);
}

}  // namespace

bool is_mxnet(std::string_view start) {
  return start.starts_with(std::string_view("\x12\1\0\0\0\0\0\0", 8));
}

TensorMap read_mxnet(Source& source) {
  source.read_string(16, "the header");
  const auto count = source.read_value<uint64_t>("the header");
  if (count > max_tensors) {
    fail("{}: it claims {} arrays, and spool reads at most {} from a file", source.name(), count,
         max_tensors);
  }
  std::vector<Tensor> arrays;
  while (arrays.size() < count) {
    arrays.push_back(read_record(source, fmt::format("array {}", arrays.size())));
  }

  const auto name_count = source.read_value<uint64_t>("the list of names");
  if (name_count != 0 && name_count != count) {
    fail("{}: it has {} names for {} arrays; the file is damaged", source.name(), name_count,
         count);
  }
  TensorMap tensors;
  for (Tensor& array : arrays) {
    const std::string name =
        name_count == 0 ? std::to_string(tensors.size())
                        : source.read_string(source.read_value<uint64_t>("a name"), "a name");
    insert_loaded(tensors, source, name, std::move(array));
  }
  source.expect_end();
  return tensors;
}

}  // namespace spool::detail::io
