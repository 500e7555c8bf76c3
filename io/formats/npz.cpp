// NumPy's .npz: a zip archive with a .npy for each tensor.

#include <fcntl.h>
#include <spool/io/formats/formats.h>
#include <spool/io/formats/zip_names.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>
#include <unistd.h>
#include <zip.h>

#include <cerrno>
#include <deque>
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

/// Takes over `source`, which may be null with `error` set.
Archive open_archive(zip_source_t* source, int flags, ZipError& error) {
  Archive archive(source != nullptr ? zip_open_from_source(source, flags, &error) : nullptr);
  if (!archive) zip_source_free(source);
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

/// Lets libzip write a new archive to a Sink.
struct Output {
  Sink& sink;
  ZipError error = {};
  /// Exceptions may not pass through C.
  std::exception_ptr thrown = {};

  static zip_int64_t serve(void* state, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& [sink, error, thrown] = *static_cast<Output*>(state);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        zip_error_set(&error, ZIP_ER_READ, ENOENT);  // there is no old archive to update
        return -1;
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error, data, size);
      case ZIP_SOURCE_TELL_WRITE:
        return sink.position();
      case ZIP_SOURCE_SEEK_WRITE: {
        const int64_t position =
            zip_source_seek_compute_offset(sink.position(), sink.size(), data, size, &error);
        if (position < 0) return -1;
        sink.seek(position);
        return 0;
      }
      case ZIP_SOURCE_WRITE:
        try {
          sink.write({static_cast<const char*>(data), size});
          return static_cast<zip_int64_t>(size);
        } catch (...) {
          thrown = std::current_exception();
          zip_error_set(&error, ZIP_ER_WRITE, EIO);
          return -1;
        }
      default:
        return 0;
    }
  }
};

/// The bytes must last until the archive is closed.
bool add_member(zip_t* archive, const std::string& path, std::string_view header,
                std::string_view elements) {
  const auto fragment = [](std::string_view bytes) {
    return zip_buffer_fragment_t{reinterpret_cast<uint8_t*>(const_cast<char*>(bytes.data())),
                                 bytes.size()};
  };
  const zip_buffer_fragment_t fragments[] = {fragment(header), fragment(elements)};
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments, std::size(fragments), 0);
  if (source == nullptr) return false;
  const int64_t index = zip_file_add(archive, path.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) {
    zip_source_free(source);
    return false;
  }
  // A fixed date, so that the same tensors give the same bytes.
  constexpr uint16_t first_of_january_1980 = 1 << 5 | 1;
  return zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, first_of_january_1980, 0) == 0;
}

}  // namespace

TensorMap read_npz(const FileSource& file) {
  const int descriptor = ::fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);
  int code = 0;
  const Archive archive(zip_fdopen(descriptor, 0, &code));
  if (!archive) {
    ::close(descriptor);
    ZipError error;
    zip_error_set(&error, code, errno);
    refuse_archive(file.name(), zip_error_strerror(&error));
  }
  return read_members(
      file.name(), archive.get(), *file.size(),
      [&](int64_t offset, char* target, int64_t count) { file.read_at(offset, target, count); });
}

TensorMap read_npz(const std::string& name, std::string_view bytes) {
  ZipError error;
  const Archive archive = open_archive(
      zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error), ZIP_RDONLY, error);
  if (!archive) refuse_archive(name, zip_error_strerror(&error));
  return read_members(
      name, archive.get(), bytes.size(),
      [&](int64_t offset, char* target, int64_t count) { bytes.copy(target, count, offset); });
}

void write_npz(Sink& sink, const TensorMap& tensors) {
  // libzip writes nothing at all for an archive without members.
  if (tensors.empty()) return sink.write(std::string("PK\5\6").append(18, '\0'));

  std::deque<std::pair<std::string, HostBytes>> members;
  Output output{sink};
  ZipError error;
  Archive archive =
      open_archive(zip_source_function_create(Output::serve, &output, &error), ZIP_CREATE, error);
  if (!archive) fail("{}: cannot write it: {}", sink.name(), zip_error_strerror(&error));
  for (const auto& [name, tensor] : tensors) {
    if (name.size() + suffix.size() > UINT16_MAX) {
      fail("{}: the name {} is too long for .npz; use .safetensors", sink.name(), shown(name));
    }
    const auto& [header, elements] = members.emplace_back(npy_header(sink, tensor), tensor);
    if (!add_member(archive.get(), name + std::string(suffix), header, elements.view())) {
      fail("{}: cannot write {}: {}", sink.name(), shown(name), zip_strerror(archive.get()));
    }
  }
  if (zip_close(archive.get()) != 0) {
    if (output.thrown) std::rethrow_exception(output.thrown);
    fail("{}: cannot write it: {}", sink.name(), zip_strerror(archive.get()));
  }
  static_cast<void>(archive.release());  // closing freed it
}

}  // namespace spool::detail::io
