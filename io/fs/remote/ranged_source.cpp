#include <spool/io/fs/remote/ranged_source.h>
#include <spool/tensor/fail.h>

#include <algorithm>

namespace spool::detail::io {
namespace {

constexpr int64_t min_block_size = 64 << 10;
constexpr int64_t max_block_size = 4 << 20;
/// A zip reader goes back and forth between the directory and the members.
constexpr std::size_t max_blocks = 3;

}  // namespace

RangedSource::RangedSource(std::string name, int64_t size, Fetch fetch, std::string start)
    : RandomAccessSource(std::move(name), size),
      fetch_(std::move(fetch)),
      block_size_(first_block_size / 2),
      last_fetch_end_(std::ssize(start)) {
  blocks_.push_back({0, std::move(start)});
}

int64_t RangedSource::read_at(int64_t offset, void* target, int64_t count) const {
  count = std::max<int64_t>(0, std::min(count, *size() - offset));
  for (std::span<char> rest(static_cast<char*>(target), count); !rest.empty();) {
    rest = rest.subspan(read_part(offset + count - std::ssize(rest), rest));
  }
  return count;
}

int64_t RangedSource::read_some(void* target, int64_t count) {
  const int64_t got = read_at(position_, target, count);
  position_ += got;
  return got;
}

int64_t RangedSource::read_part(int64_t offset, std::span<char> target) const {
  std::unique_lock lock(mutex_);
  const auto cached = std::ranges::find_if(blocks_, [&](const Block& block) {
    return offset >= block.offset && offset - block.offset < std::ssize(block.bytes);
  });
  if (cached != blocks_.end()) {
    blocks_.splice(blocks_.begin(), blocks_, cached);
  } else {
    const bool is_in_order = offset >= last_fetch_end_ && offset - last_fetch_end_ < min_block_size;
    block_size_ = is_in_order ? std::min(2 * block_size_, max_block_size) : min_block_size;
    const int64_t block_size = std::min(block_size_, *size() - offset);
    last_fetch_end_ = offset + std::max(block_size, std::ssize(target));
    if (std::ssize(target) >= block_size) {
      lock.unlock();
      return fetch_(offset, target);
    }
    if (blocks_.size() == max_blocks) blocks_.pop_back();
    std::string bytes(block_size, '\0');
    bytes.resize(fetch_(offset, bytes));
    last_fetch_end_ = offset + std::ssize(bytes);
    blocks_.push_front({offset, std::move(bytes)});
  }
  const Block& block = blocks_.front();
  return static_cast<int64_t>(
      block.bytes.copy(target.data(), target.size(), offset - block.offset));
}

void refuse_changed_file(const std::string& name) {
  fail("{}: it changed or was removed while it was read; load it again", name);
}

}  // namespace spool::detail::io
