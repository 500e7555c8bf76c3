// Writes a synthetic table of house prices, with gaps, for `spool train` to learn from.

#include <fmt/format.h>
#include <spool/spool.h>

#include <string>

#include "support/houses.h"

namespace sp = spool;

int main(int argc, char** argv) try {
  constexpr int64_t houses = 1000;
  const std::string path = argc > 1 ? argv[1] : "synthetic_houses.csv";
  sp::manual_seed(0);
  sp::write_csv(path, synthetic_houses(houses));
  fmt::print("wrote {} synthetic houses, made up from a formula, to {}\n", houses, path);
} catch (const sp::Error& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
