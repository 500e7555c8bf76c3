#include <spool/io/fs/source.h>
#include <spool/tensor/fail.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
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

int64_t MemorySource::read_at(int64_t offset, void* target, int64_t count) const {
  if (offset >= std::ssize(bytes_)) return 0;
  return static_cast<int64_t>(bytes_.copy(static_cast<char*>(target), count, offset));
}

int64_t MemorySource::read_some(void* target, int64_t count) {
  const int64_t got = read_at(position_, target, count);
  position_ += got;
  return got;
}

std::unique_ptr<Source> gunzip(Source& compressed) {
  return std::make_unique<GzipSource>(compressed);
}

}  // namespace spool::detail::io
