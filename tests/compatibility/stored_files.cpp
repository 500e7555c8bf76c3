// Files that releases wrote, one of each version of spool's own formats. Every later release must
// read them, so they are never written again: a new version of a format adds a file.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <cmath>
#include <fstream>
#include <iterator>

namespace sp = spool;

namespace {

using Names = std::vector<std::string>;

/// A run with every kind of state: one optimiser of each kind, a schedule, a loader, a generator
/// and a counter.
struct Run {
  Run() {
    const sp::NoGrad guard;
    net.weight.copy_(sp::tensor({{0.5, -0.25}}));
    net.bias.fill_(0.125);
  }

  void step() {
    auto [X, y] = loader.next();
    sp::nn::zero_grad(net);
    sp::mse_loss(net(X + sp::rand(X.shape(), noise)), y + sp::rand(y.shape())).backward();
    for (sp::optim::Optimizer* optimizer : optimizers) optimizer->step();
    schedule.step();
    ++steps;
  }

  std::vector<sp::nn::CheckpointPart> parts() {
    return {{"sgd", sgd},     {"adagrad", adagrad}, {"rmsprop", rmsprop},   {"adadelta", adadelta},
            {"adam", adam},   {"adamw", adamw},     {"schedule", schedule}, {"loader", loader},
            {"noise", noise}, {"steps", steps}};
  }

  sp::nn::Linear net{2, 1};
  std::vector<sp::Tensor> weights = sp::nn::parameters(net);
  sp::optim::SGD sgd{weights, {.momentum = 0.9}};
  sp::optim::Adagrad adagrad{weights};
  sp::optim::RMSprop rmsprop{weights, {.momentum = 0.5, .centered = true}};
  sp::optim::Adadelta adadelta{weights};
  sp::optim::Adam adam{weights, {.amsgrad = true}};
  sp::optim::AdamW adamw{weights};
  std::vector<sp::optim::Optimizer*> optimizers{&sgd, &adagrad, &rmsprop, &adadelta, &adam, &adamw};
  sp::optim::StepLR schedule{sgd, 2, 0.5};
  sp::nn::DataLoader<2> loader{{sp::arange(16.0).reshape({8, 2}), sp::arange(8.0).reshape({8, 1})},
                               {.batch_size = 2, .shuffle = true, .seed = 7}};
  sp::Generator noise{11};
  int64_t steps = 0;
};

void check_same(const sp::TensorMap& actual, const sp::TensorMap& expected) {
  REQUIRE(actual.names() == expected.names());
  for (const std::string& name : expected.names()) {
    CAPTURE(name);
    const sp::Tensor& a = actual.at(name);
    const sp::Tensor& b = expected.at(name);
    CHECK(a.dtype() == b.dtype());
    CHECK(a.shape() == b.shape());
    CHECK((a.is_floating_point() ? sp::allclose(a, b, {.rtol = 1e-4}) : sp::equal(a, b)));
  }
}

/// All that a run holds after `steps` more steps.
sp::TensorMap state_after(Run& run, int steps) {
  for (int step = 0; step < steps; ++step) run.step();
  sp::TensorMap state = sp::nn::state_dict(run.net);
  state.insert("default_generator", sp::default_generator().get_state());
  for (const sp::nn::CheckpointPart& part : run.parts()) {
    for (const auto& [key, tensor] : part.get()) state.insert(part.name + "/" + key, tensor);
  }
  return state;
}

sp::Preprocessor stored_preprocessor(const std::string& name) {
  std::ifstream file(STORED + name);
  return sp::Preprocessor::from_json(
      std::string(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>()));
}

}  // namespace

TEST_CASE("a checkpoint of version 1, saved after three steps, resumes like an uninterrupted run") {
  for (const int further : {0, 3}) {
    Run uninterrupted;
    sp::manual_seed(5);
    const sp::TensorMap expected = state_after(uninterrupted, 3 + further);

    Run resumed;
    sp::nn::load_checkpoint(STORED "checkpoint_1.safetensors", resumed.net, resumed.parts());
    CHECK(resumed.steps == 3);
    CHECK(resumed.sgd.lr() == 0.0005);
    check_same(state_after(resumed, further), expected);
  }
}

TEST_CASE("a Preprocessor of version 1 and the table that it was fitted on") {
  const sp::Table table = sp::read_csv(STORED "table_1.csv");
  CHECK(table.column_names() == Names{"rooms", "roof", "code", "sold"});
  CHECK(table["code"].categories() == Names{"007", "=A1", "NA"});

  const sp::Preprocessor prep = stored_preprocessor("preprocessor_1.json");
  CHECK(prep.feature_names() == Names{"rooms", "roof_slate", "roof_tile", "roof_nan", "code_007",
                                      "code_=A1", "code_NA", "rooms_missing", "code_missing"});
  CHECK(prep.class_names() == Names{"no", "yes"});
  CHECK(prep.dropped_rows() == 1);

  const sp::Table sold = table.dropna({.subset = {"sold"}});
  const double apart = std::sqrt(2.0);  // 1, 3, 3 and 5 have mean 3 and deviation sqrt(2)
  const sp::Tensor X = prep.transform(sold);
  CHECK(X.dtype() == sp::float64);
  CHECK(sp::allclose(X, sp::tensor({{-apart, 1, 0, 0, 1, 0, 0, 0, 0},
                                    {0, 0, 1, 0, 0, 1, 0, 1, 0},
                                    {0, 0, 0, 1, 0, 0, 1, 0, 0},
                                    {apart, 1, 0, 0, 0, 0, 1, 0, 1}},
                                   {.dtype = sp::float64})));
  CHECK(sp::equal(prep.transform_target(sold), sp::tensor({1, 0, 0, 1})));
}

TEST_CASE("a Preprocessor of version 1 gives its matrix, whatever its columns now read as") {
  const sp::Preprocessor prep = stored_preprocessor("spellings_1.json");
  // The features, and then the class.
  const sp::Tensor expected = sp::read_csv(STORED "spellings_1_matrix.csv",
                                           {.header = false, .default_type = sp::ColumnType::real})
                                  .to_tensor({.dtype = sp::float64});
  const sp::Table table = sp::read_csv(STORED "spellings_1.csv");
  CHECK(table["day"].type() == sp::ColumnType::datetime);
  CHECK(table["zip"].type() == sp::ColumnType::text);
  CHECK(table["price"].type() == sp::ColumnType::real);
  for (const sp::Table& rows : {table, sp::concat({table.head(1), table.slice(1, 4)})}) {
    CHECK(sp::equal(prep.transform(rows), expected[{sp::Slice(), sp::Slice(0, -1)}]));
    CHECK(sp::equal(prep.transform_target(rows), expected[{sp::Slice(), -1}].to(sp::int64)));
  }
}

TEST_CASE("text that the first release wrote behind apostrophes") {
  const sp::Table table = sp::read_csv(STORED "protected_1.csv");
  Names last_row;
  for (const sp::Column& column : table.columns()) last_row.push_back(column.text(1));
  CHECK(last_row == Names{"03/04/2024", "$44.28", "5%", "02139", "192.168.100.200", "(40.10)", "-",
                          "true", "'007", "1", "Total"});
  CHECK(table["2024"].text(0) == "# a");
  CHECK(table.warnings().empty());
}

TEST_CASE("a Preprocessor of version 2, fitted on dates, money and per cent") {
  const sp::Preprocessor prep = stored_preprocessor("spellings_2.json");
  const sp::Table table = sp::read_csv(STORED "spellings_1.csv", {.verbatim = true});
  const sp::TensorMap expected = sp::load(STORED "spellings_2_matrix.npz");
  CHECK(sp::allclose(prep.transform(table), expected.at("X"), {.atol = 1e-6}));
  CHECK(sp::equal(prep.transform_target(table), expected.at("y")));
}

TEST_CASE("text that 0.2.0 wrote in quotes") {
  const sp::Table table = sp::read_csv(STORED "protected_2.csv");
  const sp::Table first = sp::read_csv(STORED "protected_1.csv");
  REQUIRE(table.column_names() == first.column_names());
  for (const sp::Column& column : first.columns()) {
    CHECK(table[column.name()].type() == column.type());
    for (const int row : {0, 1}) CHECK(table[column.name()].text(row) == column.text(row));
  }
}
