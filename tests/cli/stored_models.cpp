// Models that a release saved, with what it predicted. They are never written again.

#include <fmt/format.h>
#include <tests/cli/command.h>

TEST_CASE("predict gives the same with a model of version 1") {
  const Shell shell;
  for (const char* model : {"regressor", "classifier"}) {
    const std::string stem = fmt::format(STORED "{}_1", model);
    const sp::Table actual =
        read(shell.output("spool predict '" + stem + ".safetensors' '" STORED "model_rows.csv'"));
    const sp::Table expected = sp::read_csv(stem + ".csv");
    REQUIRE(actual.column_names() == expected.column_names());
    for (const sp::Column& column : expected.columns()) {
      INFO(model, ": ", column.name());
      const sp::Column got = actual[column.name()];
      if (column.type() == sp::ColumnType::real) {
        CHECK(sp::allclose(got.to_tensor(), column.to_tensor(), {.rtol = 1e-4, .equal_nan = true}));
      } else {
        CHECK(cells(got) == cells(column));
      }
    }
  }
}
