#include <spool/io/formats/torch/contents.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <optional>
#include <set>

namespace spool::detail::io {
namespace {

using Kind = Pickled::Kind;

constexpr int max_depth = 200;
// For the budget: about what these take in memory, apart from their text.
constexpr uint64_t visit_cost = 16;
constexpr uint64_t entry_cost = 112;
constexpr uint64_t tensor_cost = 640;

struct ElementType {
  std::string_view dtype;
  /// The newer dtypes have no class of storage, and view an untyped one.
  std::string_view storage;
  Stored stored;
};

constexpr ElementType element_types[] = {
    {"torch.bool", "BoolStorage", {bool_}},
    {"torch.uint8", "ByteStorage", {uint8}},
    {"torch.int8", "CharStorage", {int8}},
    {"torch.int16", "ShortStorage", {int16}},
    {"torch.int32", "IntStorage", {int32}},
    {"torch.int64", "LongStorage", {int64}},
    {"torch.float16", "HalfStorage", {float16}},
    {"torch.bfloat16", "BFloat16Storage", {bfloat16}},
    {"torch.float32", "FloatStorage", {float32}},
    {"torch.float64", "DoubleStorage", {float64}},
    {"torch.complex64", "ComplexFloatStorage", {complex64}},
    {"torch.complex128", "ComplexDoubleStorage", {complex128}},
    {"torch.uint16", {}, stored_uint16},
    {"torch.uint32", {}, stored_uint32},
    {"torch.uint64", {}, stored_uint64},
    {"torch.float8_e4m3fn", {}, stored_float8(Float8::e4m3fn)},
    {"torch.float8_e4m3fnuz", {}, stored_float8(Float8::e4m3fnuz)},
    {"torch.float8_e5m2", {}, stored_float8(Float8::e5m2)},
    {"torch.float8_e5m2fnuz", {}, stored_float8(Float8::e5m2fnuz)},
    {"torch.float8_e8m0fnu", {}, stored_float8(Float8::e8m0fnu)}};

/// What a call returns, given these arguments.
enum class Makes : uint8_t {
  /// (storage, offset, shape, strides, requires_grad, hooks, flags), of which the last are optional
  tensor,
  /// The same with a dtype before the flags.
  typed_tensor,
  /// (tensor, ...)
  parameter,
  /// (function, class, the function's arguments, attributes)
  subclass,
  /// (a dict or pairs), or anything else and the items later
  dict,
  /// An object that is only its attributes.
  record,
  /// (elements), or none and the items later
  sequence,
  /// (bytes) or (text, "latin1")
  bytes,
  /// (text, ...), for an object that its text describes
  text,
  device,
  path,
  /// (dtype, bytes)
  numpy_number
};

constexpr std::pair<std::string_view, Makes> known_callees[] = {
    {"torch._utils._rebuild_tensor_v2", Makes::tensor},
    {"collections.OrderedDict", Makes::dict},
    {"torch._utils._rebuild_tensor", Makes::tensor},
    {"torch._utils._rebuild_tensor_v3", Makes::typed_tensor},
    {"torch._utils._rebuild_parameter", Makes::parameter},
    {"torch._utils._rebuild_parameter_with_state", Makes::parameter},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", Makes::parameter},
    {"torch.nn.parameter.Parameter", Makes::parameter},
    {"torch._tensor._rebuild_from_type_v2", Makes::subclass},
    {"torch._tensor._rebuild_from_type", Makes::subclass},
    {"torch.tensor._rebuild_from_type", Makes::subclass},
    {"collections.Counter", Makes::dict},
    {"collections.defaultdict", Makes::dict},
    {"lightning.fabric.utilities.data.AttributeDict", Makes::dict},
    {"lightning.pytorch.utilities.parsing.AttributeDict", Makes::dict},
    {"lightning_fabric.utilities.data.AttributeDict", Makes::dict},
    {"pytorch_lightning.utilities.parsing.AttributeDict", Makes::dict},
    {"argparse.Namespace", Makes::record},
    {"types.SimpleNamespace", Makes::record},
    {"builtins.frozenset", Makes::sequence},
    {"builtins.set", Makes::sequence},
    {"collections.deque", Makes::sequence},
    {"torch.Size", Makes::sequence},
    {"_codecs.encode", Makes::bytes},
    {"builtins.bytearray", Makes::bytes},
    {"builtins.bytes", Makes::bytes},
    {"torch.torch_version.TorchVersion", Makes::text},
    {"torch.device", Makes::device},
    {"pathlib.PosixPath", Makes::path},
    {"pathlib.WindowsPath", Makes::path},
    {"pathlib._local.PosixPath", Makes::path},
    {"pathlib._local.WindowsPath", Makes::path},
    {"numpy._core.multiarray.scalar", Makes::numpy_number},
    {"numpy.core.multiarray.scalar", Makes::numpy_number},
    {"numpy.dtype", Makes::text}};

/// Callees that have a better remedy than state_dict().
constexpr std::pair<std::string_view, std::string_view> refusals[] = {
    {"torch._utils._rebuild_sparse_tensor", "a sparse tensor; save its to_dense()"},
    {"torch.serialization._get_layout", "a sparse tensor; save its to_dense()"},
    {"torch._utils._rebuild_qtensor", "a quantised tensor; save its dequantize()"},
    {"torch._utils._rebuild_nested_tensor", "a nested tensor; save its unbind()"},
    {"torch._utils._rebuild_meta_tensor_no_storage",
     "a tensor of the meta device, which has no values; save a loaded model"},
    {"torch._utils._rebuild_wrapper_subclass",
     "a tensor subclass without data of its own, such as a DTensor; save plain tensors"},
    {"numpy._core.multiarray._reconstruct", "a NumPy array; save torch.from_numpy() of it"},
    {"numpy.core.multiarray._reconstruct", "a NumPy array; save torch.from_numpy() of it"},
    {"numpy._core.numeric._frombuffer", "a NumPy array; save torch.from_numpy() of it"}};

class ContentsReader {
 public:
  ContentsReader(const std::string& file_name, PickleBudget& budget)
      : file_name_(file_name), budget_(budget) {}

  TorchContents read(const Pickle& pickle) {
    // Python would make every call, also those whose results are dropped.
    for (const Pickled& object : pickle.objects) {
      if (object.kind == Kind::call) made_by(*object.callee);
    }
    visit(*pickle.root, 0);
    // The stream form needs the size of each storage, even one that only an attribute uses.
    for (const Pickled& object : pickle.objects) {
      if (resolved(object).kind == Kind::persistent_id) whole_storage(object);
    }
    return std::move(contents_);
  }

 private:
  // Checked access to the graph.

  [[noreturn]] void refuse(std::string_view fault) const {
    fail("{}: {} {}; the file is damaged", file_name_, key_.empty() ? "the pickle" : shown(key_),
         fault);
  }
  const Pickled& expect(const Pickled& object, Kind kind) const {
    if (object.kind != kind) refuse("has an argument of the wrong type");
    return object;
  }
  std::size_t length(const Pickled& sequence) const {
    return expect(sequence, Kind::sequence).items.size();
  }
  const Pickled& item(const Pickled& sequence, std::size_t position) const {
    if (position >= length(sequence)) refuse("has too few arguments");
    return *sequence.items[position];
  }
  int64_t count(const Pickled& number) const {
    if (expect(number, Kind::integer).integer < 0) refuse("has a negative size, stride or offset");
    return number.integer;
  }
  Shape counts(const Pickled& sequence) const {
    if (length(sequence) > max_ndim) {
      fail("{}: tensor {} has more than {} axes, the most that spool allows", file_name_,
           shown(key_), max_ndim);
    }
    Shape numbers;
    for (const Pickled* number : sequence.items) numbers.push_back(count(*number));
    return numbers;
  }
  int deeper(int depth) const {
    if (depth == max_depth) {
      fail("{}: {} contains itself, or is nested more than {} deep; save the state_dict() alone",
           file_name_, shown(key_), max_depth);
    }
    return depth + 1;
  }

  /// The stream form gives a module's class as the id ("module", class, file, source code).
  const Pickled& resolved(const Pickled& object) const {
    if (object.kind != Kind::persistent_id || item(*object.arguments, 0).text != "module") {
      return object;
    }
    return expect(item(*object.arguments, 1), Kind::global);
  }

  Makes made_by(const Pickled& callee) const {
    const std::string& name = expect(resolved(callee), Kind::global).text;
    for (const auto& [known, makes] : known_callees) {
      if (known == name) return makes;
    }
    for (const auto& [refused, reason] : refusals) {
      if (refused == name) fail("{}: it holds {}", file_name_, reason);
    }
    fail(
        "{}: it holds a pickled {}, and spool runs no code: it reads only tensors and plain "
        "containers; save the weights alone, as by torch.save(model.state_dict(), path)",
        file_name_, one_line(name, 100));
  }

  // Containers.

  void visit(const Pickled& value, int depth) {
    if (value.kind == Kind::sequence) return visit_elements(value, 0, depth);
    if (value.kind == Kind::dict) return visit_pairs(value, depth);
    if (value.kind == Kind::call) {
      const Makes makes = made_by(*value.callee);
      const Pickled* const first =
          length(*value.arguments) > 0 ? value.arguments->items[0] : nullptr;
      if (makes == Makes::sequence) {
        if (first != nullptr) visit_elements(expect(*first, Kind::sequence), 0, depth);
        return visit_elements(value, first != nullptr ? length(*first) : 0, depth);
      }
      if (makes == Makes::record) {
        if (value.state != nullptr) visit_pairs(expect(*value.state, Kind::dict), depth);
        return;
      }
      if (makes == Makes::dict) {
        if (first != nullptr && first->kind == Kind::sequence) {
          for (const Pickled* pair : first->items) {
            visit_child(key_part(item(*pair, 0), depth), item(*pair, 1), depth);
          }
        }
        if (first != nullptr && first->kind == Kind::dict) visit_pairs(*first, depth);
        return visit_pairs(value, depth);
      }
    }
    if (depth == 0) key_ = "0";
    add_entry(value, depth);
  }

  void visit_elements(const Pickled& container, std::size_t position, int depth) {
    for (const Pickled* element : container.items) {
      visit_child(std::to_string(position++), *element, depth);
    }
  }

  void visit_pairs(const Pickled& container, int depth) {
    const std::vector<const Pickled*>& items = container.items;
    if (items.size() % 2 != 0) refuse("has a key without a value");
    for (std::size_t i = 0; i < items.size(); i += 2) {
      visit_child(key_part(*items[i], depth), *items[i + 1], depth);
    }
  }

  void visit_child(const std::string& name, const Pickled& value, int depth) {
    budget_.spend(visit_cost);
    const std::size_t outer = key_.size();
    key_.append(depth > 0 ? "." : "").append(name);
    visit(value, deeper(depth));
    key_.resize(outer);
  }

  std::string key_part(const Pickled& key, int depth) {
    if (key.kind == Kind::sequence) return joined(key, ".", depth);
    std::optional<std::string> text = text_of(key, depth);
    if (!text) {
      fail("{}: a dict under {} has a tensor or a container as a key; save a state_dict()",
           file_name_, shown(key_));
    }
    return std::move(*text);
  }

  void add_entry(const Pickled& value, int depth) {
    budget_.spend(entry_cost + key_.size());
    if (contents_.metadata.contains(key_) || tensor_names_.contains(key_)) {
      fail("{}: two entries are named {} once nested keys are joined with dots; rename one",
           file_name_, shown(key_));
    }
    if (std::optional<std::string> text = text_of(value, depth)) {
      contents_.metadata.emplace(key_, std::move(*text));
      return;
    }
    budget_.spend(tensor_cost + 2 * key_.size());
    TorchTensor tensor = tensor_of(value, depth);
    tensor.name = key_;
    tensor_names_.insert(key_);
    contents_.tensors.push_back(std::move(tensor));
  }

  // Metadata.

  /// None for a tensor or a container.
  std::optional<std::string> text_of(const Pickled& object, int depth) {
    const Pickled& value = resolved(object);
    budget_.spend(visit_cost + value.text.size());
    switch (value.kind) {
      case Kind::integer:
        return std::to_string(value.integer);
      case Kind::constant:
      case Kind::text:
      case Kind::global:
        return value.text;
      case Kind::bytes:
        return hexadecimal(value.text);
      case Kind::call:
        break;
      default:
        return {};
    }
    switch (made_by(*value.callee)) {
      case Makes::bytes:
        return hexadecimal(bytes_of(value, depth));
      case Makes::text:
        return text_of(item(*value.arguments, 0), deeper(depth));
      case Makes::device:
        return joined(*value.arguments, ":", depth);
      case Makes::path: {
        const std::string path = joined(*value.arguments, "/", depth);
        return path.starts_with("//") ? path.substr(1) : path;  // the root is a part of its own
      }
      case Makes::numpy_number:
        return numpy_number(*value.arguments, depth);
      default:
        return {};
    }
  }

  std::string joined(const Pickled& parts, std::string_view separator, int depth) {
    budget_.spend(visit_cost);
    std::string text;
    for (std::size_t i = 0; i < length(parts); ++i) {
      text.append(i > 0 ? separator : "").append(key_part(item(parts, i), deeper(depth)));
    }
    budget_.spend(text.size());
    return text;
  }

  std::string hexadecimal(std::string_view bytes) {
    budget_.spend(2 * bytes.size());
    constexpr std::string_view digits = "0123456789abcdef";
    std::string text;
    for (const uint8_t byte : bytes) text.append({digits[byte >> 4], digits[byte & 15]});
    return text;
  }

  std::string bytes_of(const Pickled& value, int depth) {
    budget_.spend(visit_cost + value.text.size());
    if (value.kind != Kind::call) return value.text;
    if (length(*value.arguments) == 0) return {};
    std::string bytes = bytes_of(item(*value.arguments, 0), deeper(depth));
    if (length(*value.arguments) == 1) return bytes;
    // Protocol 2 has no bytes, so each is a character of a string, which is stored as UTF-8.
    budget_.spend(bytes.size());
    std::string decoded;
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      const auto first = static_cast<uint8_t>(bytes[i]);
      decoded += static_cast<char>(first < 0x80 ? first : first << 6 | (bytes[++i] & 0x3F));
    }
    return decoded;
  }

  std::string numpy_number(const Pickled& arguments, int depth) {
    budget_.spend(tensor_cost);
    const Pickled& dtype = expect(item(arguments, 0), Kind::call);
    if (dtype.state == nullptr) refuse("has a NumPy dtype without a byte order");
    const Stored type =
        numpy_type(file_name_, item(*dtype.state, 1).text + item(*dtype.arguments, 0).text);
    const std::string bytes = bytes_of(item(arguments, 1), depth);
    MemorySource source(file_name_, bytes);
    const Tensor number = read_elements(source, "a NumPy number", {}, type);
    if (type.dtype == bool_) return number.item<bool>() ? "True" : "False";
    if (number.is_complex()) return to_string(Scalar(number.item<Complex<double>>()));
    return number.is_floating_point() ? python_float(number.item<double>())
                                      : std::to_string(number.item<int64_t>());
  }

  // Tensors.

  const Stored* element_type(std::string_view name, std::string_view ElementType::*column) const {
    for (const ElementType& type : element_types) {
      if (type.*column == name && !name.empty()) return &type.stored;
    }
    fail("{}: {} has the dtype of {}, which spool lacks; convert it before saving", file_name_,
         key_.empty() ? "a storage" : "tensor " + shown(key_), shown(name));
  }

  struct StorageView {
    TorchStorage* storage;
    const Stored* type;
    /// In elements of `type`.
    int64_t offset;
    int64_t size;
  };

  /// The id is ("storage", class, key, device, size), and in the stream form then a view of it.
  StorageView whole_storage(const Pickled& id) {
    const Pickled& fields = *expect(id, Kind::persistent_id).arguments;
    if (item(fields, 0).text != "storage") refuse("refers to something that is not a storage");
    const std::string& key = expect(item(fields, 2), Kind::text).text;
    std::string_view name = expect(item(fields, 1), Kind::global).text;
    budget_.spend(entry_cost + key.size() + name.size());
    name.remove_prefix(name.rfind('.') + 1);
    const Stored* const type = element_type(name.ends_with("UntypedStorage") ? "ByteStorage" : name,
                                            &ElementType::storage);
    const int64_t size = count(item(fields, 4));
    if (size > INT64_MAX / type->size()) refuse("has a storage of an impossible size");
    const int64_t bytes = size * type->size();
    TorchStorage& storage =
        contents_.storages.try_emplace(key, TorchStorage{bytes, type->size()}).first->second;
    if (storage.bytes != bytes) refuse("gives a storage two sizes");

    if (length(fields) < 6 || item(fields, 5).kind != Kind::sequence) {
      return {&storage, type, 0, size};
    }
    // Before PyTorch 0.4, a storage could be a part of another.
    const int64_t offset = count(item(item(fields, 5), 1));
    const int64_t part = count(item(item(fields, 5), 2));
    if (part > size - offset) refuse("lies outside its storage");
    return {&storage, type, offset, part};
  }

  TorchTensor view_of(const StorageView& view, Window window) const {
    if (window.shape.size() != window.strides.size()) refuse("has a shape unlike its strides");
    if (checked_numel(file_name_.c_str(), window.shape) > 0) {
      int64_t room = view.size - 1 - window.offset;
      for (int64_t axis = 0; axis < window.shape.size() && room >= 0; ++axis) {
        int64_t& stride = window.strides[axis];
        const int64_t steps = window.shape[axis] - 1;
        // The stride of a single element may be anything, and must not overflow later.
        if (steps == 0) stride = std::min(stride, view.size);
        room = steps > 0 && stride > room / steps ? -1 : room - steps * stride;
      }
      if (room < 0) refuse("lies outside its storage");
      window.offset += view.offset;
    } else {
      window = {window.shape, contiguous_strides(window.shape)};
    }
    view.storage->vectors.try_emplace(view.type);
    return {{}, view.storage, view.type, std::move(window)};
  }

  TorchTensor tensor_of(const Pickled& value, int depth) {
    if (value.kind != Kind::persistent_id) {
      return tensor_from(*expect(value, Kind::call).callee, *value.arguments, depth);
    }
    const StorageView view = whole_storage(value);
    return view_of(view, {view.size, 1});
  }

  TorchTensor tensor_from(const Pickled& callee, const Pickled& arguments, int depth) {
    const Makes makes = made_by(callee);
    if (makes == Makes::parameter) return tensor_of(item(arguments, 0), deeper(depth));
    if (makes == Makes::subclass) {
      return tensor_from(item(arguments, 0), item(arguments, 2), deeper(depth));
    }
    if (makes != Makes::tensor && makes != Makes::typed_tensor) refuse("should be a tensor");

    StorageView view = whole_storage(item(arguments, 0));
    std::size_t flags_position = 6;
    if (makes == Makes::typed_tensor) {
      const Stored* const type = element_type(item(arguments, 6).text, &ElementType::dtype);
      view = {view.storage, type, 0, view.storage->bytes / type->size()};
      ++flags_position;
    }
    TorchTensor tensor = view_of(
        view, {counts(item(arguments, 2)), counts(item(arguments, 3)), count(item(arguments, 1))});
    if (length(arguments) > flags_position) {
      const std::vector<const Pickled*>& flags = item(arguments, flags_position).items;
      budget_.spend(visit_cost * flags.size());
      for (std::size_t i = 0; i + 1 < flags.size(); i += 2) {
        if (flags[i]->text == "neg") tensor.is_negated = flags[i + 1]->text == "True";
        if (flags[i]->text == "conj") tensor.is_conjugated = flags[i + 1]->text == "True";
      }
    }
    return tensor;
  }

  const std::string& file_name_;
  PickleBudget& budget_;
  /// That of the object being visited.
  std::string key_;
  std::set<std::string> tensor_names_;
  TorchContents contents_;
};

}  // namespace

TorchContents torch_contents(const std::string& file_name, const Pickle& pickle,
                             PickleBudget& budget) {
  return ContentsReader(file_name, budget).read(pickle);
}

}  // namespace spool::detail::io
