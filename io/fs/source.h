#pragma once

// Bytes that are read in order: from a file, from memory or out of gzip.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace spool::detail::io {

/// No deflate stream grows by more than this factor.
inline constexpr int64_t max_deflate_ratio = 1032;

class Source {
 public:
  /// `limit` is the most bytes that there can be.
  Source(std::string name, int64_t limit) : name_(std::move(name)), remaining_(limit) {}
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  /// The prefix of error messages.
  const std::string& name() const { return name_; }
  /// An upper bound, to check a size against before allocating.
  int64_t remaining() const { return remaining_; }

  /// Reads fewer than `count` bytes only at the end.
  int64_t read_up_to(void* target, int64_t count);
  /// Each of these fails, naming `what`, if the bytes run out.
  void require(uint64_t count, std::string_view what) const;
  void read(void* target, int64_t count, std::string_view what);
  std::string read_string(uint64_t count, std::string_view what);
  /// Little-endian.
  template <class T>
  T read_value(std::string_view what) {
    T value{};
    read(&value, sizeof value, what);
    return value;
  }
  /// Fails if anything is left. Reaching the end also verifies a compressed stream's checksum.
  void expect_end();

 private:
  /// 0 only at the end.
  virtual int64_t read_some(void* target, int64_t count) = 0;

  std::string name_;
  int64_t remaining_;
};

/// A file, or a file's bytes in memory.
class RandomAccessSource : public Source {
 public:
  RandomAccessSource(std::string name, std::optional<int64_t> size)
      : Source(std::move(name), size.value_or(INT64_MAX)), size_(size) {}

  /// A pipe or a device has none, and can only be read in order.
  std::optional<int64_t> size() const { return size_; }
  /// Reads fewer than `count` bytes only at the end. Threads may call it at once, and it does not
  /// move the position of the reads in order.
  virtual int64_t read_at(int64_t offset, void* target, int64_t count) const = 0;

 private:
  std::optional<int64_t> size_;
};

class MemorySource final : public RandomAccessSource {
 public:
  MemorySource(std::string name, std::string_view bytes)
      : RandomAccessSource(std::move(name), std::ssize(bytes)), bytes_(bytes) {}

  int64_t read_at(int64_t offset, void* target, int64_t count) const override;

 private:
  int64_t read_some(void* target, int64_t count) override;

  std::string_view bytes_;
  int64_t position_ = 0;
};

inline bool is_gzip(std::string_view start) { return start.starts_with("\x1F\x8B"); }
/// The decompressed bytes of `compressed`, which must outlive the result.
std::unique_ptr<Source> gunzip(Source& compressed);

}  // namespace spool::detail::io
