#include <spool/io/fs/local.h>
#include <spool/io/fs/paths.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

namespace spool::detail::io {
namespace {

bool is_url(const std::string& path) {
  const std::size_t scheme_end = path.find("://");
  return scheme_end != std::string::npos && path.find('/') > scheme_end;
}

void check_path(const std::string& path, std::string_view in_memory) {
  if (is_url(path)) {
    fail("{}: this is a URL, and spool opens only local files; move the bytes yourself and use {}",
         path, in_memory);
  }
  if (path.empty() || path.find('\0') != std::string::npos) {
    fail("{} is not the path of a file", shown(path));
  }
}

}  // namespace

std::unique_ptr<RandomAccessSource> open_source(const std::string& path) {
  check_path(path, "deserialize(bytes) or read_csv(stream)");
  return open_local_source(path);
}

std::unique_ptr<AtomicSink> open_sink(const std::string& path) {
  check_path(path, "serialize(tensors) or write_csv(stream, table)");
  return open_local_sink(path);
}

std::string sibling_path(const std::string& path, const std::string& name) {
  if (name.empty() || name.starts_with('/') || is_url(name) ||
      name.find('\0') != std::string::npos ||
      fmt::format("/{}/", name).find("/../") != std::string::npos) {
    fail("{}: it lists {}, which is not a file inside its folder; list each by a relative name",
         path, shown(name));
  }
  return path.substr(0, path.rfind('/') + 1) + name;
}

}  // namespace spool::detail::io
