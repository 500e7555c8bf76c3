// Chapter 3. Tables: from a CSV file with gaps to tensors
//
// Data seldom arrives as a tensor. It comes as a table, with words among the numbers and with cells
// left empty. We clean one by hand, to see each decision, and then have it done in one call.

#include <fstream>
#include <sstream>

#include "support/book.h"

namespace {

constexpr const char* flats_csv = R"(Rooms,Floor,Heating,Rent
2,1,gas,640
NA,3,electric,720
4,,gas,1150
3,2,,890
3,6,gas,980
)";

constexpr const char* sales_csv = R"(# From the till
Day;Price;Discount
12.01.2024;3,50 €;12,5%
13.01.2024;1.200,00 €;0%
15.01.2024;46,50 €;5%
Total;1.250,00 €;
)";

sp::Table read_flats(const std::string& path) {
  section("Reading");
  say("Here is a file of five flats, made up for the purpose:");
  fmt::print("{}", flats_csv);
  std::ofstream(path) << flats_csv;

  say("read_csv works out the delimiter and the type of each column. It takes an empty cell, NA "
      "and the like for missing values.");
  RUN(const sp::Table flats = sp::read_csv(path));
  SHOW(flats);
  SHOW(flats.num_rows()).is(5);
  SHOW(flats["Rooms"].missing_count()).is(1);
  SHOW(flats["Rooms"].mean()).is(3);
  SHOW(flats["Heating"].categories()).is("electric, gas");
  SHOW(flats.describe());
  REFUSED(flats["Rnet"], "Rent");
  return flats;
}

sp::Table split(const sp::Table& flats) {
  section("Inputs and targets");
  say("The rent is what we want to predict, and the rest is what we may predict it from. A table "
      "never changes: each operation returns a new one.");
  RUN(const sp::Table inputs = flats.drop({"Rent"}));
  RUN(const sp::Tensor targets = flats["Rent"].to_tensor());
  SHOW(inputs.column_names()).is("Rooms, Floor, Heating");
  SHOW(targets).is({640, 720, 1150, 890, 980});
  return inputs;
}

void drop_or_impute(const sp::Table& flats) {
  section("Dropping or imputing");
  say("A gap would become NaN, and NaN spreads through all arithmetic. The simplest fix is to drop "
      "the rows, or the columns, that have gaps. Here three empty cells cost most of the table. "
      "(Drop rows before you split off the targets, so that the two stay in step.)");
  SHOW(flats.dropna().num_rows()).is(2);
  SHOW(flats.dropna({.subset = {"Rooms"}}).num_rows()).is(4);
  SHOW(flats.dropna({.axis = 1}).column_names()).is("Rent");

  say("The other fix is to impute: to fill each gap with a fair guess.");
  RUN(sp::Table filled = flats.fillna("Rooms", flats["Rooms"].mean()));
  RUN(filled = filled.fillna("Floor", flats["Floor"].median()));
  RUN(filled = filled.fillna("Heating", "unknown"));
  SHOW(filled);
  CHECK(filled.dropna().num_rows() == 5 && filled["Floor"].number(2) == 2.5);
}

void convert(const sp::Table& inputs) {
  section("Converting");
  say("Numeric columns convert as they are. Words do not.");
  SHOW(inputs.select({"Rooms", "Floor"}).head(3).to_tensor()).is({{2, 1}, {NAN, 3}, {4, NAN}});
  REFUSED(inputs.to_tensor(), "Heating");

  say("A Preprocessor both imputes and converts. It fills the numeric gaps, by default with the "
      "mean. It one-hot encodes the words: each gets a column that is 1 in the rows that have it. "
      "A missing word gets a column too.");
  RUN(const auto preprocessor = sp::Preprocessor::fit(inputs));
  SHOW(preprocessor.feature_names()).is("Rooms, Floor, Heating_electric, Heating_gas, Heating_nan");
  SHOW(preprocessor.transform(inputs))
      .is({{2, 1, 0, 1, 0}, {3, 3, 1, 0, 0}, {4, 3, 0, 1, 0}, {3, 2, 0, 0, 1}, {3, 6, 0, 1, 0}});

  say("It remembers what it learned. Later rows get the same columns and the same fill values, "
      "even if their file has its columns in another order. A word that it has not seen causes a "
      "warning.");
  RUN(std::istringstream later("Heating,Rooms,Floor\nelectric,NA,0\nwood,5,1\n"));
  SHOW(preprocessor.transform(sp::read_csv(later))).is({{3, 0, 1, 0, 0}, {5, 1, 0, 0, 0}});
  SHOW(preprocessor.warnings().at(0));
}

void in_one_call(const std::string& path) {
  section("All in one call");
  say("load_csv reads, splits, imputes and converts.");
  RUN(const auto [X, y, preprocessor] = sp::load_csv(path, {.target = "Rent"}));
  SHOW(X.shape()).is("[5, 5]");
  SHOW(y).is({640, 720, 1150, 890, 980});
  SHOW(preprocessor.describe());
}

void as_people_save_them() {
  section("Dates, money and notes");
  say("Files from a spreadsheet are seldom so tidy. This one has a comment, dates with the day "
      "first, euros, percentages and a row of totals.");
  fmt::print("{}", sales_csv);
  RUN(std::istringstream file(sales_csv));
  RUN(const sp::Table sales = sp::read_csv(file));
  SHOW(sales);
  SHOW(sales["Price"].to_tensor()).is({3.5, 1200, 46.5});
  SHOW(sales["Discount"].number(0)).is(0.125);
  say("Whatever the reader leaves out or has to guess, it reports, with the option that overrules "
      "it.");
  SHOW(sales.warnings().at(1));

  say("A date has parts, and map makes a new column from any other. Monday is 0.");
  SHOW(sales["Day"].weekday().to_tensor()).is({4, 5, 0});
  RUN(const sp::Column weekend = sales["Day"].weekday().map([](double day) { return day >= 5; }));
  SHOW(weekend.to_tensor()).is({0, 1, 0});

  say("A Preprocessor turns a date into a trend, a number that grows with time. If the rows cover "
      "enough time, it adds the weekday, the season and the hour. These three days do not.");
  SHOW(sp::Preprocessor::fit(sales).feature_names()).is("Day_trend, Price, Discount");
}

void chapter() {
  const std::string path = book::output_path("flats.csv");
  const sp::Table flats = read_flats(path);
  const sp::Table inputs = split(flats);
  drop_or_impute(flats);
  convert(inputs);
  in_one_call(path);
  as_people_save_them();

  section("Exercises");
  exercise(
      "Fill the gap in Rooms with 1, and that in Heating with gas. Predict how the matrix from the "
      "Preprocessor changes, and then check.");
  exercise(
      "Use map to make a column that is 1 where a flat is above the second floor. What does it "
      "hold where the floor is missing?");
  exercise(
      "Change one rent in flats_csv to NA. What does load_csv do with that row, and why would "
      "imputing it be a mistake?");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter); }
