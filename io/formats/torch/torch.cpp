// The files of torch.save: a pickle, and the bytes of each storage that it names. Since PyTorch 1.6
// they are the members of a zip archive; before that they follow each other in a stream.

#include <spool/io/formats/torch/contents.h>
#include <spool/io/formats/zip_reader.h>
#include <spool/io/text.h>
#include <spool/ops/complex/complex.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

#include <algorithm>
#include <tuple>

namespace spool::detail::io {
namespace {

constexpr std::string_view stream_magic_number = "119547037146038801333356";
constexpr int64_t stream_version = 1001;

/// A pickle is read a few bytes at a time, which would be a system call each.
class BufferedSource final : public Source {
 public:
  explicit BufferedSource(Source& source)
      : Source(source.name(), source.remaining()), source_(source) {}

 private:
  int64_t read_some(void* target, int64_t count) override {
    if (unread_.empty()) {
      if (count >= std::ssize(buffer_)) return source_.read_up_to(target, count);
      unread_ =
          std::string_view(buffer_.data(), source_.read_up_to(buffer_.data(), std::ssize(buffer_)));
    }
    const std::size_t copied = unread_.copy(static_cast<char*>(target), count);
    unread_.remove_prefix(copied);
    return static_cast<int64_t>(copied);
  }

  Source& source_;
  std::string buffer_ = std::string(1 << 16, '\0');
  std::string_view unread_;
};

void read_storage(Source& source, TorchStorage& storage, bool big_endian) {
  constexpr std::string_view what = "a storage";
  const auto read_vector = [&](Source& from, Stored type) {
    type.big_endian = big_endian;
    return read_elements(from, what, storage.bytes / type.size(), type);
  };
  const auto first = storage.vectors.begin();
  if (storage.vectors.size() == 1 && storage.bytes % first->first->size() == 0) {
    first->second = read_vector(source, *first->first);
    return;
  }
  // An untyped storage may be viewed as several dtypes, each of which is widened in its own way.
  const std::string bytes = source.read_string(storage.bytes, what);
  for (auto& [type, vector] : storage.vectors) {
    MemorySource copy(source.name(), bytes);
    vector = read_vector(copy, *type);
  }
}

/// Once the storages are read.
TensorMap tensors_of(const std::string& file_name, TorchContents contents) {
  TensorMap tensors;
  tensors.metadata() = std::move(contents.metadata);
  // Whole storages are negated and conjugated, because an expanded view of one may be huge.
  std::map<std::tuple<const Tensor*, bool, bool>, Tensor> resolved;
  for (const TorchTensor& tensor : contents.tensors) {
    const Tensor& vector = tensor.storage->vectors.at(tensor.type);
    if (!vector.defined()) {
      fail("{}: the storage of tensor {} is missing; the file is damaged", file_name,
           shown(tensor.name));
    }
    Tensor& values = resolved[{&vector, tensor.is_negated, tensor.is_conjugated}];
    if (!values.defined()) {
      values = tensor.is_negated ? neg(vector) : vector;
      if (tensor.is_conjugated) values = conj(values);
    }
    tensors.insert(tensor.name, alias(values, tensor.window));
  }
  return tensors;
}

/// Every member is in one folder, which has the name that the file was saved under.
std::string_view record_name(const ZipMember& member) {
  return std::string_view(member.name).substr(member.name.find('/') + 1);
}

const ZipMember* find_record(const ZipReader& zip, std::string_view name) {
  const auto found = std::ranges::find(zip.members(), name, record_name);
  return found != zip.members().end() ? &*found : nullptr;
}

/// Verifies the checksum, unless torch.serialization.set_crc32_options(False) left it as 0.
void finish_record(const ZipMember& member, Source& source) {
  if (member.checksum != 0) source.expect_end();
}

std::string read_record(const ZipReader& zip, const ZipMember& member, PickleBudget& budget) {
  budget.spend(member.size);
  const auto source = zip.open(member);
  std::string bytes = source->read_string(member.size, "it");
  finish_record(member, *source);
  return bytes;
}

bool is_big_endian(const ZipReader& zip, PickleBudget& budget) {
  const ZipMember* const member = find_record(zip, "byteorder");
  const std::string order = member != nullptr ? read_record(zip, *member, budget) : "little";
  if (order != "little" && order != "big") {
    fail("{}: its byte order is {}; the file is damaged", zip.file().name(), shown(order));
  }
  return order == "big";
}

TorchContents read_contents(Source& source, PickleBudget& budget) {
  return torch_contents(source.name(), read_pickle(source, budget), budget);
}

}  // namespace

bool is_torch_zip(const ZipReader& zip) { return find_record(zip, "data.pkl") != nullptr; }

TensorMap read_torch_zip(const ZipReader& zip) {
  const std::string& name = zip.file().name();
  if (find_record(zip, "constants.pkl") != nullptr) {
    fail(
        "{}: it is TorchScript, and spool runs no code; save the weights alone, as by "
        "torch.save(model.state_dict(), path)",
        name);
  }
  PickleBudget budget(zip.file());
  const bool big_endian = is_big_endian(zip, budget);
  const std::string pickle = read_record(zip, *find_record(zip, "data.pkl"), budget);
  MemorySource pickle_source(name, pickle);
  TorchContents contents = read_contents(pickle_source, budget);

  constexpr std::string_view storage_folder = "data/";
  int64_t room = expansion_limit(*zip.file().size());
  for (const ZipMember& member : zip.members()) {
    const std::string_view record = record_name(member);
    if (!record.starts_with(storage_folder)) continue;
    const auto found = contents.storages.find(std::string(record.substr(storage_folder.size())));
    if (found == contents.storages.end() || found->second.vectors.empty()) continue;
    TorchStorage& storage = found->second;
    if (storage.vectors.begin()->second.defined()) {
      fail("{}: it has {} twice; the file is damaged", name, shown(record));
    }
    if (member.size != storage.bytes) {
      fail("{}: {} has {} bytes, and the pickle gives it {}; the file is damaged", name,
           shown(record), member.size, storage.bytes);
    }
    room -= member.size;
    if (room < 0) {
      fail("{}: its storages inflate past the limit for a file of this size; zip them uncompressed",
           name);
    }
    const auto source = zip.open(member);
    read_storage(*source, storage, big_endian);
    finish_record(member, *source);
  }
  return tensors_of(name, std::move(contents));
}

bool is_pickle(std::string_view start) {
  return start.size() >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

TensorMap read_torch_stream(RandomAccessSource& file) {
  PickleBudget budget(file);
  BufferedSource source(file);
  if (read_pickle(source, budget).root->text != stream_magic_number) {
    fail(
        "{}: it is a pickle that torch.save did not write, and spool runs no code; save tensors "
        "with torch.save(model.state_dict(), path), or as safetensors",
        file.name());
  }
  if (const int64_t version = read_pickle(source, budget).root->integer;
      version != stream_version) {
    fail("{}: it has version {} of PyTorch's stream, not {}; save it again", file.name(), version,
         stream_version);
  }
  // This describes the machine that wrote it. The elements are little-endian on any.
  read_pickle(source, budget);
  TorchContents contents = read_contents(source, budget);

  const Pickle keys = read_pickle(source, budget);
  for (const Pickled* key : keys.root->items) {
    budget.spend(key->text.size());
    const auto found = contents.storages.find(key->text);
    const auto size = source.read_value<int64_t>("a storage");
    if (found == contents.storages.end() ||
        size != found->second.bytes / found->second.element_size) {
      fail("{}: the storage {} is not as the pickle describes it; the file is damaged", file.name(),
           shown(key->text));
    }
    read_storage(source, found->second, false);
  }
  source.expect_end();
  return tensors_of(file.name(), std::move(contents));
}

}  // namespace spool::detail::io
