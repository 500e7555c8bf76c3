#pragma once

// Files on this machine. The rest of the library opens them through paths.h.

#include <spool/io/fs/sink.h>
#include <spool/io/fs/source.h>

#include <memory>
#include <string>

namespace spool::detail::io {

std::unique_ptr<RandomAccessSource> open_local_source(const std::string& path);
std::unique_ptr<AtomicSink> open_local_sink(const std::string& path);

/// A file in TMPDIR that has no name, so that not even a kill leaves it behind.
class ScratchFile final : public Sink {
 public:
  explicit ScratchFile(std::string name);
  ~ScratchFile() override;

  /// What was written. Call it once, after the last write.
  std::unique_ptr<RandomAccessSource> read_back();

 private:
  void append(std::string_view bytes) override;
  [[noreturn]] void refuse() const;

  std::string folder_;
  int descriptor_;
};

}  // namespace spool::detail::io
