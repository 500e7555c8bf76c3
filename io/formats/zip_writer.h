#pragma once

#include <spool/io/fs/sink.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace spool::detail::io {

/// Writes a zip archive of uncompressed members in one pass. libzip's writer seeks back to each
/// member's header, which an upload cannot do.
class ZipWriter {
 public:
  explicit ZipWriter(Sink& sink) : sink_(sink) {}

  /// A member that holds `pieces` one after another. `name` is UTF-8, of at most 65,535 bytes.
  void add(std::string_view name, std::initializer_list<std::string_view> pieces);
  void finish();

 private:
  Sink& sink_;
  std::string directory_;
  uint64_t count_ = 0;
};

}  // namespace spool::detail::io
