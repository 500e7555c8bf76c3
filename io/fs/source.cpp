#include <fcntl.h>
#include <spool/io/fs/source.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <vector>

namespace spool::detail::io {
namespace {

static_assert(std::endian::native == std::endian::little,
              "the formats are read without swapping bytes");

/// System calls and zlib take 32-bit counts.
constexpr int64_t max_read_bytes = int64_t{1} << 30;

class GzipSource final : public Source {
 public:
  explicit GzipSource(Source& compressed)
      : Source(compressed.name(),
               std::min(compressed.remaining(), INT64_MAX / max_deflate_ratio) * max_deflate_ratio),
        compressed_(compressed) {
    constexpr int expect_gzip_header = 16;
    if (inflateInit2(&stream_, MAX_WBITS + expect_gzip_header) != Z_OK) throw std::bad_alloc();
  }
  ~GzipSource() override { inflateEnd(&stream_); }

 private:
  int64_t read_some(void* target, int64_t count) override {
    stream_.next_out = static_cast<Bytef*>(target);
    stream_.avail_out = static_cast<uInt>(count);
    while (stream_.avail_out == count) {
      if (stream_.avail_in == 0) {
        stream_.next_in = input_.data();
        stream_.avail_in = compressed_.read_up_to(input_.data(), std::ssize(input_));
      }
      if (between_members_) {
        if (stream_.avail_in == 0) break;
        // Tapes and block devices pad a file with zeros, which gzip itself skips.
        if (*stream_.next_in == 0) {
          ++stream_.next_in;
          --stream_.avail_in;
          continue;
        }
        inflateReset(&stream_);
      }
      const int status = inflate(&stream_, Z_NO_FLUSH);
      between_members_ = status == Z_STREAM_END;
      if (status != Z_OK && status != Z_STREAM_END) {
        fail("{}: the gzip data is damaged ({}); copy or download it again", name(),
             stream_.msg != nullptr ? stream_.msg : "it is cut short");
      }
    }
    return count - stream_.avail_out;
  }

  Source& compressed_;
  std::vector<Bytef> input_ = std::vector<Bytef>(1 << 16);
  z_stream stream_{};
  bool between_members_ = false;
};

}  // namespace

void check_local_path(const std::string& path, std::string_view in_memory) {
  const std::size_t scheme_end = path.find("://");
  if (scheme_end != std::string::npos && path.find('/') > scheme_end) {
    fail("{}: this is a URL, and spool opens only local files; move the bytes yourself and use {}",
         path, in_memory);
  }
  if (path.empty() || path.find('\0') != std::string::npos) {
    fail("{} is not the path of a file", shown(path));
  }
}

int64_t Source::read_up_to(void* target, int64_t count) {
  int64_t done = 0;
  while (done < count) {
    const int64_t got =
        read_some(static_cast<char*>(target) + done, std::min(count - done, max_read_bytes));
    if (got == 0) break;
    done += got;
  }
  remaining_ -= std::min(done, remaining_);
  return done;
}

void Source::require(uint64_t count, std::string_view what) const {
  if (count > static_cast<uint64_t>(remaining_)) {
    fail("{}: {} needs {} bytes, but at most {} are left; the file is cut short or damaged", name_,
         what, count, remaining_);
  }
}

void Source::read(void* target, int64_t count, std::string_view what) {
  if (const int64_t got = read_up_to(target, count); got < count) {
    fail("{}: {} needs {} bytes, but only {} are left; the file is cut short or damaged", name_,
         what, count, got);
  }
}

std::string Source::read_string(uint64_t count, std::string_view what) {
  require(count, what);
  std::string bytes(count, '\0');
  read(bytes.data(), static_cast<int64_t>(count), what);
  return bytes;
}

void Source::expect_end() {
  if (char extra = 0; read_up_to(&extra, 1) > 0) {
    fail("{}: more bytes follow the last tensor; the file is damaged, or is several joined", name_);
  }
}

int64_t MemorySource::read_some(void* target, int64_t count) {
  const std::size_t copied = bytes_.copy(static_cast<char*>(target), count);
  bytes_.remove_prefix(copied);
  return static_cast<int64_t>(copied);
}

FileSource::File FileSource::open_file(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail("{}: cannot open it: {}", path, std::strerror(errno));
  struct stat status {};
  if (::fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return {descriptor, {}};
  return {descriptor, status.st_size};
}

FileSource::~FileSource() { ::close(file_.descriptor); }

int64_t FileSource::read_at(int64_t offset, void* target, int64_t count) const {
  int64_t done = 0;
  while (done < count) {
    const int64_t got = ::pread(file_.descriptor, static_cast<char*>(target) + done,
                                std::min(count - done, max_read_bytes), offset + done);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) fail("{}: cannot read it: {}", name(), std::strerror(errno));
    done += std::max<int64_t>(got, 0);
  }
  return done;
}

int64_t FileSource::read_some(void* target, int64_t count) {
  while (true) {
    const int64_t got = ::read(file_.descriptor, target, count);
    if (got >= 0) return got;
    if (errno != EINTR) fail("{}: cannot read it: {}", name(), std::strerror(errno));
  }
}

std::unique_ptr<Source> gunzip(Source& compressed) {
  return std::make_unique<GzipSource>(compressed);
}

}  // namespace spool::detail::io
