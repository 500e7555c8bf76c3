// safetensors: the length of a JSON header, the header, and the tensors' bytes without gaps.

#include <spool/io/formats/formats.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/real_view.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

namespace spool::detail::io {
namespace {

using Json = nlohmann::json;

/// The format's own limit.
constexpr uint64_t max_safetensors_header = 100'000'000;
constexpr std::string_view metadata_key = "__metadata__";

/// The format has no complex128. Its real view is written, as F64 with this field set to true.
constexpr std::string_view complex_key = "complex";

/// A dtype is written under the first name that it has here.
constexpr std::pair<std::string_view, Stored> safetensors_types[] = {
    {"BOOL", {bool_}},
    {"U8", {uint8}},
    {"I8", {int8}},
    {"I16", {int16}},
    {"I32", {int32}},
    {"I64", {int64}},
    {"F16", {float16}},
    {"BF16", {bfloat16}},
    {"F32", {float32}},
    {"F64", {float64}},
    {"C64", {complex64}},
    {"U16", stored_uint16},
    {"U32", stored_uint32},
    {"U64", stored_uint64},
    {"F8_E4M3", stored_float8(Float8::e4m3fn)},
    {"F8_E4M3FNUZ", stored_float8(Float8::e4m3fnuz)},
    {"F8_E5M2", stored_float8(Float8::e5m2)},
    {"F8_E5M2FNUZ", stored_float8(Float8::e5m2fnuz)},
    {"F8_E8M0", stored_float8(Float8::e8m0fnu)}};

struct Entry {
  std::string name;
  /// How messages call it.
  std::string what;
  std::optional<Stored> type = {};
  std::optional<Shape> shape = {};
  std::optional<Shape> offsets = {};
  bool is_marked_complex = false;
};

/// Takes the JSON parser's events. A tree would hide repeated names, lose their order and cost many
/// times the header's size.
class HeaderReader {
 public:
  HeaderReader(const Source& source, std::map<std::string, std::string>& metadata)
      : source_(source), metadata_(metadata) {}

  std::vector<Entry> entries;

  bool start_object(std::size_t) { return ++depth_ <= 2 || unexpected("an object"); }
  bool start_array(std::size_t) {
    if (depth_++ != 2 || in_metadata_ || (key_ != "shape" && key_ != "data_offsets")) {
      return unexpected("a list");
    }
    list_ = &(key_ == "shape" ? entries.back().shape : entries.back().offsets).emplace();
    return true;
  }
  bool end_object() { return --depth_ >= 0; }
  bool end_array() { return --depth_ >= 0; }

  bool key(const std::string& key) {
    if (depth_ > 2) return true;
    key_ = key;
    in_unknown_field_ =
        depth_ == 2 && !in_metadata_ && key != "dtype" && key != "shape" && key != "data_offsets";
    if (depth_ == 2) return true;
    in_metadata_ = key == metadata_key;
    if (!in_metadata_) entries.push_back({key, "tensor " + shown(key)});
    if (entries.size() > max_tensors) {
      fail("{}: spool reads at most {} tensors from a file", source_.name(), max_tensors);
    }
    return true;
  }
  bool string(const std::string& value) {
    if (depth_ != 2) return unexpected("text");
    if (in_metadata_) return metadata_.emplace(key_, value).second || unexpected("a second value");
    if (key_ != "dtype") return unexpected("text");
    for (const auto& [name, stored] : safetensors_types) {
      if (name != value) continue;
      entries.back().type = stored;
      return true;
    }
    fail("{}: {} has the dtype {}, which spool lacks; convert it before saving", source_.name(),
         entries.back().what, shown(value));
  }
  bool number_unsigned(uint64_t value) {
    if (in_unknown_field_ || depth_ != 3 || value > INT64_MAX)
      return unexpected(std::to_string(value));
    append_size(*list_, static_cast<int64_t>(value), source_, entries.back().what);
    return true;
  }
  bool null() { return (depth_ == 1 && in_metadata_) || unexpected("null"); }
  bool boolean(bool value) {
    if (in_unknown_field_ && depth_ == 2 && key_ == complex_key) {
      entries.back().is_marked_complex = value;
    }
    return unexpected("a boolean");
  }
  bool number_integer(int64_t value) { return unexpected(std::to_string(value)); }
  bool number_float(double, const std::string& text) { return unexpected(shown(text)); }
  bool binary(const Json::binary_t&) { return unexpected("bytes"); }
  bool parse_error(std::size_t position, const std::string&, const Json::exception&) {
    fail("{}: the safetensors header is not JSON at its byte {}; the file is damaged",
         source_.name(), position);
  }

 private:
  /// The format lets a tensor's entry have further fields, which may hold anything.
  bool unexpected(std::string_view what) const {
    if (in_unknown_field_) return true;
    fail("{}: the safetensors header may not have {} under {}; the file is damaged", source_.name(),
         what, shown(key_));
  }

  const Source& source_;
  std::map<std::string, std::string>& metadata_;
  int depth_ = 0;
  bool in_metadata_ = false;
  bool in_unknown_field_ = false;
  std::string key_;
  Shape* list_ = nullptr;
};

/// The entries by the range of their bytes. The ranges must lie in `source` without gaps.
std::multimap<std::pair<int64_t, int64_t>, const Entry*> in_file_order(
    const std::vector<Entry>& entries, const Source& source) {
  std::multimap<std::pair<int64_t, int64_t>, const Entry*> ordered;
  for (const Entry& entry : entries) {
    if (!entry.type || !entry.shape || !entry.offsets || entry.offsets->size() != 2) {
      fail("{}: {} needs a dtype, a shape and two data_offsets; the file is damaged", source.name(),
           entry.what);
    }
    ordered.emplace(std::pair((*entry.offsets)[0], (*entry.offsets)[1]), &entry);
  }
  int64_t end = 0;
  for (const auto& [range, entry] : ordered) {
    const Shape expected{end, end + stored_bytes(source, entry->what, *entry->shape, *entry->type)};
    if (*entry->offsets != expected) {
      fail("{}: {} has the data_offsets {} where {} should be; the file is damaged", source.name(),
           entry->what, *entry->offsets, expected);
    }
    end = range.second;
    source.require(end, "the data");
  }
  return ordered;
}

std::string json_string(const Sink& sink, const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::exception&) {
    fail("{}: the metadata {} is not UTF-8 text; encode it first", sink.name(), shown(text));
  }
}

std::string_view name_of(const Sink& sink, DType dtype) {
  for (const auto& [name, stored] : safetensors_types) {
    if (stored.dtype == dtype) return name;
  }
  fail("{}: spool cannot write {} to safetensors; convert it with to()", sink.name(), dtype);
}

}  // namespace

TensorMap read_safetensors(Source& source) {
  const auto header_size = source.read_value<uint64_t>("the header");
  if (header_size > max_safetensors_header) {
    fail("{}: the safetensors header claims {} bytes, and the limit is {}; the file is damaged",
         source.name(), header_size, max_safetensors_header);
  }
  TensorMap tensors;
  HeaderReader header(source, tensors.metadata());
  Json::sax_parse(source.read_string(header_size, "the header"), &header);
  for (const Entry& entry : header.entries) insert_loaded(tensors, source, entry.name, {});
  for (const auto& [range, entry] : in_file_order(header.entries, source)) {
    const Tensor stored = read_elements(source, entry->what, *entry->shape, *entry->type);
    const bool holds_pairs = stored.dtype() == float64 && stored.ndim() > 0 && stored.size(-1) == 2;
    tensors.at(entry->name) =
        entry->is_marked_complex && holds_pairs ? alias_as_complex(stored) : stored;
  }
  source.expect_end();
  return tensors;
}

void write_safetensors(Sink& sink, const TensorMap& tensors) {
  if (tensors.contains(metadata_key)) {
    fail("{}: safetensors reserves the name {}; rename the tensor", sink.name(), metadata_key);
  }
  // The header keeps the map's order. The data has the widest elements first, so that each tensor
  // is aligned for readers that map the file.
  std::map<int64_t, int64_t, std::greater<>> next_offset;
  for (const auto& [name, tensor] : tensors) {
    next_offset[tensor.element_size()] += tensor.numel() * tensor.element_size();
  }
  int64_t total = 0;
  for (auto& [size, offset] : next_offset) {
    const int64_t bytes = std::exchange(offset, total);
    total += bytes;
  }

  std::string header = "{";
  const auto add = [&](const std::string& key, const std::string& value) {
    header +=
        fmt::format("{}{}:{}", header.back() == '{' ? "" : ",", json_string(sink, key), value);
  };
  if (!tensors.metadata().empty()) {
    add(std::string(metadata_key), "{");
    for (const auto& [key, value] : tensors.metadata()) add(key, json_string(sink, value));
    header += '}';
  }
  for (const auto& [name, tensor] : tensors) {
    int64_t& offset = next_offset[tensor.element_size()];
    const int64_t begin = std::exchange(offset, offset + tensor.numel() * tensor.element_size());
    const bool as_pairs = tensor.dtype() == complex128;
    const Tensor stored = as_pairs ? alias_as_real(tensor) : tensor;
    add(name, format_message(R"({{"dtype":"{}","shape":{},"data_offsets":[{},{}]{}}})",
                             name_of(sink, stored.dtype()), stored.shape(), begin, offset,
                             as_pairs ? fmt::format(R"(,"{}":true)", complex_key) : ""));
  }
  header += '}';
  header.append((8 - header.size() % 8) % 8, ' ');
  const uint64_t header_size = header.size();
  if (header_size > max_safetensors_header) {
    fail("{}: names and metadata take {} bytes, and safetensors allows {}; store less in them",
         sink.name(), header_size, max_safetensors_header);
  }

  sink.write({reinterpret_cast<const char*>(&header_size), sizeof header_size});
  sink.write(header);
  for (const auto& [size, end] : next_offset) {
    for (const auto& [name, tensor] : tensors) {
      if (tensor.element_size() == size) sink.write(HostBytes(tensor).view());
    }
  }
}

}  // namespace spool::detail::io
