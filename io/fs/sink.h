#pragma once

// Where bytes are written: to memory, or to a file that appears whole or not at all.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace spool::detail::io {

class Sink {
 public:
  explicit Sink(std::string name) : name_(std::move(name)) {}
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  /// The prefix of error messages.
  const std::string& name() const { return name_; }
  int64_t position() const { return position_; }
  int64_t size() const { return size_; }
  /// A zip writer goes back to fill in sizes.
  void seek(int64_t position) { position_ = position; }
  void write(std::string_view bytes);

 private:
  virtual void write_at(int64_t offset, std::string_view bytes) = 0;

  std::string name_;
  int64_t position_ = 0;
  int64_t size_ = 0;
};

class MemorySink final : public Sink {
 public:
  using Sink::Sink;
  std::string take() { return std::move(bytes_); }

 private:
  void write_at(int64_t offset, std::string_view bytes) override;

  std::string bytes_;
};

/// Writes a temporary file in the folder of `path`. Unless `commit` succeeds, the old file stays.
class AtomicFile final : public Sink {
 public:
  explicit AtomicFile(const std::string& path);
  ~AtomicFile() override;

  /// Flushes the bytes to the disk and puts them in place of the old file.
  void commit();

 private:
  void write_at(int64_t offset, std::string_view bytes) override;
  [[noreturn]] void refuse() const;

  std::string target_;
  std::string folder_;
  std::string temp_path_;
  int descriptor_ = -1;
};

}  // namespace spool::detail::io
