// NumPy's .npz: a zip archive with a .npy for each tensor.

#include <spool/io/formats/formats.h>
#include <spool/io/formats/zip_names.h>
#include <spool/io/formats/zip_reader.h>
#include <spool/io/formats/zip_writer.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

namespace spool::detail::io {
namespace {

constexpr std::string_view suffix = ".npy";

}  // namespace

TensorMap read_npz(const ZipReader& zip) {
  const RandomAccessSource& file = zip.file();
  TensorMap tensors;
  for (const ZipMember& member : zip.members()) {
    const std::string_view path = member.name;
    if (!path.ends_with(suffix)) {
      fail(
          "{}: it is a zip archive with {}, so neither NumPy nor torch.save wrote it; unpack it, "
          "or save its tensors as safetensors",
          file.name(), shown(path));
    }
    const auto source = zip.open(member);
    insert_loaded(tensors, *source, path.substr(0, path.size() - suffix.size()), read_npy(*source));
  }
  check_zip_names(file.name(), *file.size(), [&](int64_t offset, char* target, int64_t count) {
    file.read_at(offset, target, count);
  });
  return tensors;
}

void write_npz(Sink& sink, const TensorMap& tensors) {
  ZipWriter zip(sink);
  for (const auto& [name, tensor] : tensors) {
    if (name.size() + suffix.size() > UINT16_MAX) {
      fail("{}: the name {} is too long for .npz; use .safetensors", sink.name(), shown(name));
    }
    zip.add(name + std::string(suffix), {npy_header(sink, tensor), HostBytes(tensor).view()});
  }
  zip.finish();
}

}  // namespace spool::detail::io
