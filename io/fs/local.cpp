#include <fcntl.h>
#include <spool/io/fs/local.h>
#include <spool/tensor/fail.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace spool::detail::io {
namespace {

constexpr int64_t max_transfer_bytes = int64_t{1} << 30;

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

/// On failure errno says why.
bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        ::write(descriptor, bytes.data(), std::min(std::ssize(bytes), max_transfer_bytes));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

class FileSource final : public RandomAccessSource {
 public:
  FileSource(const std::string& path, int descriptor, std::optional<int64_t> size)
      : RandomAccessSource(path, size), descriptor_(descriptor) {}
  ~FileSource() override { ::close(descriptor_); }

  int64_t read_at(int64_t offset, void* target, int64_t count) const override {
    int64_t done = 0;
    while (done < count) {
      const int64_t got = ::pread(descriptor_, static_cast<char*>(target) + done,
                                  std::min(count - done, max_transfer_bytes), offset + done);
      if (got == 0) break;
      if (got < 0 && errno != EINTR) refuse();
      done += std::max<int64_t>(got, 0);
    }
    return done;
  }

 private:
  int64_t read_some(void* target, int64_t count) override {
    while (true) {
      const int64_t got = ::read(descriptor_, target, count);
      if (got >= 0) return got;
      if (errno != EINTR) refuse();
    }
  }
  [[noreturn]] void refuse() const { fail("{}: cannot read it: {}", name(), std::strerror(errno)); }

  int descriptor_;
};

/// Writes a temporary file in the folder of `path`, and renames it.
class AtomicFile final : public AtomicSink {
 public:
  explicit AtomicFile(const std::string& path);
  ~AtomicFile() override;

  void commit() override;

 private:
  void append(std::string_view bytes) override;
  [[noreturn]] void refuse() const;

  std::string target_;
  std::string folder_;
  std::string temp_path_;
  int descriptor_ = -1;
};

AtomicFile::AtomicFile(const std::string& path)
    : AtomicSink(path), target_(follow_links(path)), folder_(folder_of(target_)) {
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

void AtomicFile::append(std::string_view bytes) {
  if (!write_all(descriptor_, bytes)) refuse();
}

void AtomicFile::refuse() const {
  fail("{}: cannot write it: {}; nothing was changed", name(), std::strerror(errno));
}

}  // namespace

std::unique_ptr<RandomAccessSource> open_local_source(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail("{}: cannot open it: {}", path, std::strerror(errno));
  std::optional<int64_t> size;
  if (struct stat status{}; ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
    size = status.st_size;
  }
  return std::make_unique<FileSource>(path, descriptor, size);
}

std::unique_ptr<AtomicSink> open_local_sink(const std::string& path) {
  return std::make_unique<AtomicFile>(path);
}

ScratchFile::ScratchFile(std::string name) : Sink(std::move(name)) {
  const char* const chosen = std::getenv("TMPDIR");
  folder_ = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  std::string path = folder_ + "/spool-XXXXXX";
  descriptor_ = ::mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) refuse();
  ::unlink(path.c_str());
}

ScratchFile::~ScratchFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::unique_ptr<RandomAccessSource> ScratchFile::read_back() {
  ::lseek(descriptor_, 0, SEEK_SET);
  return std::make_unique<FileSource>(name(), std::exchange(descriptor_, -1), size());
}

void ScratchFile::append(std::string_view bytes) {
  if (!write_all(descriptor_, bytes)) refuse();
}

void ScratchFile::refuse() const {
  fail("{}: cannot keep a copy in {} until it is uploaded: {}; set TMPDIR to a folder with room",
       name(), folder_, std::strerror(errno));
}

}  // namespace spool::detail::io
