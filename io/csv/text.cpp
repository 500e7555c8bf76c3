#include <iconv.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/io/csv/text.h>
#include <spool/io/fs/paths.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <istream>

namespace spool::detail::io {
namespace {

/// The fewest bytes to give one thread.
constexpr int64_t grain = 1 << 20;

class StreamSource final : public Source {
 public:
  StreamSource(const std::string& name, std::istream& stream)
      : Source(name, INT64_MAX), stream_(stream) {
    if (!stream) fail("{}: the stream has failed already; was its file opened?", name);
  }

 private:
  // Through the buffer, since reaching the end would throw from a stream with exceptions on.
  int64_t read_some(void* target, int64_t count) override {
    try {
      return stream_.rdbuf()->sgetn(static_cast<char*>(target), count);
    } catch (const std::ios::failure& failure) {
      fail("{}: cannot read the stream: {}", name(), failure.what());
    }
  }

  std::istream& stream_;
};

[[noreturn]] void refuse_size(const std::string& name, int64_t max_bytes) {
  fail("{}: it holds more than {} bytes of text; raise the `max_bytes` option if memory allows",
       name, max_bytes);
}

/// The first byte that is not UTF-8 text, or `end`, which must be readable.
const char* first_invalid(const char* begin, const char* end) {
  const auto character_at = [&](int64_t offset) {
    const char* position = begin + offset;
    while (offset > 0 && position < end && (*position & 0xC0) == 0x80) ++position;
    return position;
  };
  std::mutex mutex;
  const char* first = end;
  cpu::parallel_for(end - begin, grain, [&](int64_t from, int64_t to) {
    const std::string_view part(character_at(from), character_at(to));
    const std::size_t valid = valid_text_length(part);
    const std::lock_guard lock(mutex);
    if (valid < part.size()) first = std::min(first, part.data() + valid);
  });
  return first;
}

}  // namespace

int64_t count_line_ends(const char* begin, const char* end) {
  const auto ends_line = [](const char* at) {
    return (at[0] == '\n') | ((at[0] == '\r') & (at[1] != '\n'));
  };
  // The compiler turns a loop of fixed length with a byte for its sum into vector code.
  constexpr int block = 128;
  int64_t count = 0;
  for (; end - begin >= block; begin += block) {
    uint8_t in_block = 0;
    for (int i = 0; i < block; ++i) in_block += ends_line(begin + i);
    count += in_block;
  }
  for (; begin < end; ++begin) count += ends_line(begin);
  return count;
}

CsvText::CsvText(const std::string& path, const CsvOptions& options) : name_(shown_path(path)) {
  const auto file = open_source(path);
  if (const int64_t size = file->size().value_or(0); size > 0) {
    if (size > options.max_bytes) refuse_size(name_, options.max_bytes);
    bytes_.resize(size + 1 + padding);
    cpu::parallel_for(size, grain, [&](int64_t begin, int64_t end) {
      if (file->read_at(begin, bytes_.as<char>() + begin, end - begin) < end - begin) {
        fail("{}: it shrank while it was read; wait until it is written", name_);
      }
    });
    size_ = size;
  } else {
    read_all(*file, options.max_bytes);
  }
  finish(options);
}

CsvText::CsvText(std::istream& stream, const CsvOptions& options) : name_("read_csv") {
  StreamSource source(name_, stream);
  read_all(source, options.max_bytes);
  finish(options);
}

void CsvText::read_all(Source& source, int64_t max_bytes) {
  size_ = 0;
  for (int64_t step = 1 << 14;; step = std::min(size_, max_bytes - size_) + 1) {
    bytes_.resize(size_ + step + 1 + padding);
    const int64_t got = source.read_up_to(bytes_.as<char>() + size_, step);
    size_ += got;
    if (size_ > max_bytes) refuse_size(name_, max_bytes);
    if (got < step) return;
  }
}

void CsvText::convert_from(const std::string& encoding) {
  // A byte of any encoding takes at most four in UTF-8, and pages that stay unused cost nothing.
  Buffer converted(4 * size_ + 1 + padding);
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    fail("{}: the `encoding` {} is unknown; `iconv -l` lists the names", name_, shown(encoding));
  }
  char* in = bytes_.as<char>();
  char* out = converted.as<char>();
  std::size_t in_left = size_;
  std::size_t out_left = 4 * size_;
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv(converter, nullptr, nullptr, &out, &out_left);
  iconv_close(converter);
  size_ = out - converted.as<char>();
  bytes_ = std::move(converted);
  if (in_left > 0) {
    *out = '\0';
    fail("{}: the text is not {}; check the `encoding` option", place(out), encoding);
  }
}

void CsvText::finish(const CsvOptions& options) {
  if (const std::string_view bytes(bytes_.as<char>(), size_); is_gzip(bytes)) {
    const Buffer compressed = std::exchange(bytes_, {});
    MemorySource source(name_, bytes);
    read_all(*gunzip(source), options.max_bytes);
  }
  if (!options.encoding.empty()) convert_from(options.encoding);
  std::memset(bytes_.as<char>() + size_, '\n', 1 + padding);
  const std::string_view text(bytes_.as<char>(), size_++);
  begin_ = text.data() + (text.starts_with("\uFEFF") ? 3 : 0);

  const char* const invalid = first_invalid(begin_, end());
  if (invalid == end()) return;
  if (text.starts_with("PK\3\4")) {
    fail("{}: it is a zip archive or a workbook; unpack it, or save the sheet as CSV", name_);
  }
  if (*invalid == '\0') {
    fail("{}: there is a NUL byte (0x00); remove it, or for UTF-16 set the `encoding` option",
         place(invalid));
  }
  fail(
      "{}: the byte 0x{:02X} is not UTF-8 text; name the file's encoding in the `encoding` option, "
      "such as \"cp1252\", \"latin1\" or \"utf-16\"",
      place(invalid), static_cast<unsigned char>(*invalid));
}

void CsvText::blank(const char* begin, const char* end) {
  std::memset(bytes_.as<char>() + (begin - bytes_.as<char>()), ' ', end - begin);
  comments_.push_back(begin);
}

std::string_view CsvText::without_comment(std::string_view cell) const {
  if (!cell.ends_with(' ')) return cell;
  const auto comment = std::lower_bound(comments_.begin(), comments_.end(), cell.data());
  return comment == comments_.end() ? cell : cell.substr(0, *comment - cell.data());
}

void CsvText::replace_rest(const char* from, std::string_view lines) {
  const int64_t kept = from - bytes_.as<char>();
  const int64_t skipped = begin_ - bytes_.as<char>();
  size_ = kept + std::ssize(lines);
  bytes_.resize(size_ + padding);
  lines.copy(bytes_.as<char>() + kept, lines.size());
  std::memset(bytes_.as<char>() + size_, '\n', padding);
  begin_ = bytes_.as<char>() + skipped;
  lines_before_block_ = {0};
}

std::string CsvText::place(const char* position) const {
  constexpr int64_t block_size = 1 << 14;
  const char* const start = bytes_.as<char>();
  const int64_t block = (position - start) / block_size;
  const std::lock_guard lock(mutex_);
  while (std::ssize(lines_before_block_) <= block) {
    const char* const to = start + std::ssize(lines_before_block_) * block_size;
    lines_before_block_.push_back(lines_before_block_.back() +
                                  count_line_ends(to - block_size, to));
  }
  const int64_t in_block = count_line_ends(start + block * block_size, position);
  return fmt::format("{}: line {}", name_, 1 + lines_before_block_[block] + in_block);
}

std::string CsvText::shown_line(const char* position) const {
  const std::string_view rest(position, std::min<int64_t>(end() - position, 400));
  return shown(rest.substr(0, rest.find_first_of("\r\n")));
}

}  // namespace spool::detail::io
