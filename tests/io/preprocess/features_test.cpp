#include <fmt/format.h>
#include <spool/ops/creation.h>
#include <tests/io/support.h>

#include <chrono>
#include <cmath>
#include <numbers>
#include <set>

using sp::Preprocessor;

namespace {

sp::Table rows_of(std::string header, int count, const std::function<std::string(int)>& row_at) {
  for (int i = 0; i < count; ++i) header.append("\n").append(row_at(i));
  return read(header);
}

/// From Monday, 1 January 2024.
std::string time_at(int hours) {
  using namespace std::chrono;
  const year_month_day date = sys_days(year(2024) / 1 / 1) + days(hours / 24);
  return fmt::format("{}-{:02}-{:02} {:02}:00", int{date.year()}, unsigned{date.month()},
                     unsigned{date.day()}, hours % 24);
}

}  // namespace

TEST_CASE("a date gives its trend and the cycles that it spans") {
  const auto encoding = [](int count, int hours_apart) {
    return Preprocessor::fit(rows_of("d", count, [&](int i) { return time_at(i * hours_apart); }))
        .describe()["encoding"]
        .text(0);
  };
  CHECK(encoding(5, 24) == "trend");
  CHECK(encoding(300, 24) == "trend, weekday");
  CHECK(encoding(60, 7 * 24) == "trend, year_cycle");
  CHECK(encoding(400, 24) == "trend, year_cycle, month, weekday");
  CHECK(encoding(48, 1) == "trend, day_cycle");
  CHECK(encoding(400, 1) == "trend, weekday, day_cycle, hour");

  const auto days = Preprocessor::fit(rows_of("d", 21, [](int i) { return time_at(24 * i); }));
  CHECK(days.feature_names() == Texts{"d_trend", "d_weekday_Mon", "d_weekday_Tue", "d_weekday_Wed",
                                      "d_weekday_Thu", "d_weekday_Fri", "d_weekday_Sat",
                                      "d_weekday_Sun"});
  CHECK(values(days.transform(read("d\n2024-01-11\nNA"))) ==
        Numbers{0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  // 21 days in a row have a variance of (21 * 21 - 1) / 12.
  CHECK(values(days.transform(read("d\n2024-02-11")))[0] ==
        doctest::Approx(31 / std::sqrt(440.0 / 12)));

  using enum sp::DateFeature;
  const sp::Table one = read("d\n2024-04-02 06:00");
  const auto chosen =
      Preprocessor::fit(one, {.date_features = {day_cycle, year_cycle, month, hour}});
  const Numbers row = values(Preprocessor::from_json(chosen.to_json()).transform(one));
  const Texts names = chosen.feature_names();
  const auto feature = [&](const char* name) {
    return row.at(std::find(names.begin(), names.end(), name) - names.begin());
  };
  CHECK(feature("d_day_cycle_sin") == 1);
  CHECK(feature("d_year_cycle_cos") ==
        doctest::Approx(std::cos(2 * std::numbers::pi * 92 / 365.25)));
  CHECK(feature("d_month_4") == 1);
  CHECK(feature("d_hour_6") == 1);
}

TEST_CASE("identifiers are left out, and measurements are not") {
  const auto is_left_out = [](const std::string& name, const auto& cell_at,
                              const sp::PreprocessorOptions& options = {.target = "y"}) {
    const sp::Table table = rows_of(name + ",x,y", 100, [&](int i) {
      return fmt::format("{},{},{}", cell_at(i), i % 3, i * 7 % 5);
    });
    return Preprocessor::fit(table, options).feature_names() == Texts{"x"};
  };
  const auto running = [](int i) { return i + 1; };
  const auto scattered = [](int i) { return 1000 + i * 7919 % 100'003; };
  const auto key = [](int i) { return fmt::format("k{}", i); };
  CHECK(is_left_out("name", key));
  for (const char* name : {"id", "PassengerId", "Unnamed: 0", "order_no", "listing"})
    CHECK(is_left_out(name, running));
  CHECK(is_left_out("user_id", scattered));
  CHECK(is_left_out("id", [](int i) { return i == 5 ? "" : std::to_string(i % 98); }));
  CHECK(is_left_out("account", [&](int i) { return 100'000'000 + scattered(i); }));
  for (const char* name : {"income", "price_index", "paid"})
    CHECK_FALSE(is_left_out(name, scattered));
  for (const char* name : {"day", "t"}) CHECK_FALSE(is_left_out(name, running));
  CHECK_FALSE(is_left_out("built", [](int i) { return 1900 + i; }));
  CHECK_FALSE(is_left_out("store_id", [](int i) { return i % 4; }));
  CHECK_FALSE(is_left_out("id", running, {.target = "y", .keep = {"id"}}));
  CHECK_FALSE(is_left_out("name", key, {.target = "y", .drop_identifiers = false}));
  for (const int vertex : {0, 50}) {
    const sp::Table related = rows_of("area,x,y", 100, [&](int i) {
      return fmt::format("{},1,{}", i, (i - vertex) * (i - vertex));
    });
    CHECK(Preprocessor::fit(related, {.target = "y"}).feature_names() == Texts{"area", "x"});
  }

  const auto fitted =
      Preprocessor::fit(rows_of("id,x", 10, [](int i) { return fmt::format("{},1", i); }));
  check_mentions(only(fitted.warnings()), {"\"id\"", "`keep`"});
  CHECK(cells(fitted.describe()["encoding"]) == "left out as an identifier|as it is");
  CHECK(values(Preprocessor::from_json(fitted.to_json()).transform(read("x\n5"))) == Numbers{5});
}

TEST_CASE("rare levels are pooled, and unseen ones join them") {
  const sp::Table products =
      rows_of("p", 5000, [](int i) { return fmt::format("p{}", i < 2500 ? i : i % 2); });
  const auto fitted = Preprocessor::fit(products);
  CHECK(fitted.feature_names() == Texts{"p_p0", "p_p1", "p_nan", "p_infrequent"});
  CHECK(fitted.describe()["encoding"].text(0) == "one-hot, 2498 rare levels pooled");
  check_mentions(only(fitted.warnings()), {"2498", "`max_levels`"});
  CHECK(values(Preprocessor::from_json(fitted.to_json()).transform(read("p\np1\np7\nnew\nNA"))) ==
        Numbers{0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 1, 0});

  const sp::Table few = read("w\na\nb\nb\nc\nc\nc");
  CHECK(Preprocessor::fit(few, {.max_levels = 1}).feature_names() ==
        Texts{"w_c", "w_nan", "w_infrequent"});
  CHECK(values(Preprocessor::fit(few, {.categorical = sp::Categorical::codes, .min_frequency = 2})
                   .transform(few)) == Numbers{3, 0, 0, 1, 1, 1});
}

TEST_CASE("no column loses its spread to float32") {
  const sp::Table seconds =
      rows_of("stamp,y", 200, [](int i) { return fmt::format("{},{}", 1'700'000'000 + i, i % 2); });
  const auto fitted =
      Preprocessor::from_json(Preprocessor::fit(seconds, {.target = "y"}).to_json());
  const Numbers feature = values(fitted.transform(seconds));
  CHECK(std::set(feature.begin(), feature.end()).size() == 200);
  CHECK(feature.back() == 199);
  CHECK(fitted.feature_names() == Texts{"stamp-1700000000"});
  CHECK(Preprocessor::fit(seconds, {.remove_offsets = false}).feature_names()[0] == "stamp");
  CHECK(Preprocessor::fit(read("a,b\n2020,123456789\n2021,987654321")).feature_names() ==
        Texts{"a", "b"});
  CHECK_REFUSED(Preprocessor::fit(seconds, {.target = "stamp"}), "\"stamp\"", "`dtype`");
  CHECK(values(Preprocessor::fit(seconds, {.target = "stamp", .dtype = sp::float64})
                   .transform_target(seconds))[1] == 1'700'000'001);
}
