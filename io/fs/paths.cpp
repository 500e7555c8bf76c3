#include <spool/io/fs/local.h>
#include <spool/io/fs/paths.h>
#include <spool/io/fs/remote/s3.h>
#include <spool/io/fs/remote/url.h>
#include <spool/io/fs/remote/webhdfs.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

namespace spool::detail::io {

std::string shown_path(const std::string& path) {
  const std::size_t query = path.find('?');
  return is_url(path) && query != std::string::npos ? path.substr(0, query) + "?..." : path;
}

void check_path(const std::string& path) {
  if (is_url(path)) parse_remote_path(path);
  if (path.empty() || path.find('\0') != std::string::npos) {
    fail("{} is not the path of a file", shown(shown_path(path)));
  }
  // Hadoop would replace the other bytes, so that two names could mean one file.
  if (is_url(path) && !is_valid_text(path))
    fail("{} is not UTF-8 text; convert it", shown(shown_path(path)));
}

std::unique_ptr<RandomAccessSource> open_source(const std::string& path) {
  check_path(path);
  if (!is_url(path)) return open_local_source(path);
  const RemotePath remote = parse_remote_path(path);
  return remote.scheme == Scheme::s3 ? open_s3_source(remote) : open_hdfs_source(remote);
}

std::unique_ptr<AtomicSink> open_sink(const std::string& path) {
  check_path(path);
  if (!is_url(path)) return open_local_sink(path);
  const RemotePath remote = parse_remote_path(path);
  return remote.scheme == Scheme::s3 ? open_s3_sink(remote) : open_hdfs_sink(remote);
}

std::string sibling_path(const std::string& path, const std::string& name) {
  const std::string relative = normalize_path(name).value_or("");
  if (relative.empty() || name.starts_with('/') || is_url(name) ||
      name.find('\0') != std::string::npos) {
    fail("{}: it lists {}, which is not a file inside its folder; list each by a relative name",
         shown_path(path), shown(shown_path(name)));
  }
  return path.substr(0, path.rfind('/') + 1) + relative;
}

}  // namespace spool::detail::io
