#pragma once

#include <spool/io/csv/cells.h>
#include <spool/tensor/error.h>

#include <bit>
#include <cstring>
#include <utility>

namespace spool::detail::io {

/// Dictionary encoding: gives each distinct cell text of a column a code.
class Dictionary {
 public:
  std::vector<Word> words;

  int32_t code_of(std::string_view cell) {
    if (2 * words.size() >= slots_.size()) grow();
    const uint64_t hash = hash_of(cell);
    for (uint64_t i = hash >> shift_;; i = (i + 1) & (slots_.size() - 1)) {
      Slot& slot = slots_[i];
      if (slot.code == missing_code) {
        slot = {hash, static_cast<int32_t>(words.size())};
        words.push_back({cell, 1});
        return slot.code;
      }
      if (slot.hash != hash) continue;
      // The hashes of cells of up to 8 bytes never collide.
      Word& word = words[slot.code];
      if ((cell.size() <= 8 && word.cell.size() <= 8) || word.cell == cell) {
        ++word.count;
        return slot.code;
      }
    }
  }

 private:
  struct Slot {
    uint64_t hash = 0;
    int32_t code = missing_code;
  };

  /// It reads into the text's padding.
  static uint64_t hash_of(std::string_view cell) {
    constexpr uint64_t odd = 0x9E3779B97F4A7C15;
    uint64_t hash = 0;
    for (std::size_t i = 0; i < cell.size(); i += 8) {
      uint64_t bytes = 0;
      std::memcpy(&bytes, cell.data() + i, 8);
      if (cell.size() - i < 8) bytes &= (uint64_t{1} << 8 * (cell.size() - i)) - 1;
      hash = (hash ^ bytes) * odd;
      hash = (hash ^ hash >> 32) * odd;
    }
    return hash;
  }

  void grow() {
    if (words.size() >= INT32_MAX / 2) throw OutOfMemory("a column has too many distinct values");
    const std::vector<Slot> old = std::exchange(slots_, {});
    slots_.resize(std::max<std::size_t>(2 * old.size(), 4));
    shift_ = 64 - std::countr_zero(slots_.size());
    for (const Slot& slot : old) {
      if (slot.code == missing_code) continue;
      uint64_t i = slot.hash >> shift_;
      while (slots_[i].code != missing_code) i = (i + 1) & (slots_.size() - 1);
      slots_[i] = slot;
    }
  }

  std::vector<Slot> slots_;
  int shift_ = 0;
};

}  // namespace spool::detail::io
