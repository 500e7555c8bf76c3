#pragma once

// Text from a small grammar, for a language model that was given no file.

#include <fmt/format.h>
#include <spool/spool.h>

#include <array>
#include <cmath>
#include <string>
#include <vector>

struct Stories {
  /// The characters' code points.
  spool::Tensor text;
  /// The grammar's entropy per character, in nats. On average no model has a lower loss.
  double entropy;
};

/// `count` lines such as "Ada saw the old fox by the mill, and the fox ran off.", the same on every
/// call. Each line names its animal twice, so predicting it well takes a long context.
inline Stories make_stories(int count) {
  using Words = std::array<const char*, 8>;
  constexpr Words names = {"Ada", "Boris", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana"};
  constexpr Words verbs = {"saw", "fed", "met", "heard", "drew", "called", "chased", "woke"};
  constexpr Words adjectives = {"old", "shy", "brown", "tiny", "wet", "proud", "lazy", "hungry"};
  constexpr Words animals = {"fox", "goat", "heron", "otter", "mule", "crow", "toad", "badger"};
  constexpr Words places = {"mill", "river", "gate", "barn", "well", "bridge", "pond", "inn"};
  constexpr Words endings = {"ran off", "sat down",  "hid",   "stared",
                             "yawned",  "came near", "froze", "went home"};

  spool::Generator generator(0);
  double total_entropy = 0;
  const auto pick = [&](const Words& words) {
    total_entropy += std::log(words.size());
    return words[spool::randint(0, std::ssize(words), {}, generator).item<int64_t>()];
  };
  std::string text;
  for (int line = 0; line < count; ++line) {
    // Braces fix the order of the draws, which a function's arguments would not.
    const std::array words = {pick(names),   pick(verbs),  pick(adjectives),
                              pick(animals), pick(places), pick(endings)};
    text += fmt::format("{0} {1} the {2} {3} by the {4}, and the {3} {5}.\n", words[0], words[1],
                        words[2], words[3], words[4], words[5]);
  }
  return {spool::tensor(std::vector<int32_t>(text.begin(), text.end())),
          total_entropy / static_cast<double>(text.size())};
}
