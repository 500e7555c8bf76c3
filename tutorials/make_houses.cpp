// Writes a synthetic table of house prices, with gaps, for train_table to learn from.

#include <fmt/format.h>
#include <spool/spool.h>

#include <cmath>
#include <string>
#include <vector>

namespace sp = spool;

namespace {

constexpr int64_t houses = 1000;

/// A column with about this share of its values missing.
sp::Column with_gaps(const std::string& name, const sp::Tensor& values, double share) {
  return {name, values.masked_fill(sp::rand({houses}) < share, NAN)};
}

sp::Column named(const std::string& name, const sp::Tensor& codes,
                 const std::vector<std::string>& names) {
  std::vector<std::string> values;
  for (const int64_t code : codes.to_vector<int64_t>()) values.push_back(names[code]);
  return {name, values};
}

sp::Table make_houses() {
  sp::manual_seed(0);
  const sp::Tensor rooms = sp::randint(1, 8, {houses}, {.dtype = sp::float32});
  const sp::Tensor area = sp::round(20 + 18 * rooms + 40 * sp::rand({houses}));
  const sp::Tensor age = sp::randint(0, 90, {houses}, {.dtype = sp::float32});
  const sp::Tensor roof = sp::randint(0, 4, {houses});
  const sp::Tensor district = sp::randint(0, 3, {houses});

  const sp::Tensor price_of_a_metre = sp::tensor({2300, 1600, 1000})[district];
  const sp::Tensor price = 40000 + price_of_a_metre * area + 15000 * (roof == 0) - 400 * age +
                           sp::normal(0, 12000, {houses});
  return sp::Table({with_gaps("NumRooms", rooms, 0.1), with_gaps("Area", area, 0.02),
                    with_gaps("Age", age, 0.05),
                    named("RoofType", roof, {"Slate", "Tile", "Metal", ""}),
                    named("District", district, {"Centre", "Suburb", "Village"}),
                    sp::Column("Price", 100 * sp::round(price / 100))});
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string path = argc > 1 ? argv[1] : "synthetic_houses.csv";
  sp::write_csv(path, make_houses());
  fmt::print("wrote {} synthetic houses, made up from a formula, to {}\n", houses, path);
} catch (const sp::Error& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
