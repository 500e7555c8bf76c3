#include <spool/tensor/memory/guarded_memory.h>
#include <spool/tensor/platform.h>
#include <spool/tensor/rounding.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace spool::detail {
namespace {

/// Not 0xFF, so that copying unwritten elements out of bounds is detected too.
constexpr int guard_byte = 0xFD;

/// A mapping is a guard page, `usable` bytes with the block at `lead` in them, and a guard page.
struct Mapping {
  explicit Mapping(int64_t bytes)
      : usable(round_up(bytes, page)), lead(usable - round_up(bytes, 64)) {}
  int64_t size() const { return usable + 2 * page; }

  int64_t page = sysconf(_SC_PAGESIZE);
  int64_t usable;
  int64_t lead;
};

}  // namespace

bool guards_memory() {
  static const bool is_on = [] {
    const char* setting = std::getenv("SPOOL_GUARD_MEMORY");
    return setting != nullptr && std::string_view(setting) == "1";
  }();
  return is_on;
}

std::byte* allocate_guarded(int64_t bytes) {
  if (bytes > INT64_MAX / 2) return nullptr;
  const Mapping mapping(bytes);
  void* start = mmap(nullptr, mapping.size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  std::byte* usable = static_cast<std::byte*>(start) + mapping.page;
  if (mprotect(usable, mapping.usable, PROT_READ | PROT_WRITE) != 0) {
    munmap(start, mapping.size());
    return nullptr;
  }
  platform::ask_for_huge_pages(usable, mapping.usable);
  platform::populate_pages(usable, mapping.usable);
  std::byte* block = usable + mapping.lead;
  std::memset(usable, guard_byte, mapping.lead);
  std::memset(block, 0xFF, bytes);
  std::memset(block + bytes, guard_byte, mapping.usable - mapping.lead - bytes);
  return block;
}

void release_guarded(std::byte* block, int64_t bytes) noexcept {
  const Mapping mapping(bytes);
  std::byte* usable = block - mapping.lead;
  const auto check = [&](const std::byte* begin, const std::byte* end) {
    const std::byte* written =
        std::find_if(begin, end, [](std::byte each) { return each != std::byte{guard_byte}; });
    if (written == end) return;
    std::fprintf(stderr, "spool: a block of %" PRId64 " bytes was written at offset %td\n", bytes,
                 written - block);
    std::abort();
  };
  check(usable, block);
  check(block + bytes, usable + mapping.usable);
  munmap(usable - mapping.page, mapping.size());
}

}  // namespace spool::detail
