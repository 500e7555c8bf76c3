#pragma once

#include <spool/spool.h>

#include <cmath>
#include <string>
#include <vector>

/// Houses made up from a formula, with gaps. Their prices have a noise of 12,000.
inline spool::Table synthetic_houses(int64_t count) {
  namespace sp = spool;
  const sp::Tensor rooms = sp::randint(1, 8, {count}, {.dtype = sp::float32});
  const sp::Tensor area = sp::round(20 + 18 * rooms + 40 * sp::rand({count}));
  const sp::Tensor age = sp::randint(0, 90, {count}, {.dtype = sp::float32});
  const sp::Tensor roof = sp::randint(0, 4, {count});
  const sp::Tensor district = sp::randint(0, 3, {count});

  const sp::Tensor price_of_a_metre = sp::tensor({2300, 1600, 1000})[district];
  const sp::Tensor price = 40000 + price_of_a_metre * area + 15000 * (roof == 0) - 400 * age +
                           sp::normal(0, 12000, {count});

  const auto with_gaps = [&](const std::string& name, const sp::Tensor& values, double share) {
    return sp::Column(name, values.masked_fill(sp::rand({count}) < share, NAN));
  };
  const auto named = [](const std::string& name, const sp::Tensor& codes,
                        const std::vector<std::string>& names) {
    std::vector<std::string> values;
    for (const int64_t code : codes.to_vector<int64_t>()) values.push_back(names[code]);
    return sp::Column(name, values);
  };
  return sp::Table({with_gaps("NumRooms", rooms, 0.1), with_gaps("Area", area, 0.02),
                    with_gaps("Age", age, 0.05),
                    named("RoofType", roof, {"Slate", "Tile", "Metal", ""}),
                    named("District", district, {"Centre", "Suburb", "Village"}),
                    sp::Column("Price", 100 * sp::round(price / 100))});
}
