// NumPy's .npy: a signature, a version, a header that is a Python dict, and the elements.

#include <spool/io/formats/formats.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

#include <algorithm>
#include <charconv>

namespace spool::detail::io {
namespace {

constexpr std::string_view signature = "\x93NUMPY";
/// NumPy's own limit.
constexpr uint32_t max_npy_header = 10'000;

constexpr std::pair<std::string_view, Stored> npy_types[] = {
    {"b1", {bool_}},       {"u1", {uint8}},      {"i1", {int8}},        {"i2", {int16}},
    {"i4", {int32}},       {"i8", {int64}},      {"f2", {float16}},     {"f4", {float32}},
    {"f8", {float64}},     {"c8", {complex64}},  {"c16", {complex128}}, {"u2", stored_uint16},
    {"u4", stored_uint32}, {"u8", stored_uint64}};

struct Header {
  std::optional<Stored> type;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

/// Reads the one form of dict that NumPy writes. Nothing is evaluated.
class HeaderParser {
 public:
  HeaderParser(const Source& source, std::string_view text) : source_(source), rest_(text) {}

  Header parse() {
    Header header;
    expect("{");
    each_item("}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        header.type = type();
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!*header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.shape = shape();
      } else {
        refuse("only descr, fortran_order and shape");
      }
    });
    skip_spaces();
    if (!rest_.empty()) refuse("its end");
    if (!header.type || !header.fortran_order || !header.shape) {
      refuse("descr, fortran_order and shape");
    }
    return header;
  }

 private:
  [[noreturn]] void refuse(std::string_view wanted) const {
    fail("{}: the .npy header should have {} at {}; the file is damaged", source_.name(), wanted,
         shown(rest_));
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(shown(token));
  }

  template <class ReadItem>
  void each_item(std::string_view close, const ReadItem& read_item) {
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) refuse("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Stored type() {
    if (accept("[")) {
      fail("{}: it is a structured array; save each field as an array", source_.name());
    }
    return numpy_type(source_.name(), string());
  }

  Shape shape() {
    Shape sizes;
    expect("(");
    each_item(")", [&] {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc()) refuse("a size");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2's long
      append_size(sizes, size, source_, "the array");
    });
    return sizes;
  }

  const Source& source_;
  std::string_view rest_;
};

}  // namespace

Stored numpy_type(const std::string& file_name, std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const auto& [name, stored] : npy_types) {
    if (name == code) return {stored.dtype, stored.unsigned_size, descr[0] == '>'};
  }
  fail("{}: spool has no dtype for NumPy's {}{}; convert it with astype before saving", file_name,
       shown(descr), code == "O" ? " (pickled objects)" : "");
}

Tensor read_npy(Source& source) {
  const std::string start = source.read_string(signature.size() + 2, "the header");
  const int version = start[signature.size()];
  if (!start.starts_with(signature) || version < 1 || version > 3) {
    fail("{}: it starts with {}, which is not .npy of version 1, 2 or 3", source.name(),
         shown(start));
  }
  const uint32_t header_size = version == 1 ? source.read_value<uint16_t>("the header")
                                            : source.read_value<uint32_t>("the header");
  if (header_size > max_npy_header) {
    fail("{}: the .npy header has {} bytes, and the limit is {}; the file is damaged",
         source.name(), header_size, max_npy_header);
  }
  const std::string text = source.read_string(header_size, "the header");
  const Header header = HeaderParser(source, text).parse();

  Shape shape = *header.shape;
  if (*header.fortran_order) std::reverse(shape.begin(), shape.end());
  Tensor tensor = read_elements(source, "the array", shape, *header.type);
  source.expect_end();
  if (*header.fortran_order) {
    // Nothing else holds the tensor yet, so it can turn into its own transpose without a copy.
    View& view = impl_of(tensor);
    std::reverse(view.shape.begin(), view.shape.end());
    std::reverse(view.strides.begin(), view.strides.end());
    finish_layout(view);
  }
  return tensor;
}

std::string npy_header(const Sink& sink, const Tensor& tensor) {
  const auto* const type =
      std::find_if(std::begin(npy_types), std::end(npy_types),
                   [&](const auto& each) { return each.second.dtype == tensor.dtype(); });
  if (type == std::end(npy_types)) {
    fail("{}: spool cannot write {} to .npy; use .safetensors, or convert with to(float32)",
         sink.name(), tensor.dtype());
  }
  std::string sizes;
  for (const int64_t size : tensor.shape()) sizes += fmt::format("{}, ", size);
  if (tensor.ndim() > 0) sizes = sizes.substr(0, sizes.size() - (tensor.ndim() == 1 ? 1 : 2));
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 tensor.element_size() == 1 ? '|' : '<', type->first, sizes);
  // The elements start at a multiple of 64.
  constexpr std::size_t before_dict = signature.size() + 4;
  dict.append(63 - (before_dict + dict.size()) % 64, ' ').push_back('\n');
  const char version_and_size[] = {1, 0, static_cast<char>(dict.size() & 0xFF),
                                   static_cast<char>(dict.size() >> 8)};
  return std::string(signature).append(version_and_size, 4).append(dict);
}

}  // namespace spool::detail::io
