#include <spool/tensor/errors/origin.h>
#include <spool/tensor/memory/storage.h>

#include <cstdint>
#include <mutex>

namespace spool::detail {
namespace {

struct LastWrite final : Annotation {
  /// Threads may write to different parts of one storage.
  std::mutex mutex;
  Origin origin;
  /// The version that this write made. A later write may have gone unrecorded.
  uint64_t version = 0;
};

}  // namespace

void note_write(Storage& storage, const Origin& origin) {
  if (!storage.was_saved()) return;
  auto& write = storage.annotation<LastWrite>();
  const std::lock_guard lock(write.mutex);
  write.origin = origin;
  write.version = storage.version();
}

Origin last_write(const Storage& storage) {
  if (auto* write = storage.find_annotation<LastWrite>()) {
    const std::lock_guard lock(write->mutex);
    if (write->version == storage.version()) return write->origin;
  }
  return {storage.last_writer()};
}

}  // namespace spool::detail
