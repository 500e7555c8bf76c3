#include <fcntl.h>
#include <spool/io/fs/sink.h>
#include <spool/tensor/fail.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>

namespace spool::detail::io {
namespace {

/// With its final slash.
std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

/// A rename would replace a link, where a plain write goes through it.
std::string follow_links(std::string path) {
  constexpr int max_links = 40;
  for (int i = 0; i < max_links; ++i) {
    std::string link(PATH_MAX, '\0');
    const ssize_t length = ::readlink(path.c_str(), link.data(), link.size());
    if (length <= 0) break;
    link.resize(length);
    path = link[0] == '/' ? link : folder_of(path) + link;
  }
  return path;
}

}  // namespace

void Sink::write(std::string_view bytes) {
  write_at(position_, bytes);
  position_ += std::ssize(bytes);
  size_ = std::max(size_, position_);
}

void MemorySink::write_at(int64_t offset, std::string_view bytes) {
  bytes_.replace(offset, bytes.size(), bytes);
}

AtomicFile::AtomicFile(const std::string& path)
    : Sink(path), target_(follow_links(path)), folder_(folder_of(target_)) {
  struct stat old {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    fail("{}: cannot write it: it is a folder, a pipe or a device; name a regular file", path);
  }
  if (exists ? ::access(path.c_str(), W_OK) != 0 : errno != ENOENT) refuse();

  static std::atomic<uint64_t> temp_count{0};
  const mode_t mode = exists ? old.st_mode & 0777 : 0666;
  while (descriptor_ < 0) {
    temp_path_ = fmt::format("{}.spool-{}-{}.tmp", folder_, ::getpid(), temp_count++);
    descriptor_ = ::open(temp_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor_ < 0 && errno != EEXIST) refuse();
  }
  // The umask may have narrowed the old file's permissions.
  if (exists) ::fchmod(descriptor_, mode);
}

AtomicFile::~AtomicFile() {
  ::close(descriptor_);
  if (!temp_path_.empty()) ::unlink(temp_path_.c_str());
}

void AtomicFile::commit() {
  if (::fsync(descriptor_) != 0 || std::rename(temp_path_.c_str(), target_.c_str()) != 0) refuse();
  temp_path_.clear();
  // The new name survives a power failure only once the folder is flushed too.
  const int folder = ::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  const int error = ::fsync(folder) == 0 ? 0 : errno;
  ::close(folder);
  if (error != 0 && error != EINVAL) {
    fail("{}: it was written, but its folder could not be flushed to the disk: {}", name(),
         std::strerror(error));
  }
}

void AtomicFile::write_at(int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t count = std::min<std::size_t>(bytes.size(), 1 << 30);
    const ssize_t written = ::pwrite(descriptor_, bytes.data(), count, offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) refuse();
    bytes.remove_prefix(written);
    offset += written;
  }
}

void AtomicFile::refuse() const {
  fail("{}: cannot write it: {}; nothing was changed", name(), std::strerror(errno));
}

}  // namespace spool::detail::io
