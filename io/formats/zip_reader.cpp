#include <spool/io/formats/formats.h>
#include <spool/io/formats/zip_reader.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>
#include <zip.h>

#include <cerrno>
#include <exception>

namespace spool::detail::io {
namespace {

/// A torch.save file has a few members beside those of its tensors.
constexpr uint64_t max_members = max_tensors + 100;

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { Release(handle); }
};

struct ZipError : zip_error_t {
  ZipError() : zip_error_t{} { zip_error_init(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(this); }
};

/// Lets libzip read an archive from a source.
struct Input {
  const RandomAccessSource& file;
  int64_t position = 0;
  ZipError error = {};
  /// Exceptions may not pass through C.
  std::exception_ptr thrown = {};
  /// libzip reads each header in pieces of a few bytes, which would each cost a system call.
  std::string window = {};
  int64_t window_start = 0;

  int64_t read(char* target, int64_t count) {
    constexpr int64_t window_size = 4096;
    if (count >= window_size) return file.read_at(position, target, count);
    if (position < window_start || position + count > window_start + std::ssize(window)) {
      std::string bytes(window_size, '\0');
      bytes.resize(file.read_at(position, bytes.data(), window_size));
      window = std::move(bytes);
      window_start = position;
    }
    return static_cast<int64_t>(window.copy(target, count, position - window_start));
  }

  static zip_int64_t serve(void* state, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& input = *static_cast<Input*>(state);
    auto& [file, position, error, thrown, window, window_start] = input;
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
          const int64_t got = input.read(static_cast<char*>(data), static_cast<int64_t>(size));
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

}  // namespace

struct ZipReader::Archive {
  explicit Archive(const RandomAccessSource& file) : input{file} {
    ZipError error;
    zip_source_t* const source = zip_source_function_create(Input::serve, &input, &error);
    if (source != nullptr) handle.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    if (!handle) {
      zip_source_free(source);
      refuse(file.name(), zip_error_strerror(&error));
    }
  }

  [[noreturn]] void refuse(const std::string& name, const char* reason) const {
    // A read that failed, as over a network, does not mean that the archive is damaged.
    if (input.thrown) std::rethrow_exception(input.thrown);
    fail("{}: cannot read it as a zip archive ({}); the file is cut short or damaged", name,
         reason);
  }

  Input input;
  std::unique_ptr<zip_t, Releaser<zip_discard>> handle;
};

class ZipReader::MemberSource final : public Source {
 public:
  MemberSource(const Archive& archive, const ZipMember& member)
      : Source(fmt::format("{}: {}", archive.input.file.name(), shown(member.name)), member.size),
        archive_(archive),
        file_(zip_fopen_index(archive.handle.get(), member.index, 0)) {
    if (!file_) archive.refuse(name(), zip_strerror(archive.handle.get()));
  }

 private:
  int64_t read_some(void* target, int64_t count) override {
    const int64_t got = zip_fread(file_.get(), target, count);
    if (got < 0) archive_.refuse(name(), zip_file_strerror(file_.get()));
    return got;
  }

  const Archive& archive_;
  std::unique_ptr<zip_file_t, Releaser<zip_fclose>> file_;
};

ZipReader::ZipReader(const RandomAccessSource& file) : archive_(std::make_unique<Archive>(file)) {
  zip_t* const handle = archive_->handle.get();
  const auto count = static_cast<uint64_t>(zip_get_num_entries(handle, 0));
  if (count > max_members) {
    fail("{}: it has {} members, and spool reads at most {} tensors from a file", file.name(),
         count, max_tensors);
  }
  auto unclaimed = static_cast<uint64_t>(*file.size());
  for (uint64_t i = 0; i < count; ++i) {
    zip_stat_t status;
    if (zip_stat_index(handle, i, 0, &status) != 0) {
      archive_->refuse(file.name(), zip_strerror(handle));
    }
    const uint64_t ratio = status.comp_method == ZIP_CM_STORE ? 1 : max_deflate_ratio;
    if (status.comp_size > unclaimed || status.size > status.comp_size * ratio) {
      archive_->refuse(file.name(), "its members claim more bytes than it can hold");
    }
    unclaimed -= status.comp_size;
    members_.push_back({status.name, i, static_cast<int64_t>(status.size), status.crc});
  }
}

ZipReader::~ZipReader() = default;

const RandomAccessSource& ZipReader::file() const { return archive_->input.file; }

std::unique_ptr<Source> ZipReader::open(const ZipMember& member) const {
  return std::make_unique<MemberSource>(*archive_, member);
}

}  // namespace spool::detail::io
