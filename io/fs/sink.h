#pragma once

// Bytes that are written in order: to memory, or to a file that appears whole or not at all.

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
  /// The bytes written so far.
  int64_t size() const { return size_; }
  void write(std::string_view bytes) {
    append(bytes);
    size_ += std::ssize(bytes);
  }

 private:
  virtual void append(std::string_view bytes) = 0;

  std::string name_;
  int64_t size_ = 0;
};

class MemorySink final : public Sink {
 public:
  using Sink::Sink;
  std::string take() { return std::move(bytes_); }

 private:
  void append(std::string_view bytes) override { bytes_ += bytes; }

  std::string bytes_;
};

/// Unless `commit` succeeds, the old file stays and the destructor removes what was written.
class AtomicSink : public Sink {
 public:
  using Sink::Sink;
  /// Makes the bytes durable and puts them in place of the old file.
  virtual void commit() = 0;
};

}  // namespace spool::detail::io
