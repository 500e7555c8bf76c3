// NumPy's .npz: a zip archive with a .npy for each tensor.

#include <spool/io/formats/formats.h>
#include <spool/io/formats/zip_names.h>
#include <spool/io/formats/zip_writer.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>
#include <zip.h>

#include <cerrno>
#include <exception>
#include <memory>

namespace spool::detail::io {
namespace {

constexpr std::string_view suffix = ".npy";

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { Release(handle); }
};
using Archive = std::unique_ptr<zip_t, Releaser<zip_discard>>;

struct ZipError : zip_error_t {
  ZipError() : zip_error_t{} { zip_error_init(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(this); }
};

[[noreturn]] void refuse_archive(const std::string& name, const char* reason) {
  fail("{}: cannot read it as .npz ({}); the file is cut short or damaged", name, reason);
}

/// Lets libzip read an archive from a source.
struct Input {
  const RandomAccessSource& file;
  int64_t position = 0;
  ZipError error = {};
  /// Exceptions may not pass through C.
  std::exception_ptr thrown = {};

  static zip_int64_t serve(void* state, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& [file, position, error, thrown] = *static_cast<Input*>(state);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = *file.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error, data, size);
      case ZIP_SOURCE_TELL:
        return position;
      case ZIP_SOURCE_SEEK: {
        const int64_t to =
            zip_source_seek_compute_offset(position, *file.size(), data, size, &error);
        if (to < 0) return -1;
        position = to;
        return 0;
      }
      case ZIP_SOURCE_READ:
        try {
          const int64_t got = file.read_at(position, data, static_cast<int64_t>(size));
          position += got;
          return got;
        } catch (...) {
          thrown = std::current_exception();
          zip_error_set(&error, ZIP_ER_READ, EIO);
          return -1;
        }
      default:
        return 0;
    }
  }
};

Archive open_archive(Input& input) {
  ZipError error;
  zip_source_t* const source = zip_source_function_create(Input::serve, &input, &error);
  Archive archive(source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr);
  if (!archive) {
    zip_source_free(source);
    refuse_archive(input.file.name(), zip_error_strerror(&error));
  }
  return archive;
}

class Member final : public Source {
 public:
  Member(std::string name, zip_t* archive, const zip_stat_t& status)
      : Source(std::move(name), static_cast<int64_t>(status.size)),
        file_(zip_fopen_index(archive, status.index, 0)) {
    if (!file_) refuse_archive(this->name(), zip_strerror(archive));
  }

 private:
  int64_t read_some(void* target, int64_t count) override {
    const int64_t got = zip_fread(file_.get(), target, count);
    if (got < 0) refuse_archive(name(), zip_file_strerror(file_.get()));
    return got;
  }

  std::unique_ptr<zip_file_t, Releaser<zip_fclose>> file_;
};

TensorMap read_members(const std::string& name, zip_t* archive, uint64_t archive_size,
                       const ReadAt& read_at) {
  const auto count = static_cast<uint64_t>(zip_get_num_entries(archive, 0));
  if (count > max_tensors) {
    fail("{}: it has {} arrays, and spool reads at most {} from a file", name, count, max_tensors);
  }
  TensorMap tensors;
  uint64_t unclaimed = archive_size;
  for (uint64_t i = 0; i < count; ++i) {
    zip_stat_t status;
    if (zip_stat_index(archive, i, 0, &status) != 0) refuse_archive(name, zip_strerror(archive));
    const std::string_view path = status.name;
    if (!path.ends_with(suffix)) {
      fail(
          "{}: it is a zip archive with {}, so it is not .npz; convert a PyTorch checkpoint to "
          "safetensors in Python, since spool runs no pickle",
          name, shown(path));
    }
    const uint64_t ratio = status.comp_method == ZIP_CM_STORE ? 1 : max_deflate_ratio;
    if (status.comp_size > unclaimed || status.size > status.comp_size * ratio) {
      refuse_archive(name, "its members claim more bytes than it can hold");
    }
    unclaimed -= status.comp_size;
    Member member(fmt::format("{}: {}", name, shown(path)), archive, status);
    insert_loaded(tensors, member, path.substr(0, path.size() - suffix.size()), read_npy(member));
  }
  check_zip_names(name, archive_size, read_at);
  return tensors;
}

}  // namespace

TensorMap read_npz(const RandomAccessSource& file) {
  Input input{file};
  try {
    return read_members(
        file.name(), open_archive(input).get(), *file.size(),
        [&](int64_t offset, char* target, int64_t count) { file.read_at(offset, target, count); });
  } catch (const Error&) {
    // A read that failed, as over a network, does not mean that the archive is damaged.
    if (input.thrown) std::rethrow_exception(input.thrown);
    throw;
  }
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
