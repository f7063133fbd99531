// Usage: checks NAME. Each check is written as a user would write it, and ends the program if it fails.
#include <nbla/auto_forward.hpp>
#include <nbla/computation_graph/computation_graph.hpp>
#include <nbla/computation_graph/function.hpp>
#include <nbla/computation_graph/variable.hpp>
#include <nbla/context.hpp>
#include <nbla/cpu.hpp>
#include <nbla/custom_op.hpp>
#include <nbla/function/affine.hpp>
#include <nbla/function/max_pooling.hpp>
#include <nbla/functions.hpp>
#include <nbla/global_context.hpp>
#include <nbla/logger.hpp>
#include <nbla/parametric_functions.hpp>
#include <nbla/solver/adam.hpp>
#include <nbla/solver/momentum.hpp>
#include <nbla/solver/rmsprop_graves.hpp>
#include <nbla/solver/sgd.hpp>

#include <mutex>
#include <thread>

namespace nbla::exec::plan {
int64_t plans_made();
}

using namespace std;
using namespace nbla;
namespace f = nbla::functions;
namespace pf = nbla::parametric_functions;

#define EXPECT(...) NBLA_CHECK((__VA_ARGS__), error_code::runtime, "line %d: %s", __LINE__, #__VA_ARGS__)
#define EXPECT_ERROR(text, ...) EXPECT(error_of([&] { __VA_ARGS__; }).find(text) != string::npos)

using Values = vector<float>;
const Context ctx{{"cpu:float"}, "CpuCachedArray", "0"};

string error_of(const function<void()>& action) {
  try {
    action();
  } catch (const Exception& error) {
    cerr << error.what() << '\n';
    return error.what();
  }
  return "";
}

CgVariablePtr leaf(const Shape_t& shape, const Values& values, bool need_grad = false) {
  const auto x = make_shared<CgVariable>(shape, need_grad);
  float* data = x->variable()->cast_data_and_get_pointer<float>(ctx, true);
  for (Size_t i = 0; i < x->variable()->size(); ++i) data[i] = values[i % values.size()];
  return x;
}

Values data_of(const CgVariablePtr& x) {
  const float* data = x->variable()->get_data_pointer<float>(ctx);
  return Values(data, data + x->variable()->size());
}

Values grad_of(const CgVariablePtr& x) {
  const float* grad = x->variable()->get_grad_pointer<float>(ctx);
  return Values(grad, grad + x->variable()->size());
}

Values value_of(const CgVariablePtr& y) {
  y->forward(true, false);
  return data_of(y);
}

Values wave(int count) {
  Values values;
  for (int i = 0; i < count; ++i) values.push_back(i * 7 % 11 / 5.0f - 1);
  return values;
}

void shapes() {
  const auto x = make_shared<CgVariable>(Shape_t({2, 3, 4}), false);
  const Shape_t shape = x->variable()->shape();
  EXPECT(shape == x->variable()->shape() && x->variable()->shape() != Shape_t{2, 3});
  EXPECT(x->variable()->size() == 24 && x->variable()->size(1) == 12 && x->variable()->ndim() == 3);
  EXPECT(x->variable()->strides() == Shape_t{12, 4, 1});
  auto other = x->variable()->shape();
  other.erase(other.begin());
  other.insert(other.end(), shape.begin(), shape.begin() + 1);
  other.insert(other.begin(), 1);
  EXPECT(string_join(other, "x") == "1x3x4x2" && other.at(1) == 3 && other.front() == 1);
  EXPECT(f::reshape(x, other, true)->variable()->shape() == other);
  EXPECT(f::reshape(x, vector<int>{6, -1}, true)->variable()->shape() == Shape_t{6, 4});
  EXPECT_ERROR("has no axis 4", other.at(4));

  const CgVariablePtr y = f::sum(x, {1}, false);
  x->variable()->reshape({5, 3, 4}, true);
  x->variable()->data()->fill(2);
  EXPECT(value_of(y) == Values(20, 6));
}

void pointers() {
  const auto x = make_shared<CgVariable>(Shape_t{3}, false);
  const CgVariablePtr y = f::relu(x - 1, false);
  // Both are taken once, and serve the interpreter's run and the planner's.
  uint8_t* input = x->variable()->cast_data_and_get_pointer<uint8_t>(ctx);
  const float* output = y->variable()->get_data_pointer<float>(ctx);
  for (uint8_t step = 1; step < 5; ++step) {
    iota(input, input + 3, step);
    y->forward(true, false);
    EXPECT(output[0] == step - 1 && output[2] == step + 1);
  }
  EXPECT(exec::plan::plans_made() > 0);
  EXPECT(y->variable()->get_data_pointer<int>(ctx)[2] == 5 &&
         y->variable()->get_data_pointer<double>(ctx)[0] == 3);
  EXPECT(y->variable()->data()->dtype() == dtypes::FLOAT && x->variable()->data()->dtype() == dtypes::UBYTE);
  EXPECT(y->variable()->cast_data_and_get_pointer<float_t>(ctx, true)[1] == 4);
  EXPECT_ERROR("holds float32", y->variable()->data()->cast(dtypes::FLOAT, ctx)->pointer<int>());

  const NdArrayPtr row = leaf({3, 2}, {0, 1, 2, 3, 4, 5})->variable()->data()->narrow(0, 1, 1);
  EXPECT(row->get(dtypes::FLOAT, ctx)->const_pointer<float>()[1] == 3);
  EXPECT(row->get(get_dtype<long long>(), ctx)->const_pointer<long long>()[0] == 2);

  // A convolution leaves its result channels-last.
  const CgVariablePtr planes = f::convolution(leaf({1, 1, 1, 2}, {1, 2}), leaf({2, 1, 1, 1}, {1, 10}));
  EXPECT(value_of(planes) == Values{1, 2, 10, 20});
}

void weights_behind_pointers() {
  const ParameterDirectory parameters;
  ConstantInitializer ones(1);
  const CgVariablePtr y = pf::affine(leaf({4, 64}, {1}), 1, 64, parameters, pf::AffineOpts().w_init(&ones));
  const VariablePtr w = parameters.get_parameter("affine/W")->variable();
  const float* seen = w->get_data_pointer<float>(ctx);
  for (int run = 0; run < 3; ++run) EXPECT(value_of(y)[0] == 64);
  float* weights = w->cast_data_and_get_pointer<float>(ctx);
  for (int run = 0; run < 3; ++run) {
    weights[0] = run;
    EXPECT(value_of(y)[0] == 63 + run && seen[0] == run);
  }
}

void functions_and_operators() {
  const CgVariablePtr a = leaf({2}, {1, 2}), b = leaf({2}, {4, 8});
  EXPECT(value_of((a + b) * (b - a) / a) == Values{15, 30});
  EXPECT(value_of(1 + (2 - a) * 3.0f - 8 / b + -a / 2 + 2 * a + 0) == Values{3.5, 3});
  CgVariablePtr total = a;
  total += b;
  total *= 2;
  EXPECT(value_of(total) == Values{10, 20} && data_of(a) == Values{1, 2});

  EXPECT(value_of(f::concatenate({a, b}, 0)) == Values{1, 2, 4, 8});
  const vector<CgVariablePtr> rows = f::split(f::stack({a, b}, 0), 0);
  EXPECT(rows.size() == 2 && value_of(rows[1]) == Values{4, 8});
  auto h = f::max(b, {0}, false, false, false);
  EXPECT(value_of(h + 1) == Values{9} && h->variable()->size() == 1);
  h = f::relu(h, false);
  EXPECT(value_of(h) == Values{8});
  EXPECT(value_of(f::max(b, {0}, false, true, false)[1]) == Values{1});
  EXPECT(value_of(f::constant(3, {2, 1})) == Values{3, 3});
  EXPECT(value_of(f::pad(a, {1, 0}, "constant", 7)) == Values{7, 1, 2});

  // The defaults that follow from the inputs.
  const CgVariablePtr image = leaf({1, 1, 2, 4}, {1, 2, 3, 4, 5, 6, 7, 8});
  EXPECT(value_of(f::max_pooling(image, {2, 2})) == Values{6, 8});
  EXPECT(value_of(f::sum_pooling(image, {2, 3}, {2, 3}, f::PoolingOpts().ignore_border(false))) ==
         Values{24, 12});
  EXPECT(value_of(f::sum(image)) == Values{36} && value_of(f::flip(a)) == Values{2, 1});
  EXPECT(value_of(f::softmax(leaf({1, 2, 4}, {3}))) == Values(8, 0.25));

  Context half({"cpu:half"}, "CpuCachedArray", "0");
  const CgVariablePtr small = f::mul_scalar(half, a, 0.5)[0];
  EXPECT(value_of(small) == Values{0.5, 1} && small->variable()->data()->dtype() == dtypes::HALF);
  const auto pool = make_shared<CgFunction>(create_MaxPooling(ctx, {2, 2}, {2, 2}, true, {0, 0}, false));
  EXPECT(data_of(connect(pool, {image}, 1, {}, true)[0]) == Values{6, 8});
}

void backward() {
  const CgVariablePtr x = leaf({2}, {1, 2}, true);
  const CgVariablePtr square = x * x;
  const CgVariablePtr y = f::sum(square, {0}, false);
  square->set_persistent(true);
  for (int run = 1; run <= 3; ++run) {
    x->variable()->grad()->zero();
    y->forward(false, true);
    y->variable()->grad()->fill(run);
    y->backward(nullptr, true);
    EXPECT(grad_of(x) == Values{2.0f * run, 4.0f * run} && data_of(square) == Values{1, 4});
  }
  const NdArrayPtr seed = NdArray::create(Shape_t{});
  seed->fill(-3);
  y->forward();
  y->backward(seed);
  EXPECT(grad_of(x) == Values{0, 0});

  // As a discriminator takes a generator's output.
  const auto twin = make_shared<CgVariable>(square->variable(), true);
  const CgVariablePtr z = f::sum(twin * 5);
  twin->variable()->grad()->zero();
  z->forward();
  z->backward();
  EXPECT(grad_of(twin) == Values{5, 5} && grad_of(x) == Values{0, 0});

  vector<string> names;
  forward_all({y, z}, false, false,
              [&](const CgFunctionPtr& node) { names.push_back(node->function()->name()); });
  EXPECT(string_join(names, " ") == "Mul2 Sum MulScalar Sum" && y->parent()->inputs()[0] == square);
}

void settings() {
  SingletonManager::get<AutoForward>()->set_auto_forward(true);
  SingletonManager::get<GlobalContext>()->set_current_context(Context().set_backend({"cpu:half"}));
  const CgVariablePtr y = leaf({1}, {2}) * 3;
  EXPECT(data_of(y) == Values{6} && y->variable()->data()->dtype() == dtypes::HALF);
  SingletonManager::clear();
  EXPECT(!SingletonManager::get<AutoForward>()->get_auto_forward() && data_of(y) == Values{6});
  EXPECT(SingletonManager::get<GlobalContext>()->get_current_context().backend[0] == "cpu:float");

  const auto draw = [] {
    set_seed(5);
    return value_of(pf::affine(f::randn(0, 1, {2, 3}, -1), 1, 2, ParameterDirectory()));
  };
  EXPECT(draw() == draw());
  NBLA_LOG_INFO("{} on {}", 1.5f, ctx.to_string());

  set_memory_budget(100);
  EXPECT_ERROR("budget", value_of(f::sum(pf::affine(leaf({64, 64}, {1}), 1, 64, ParameterDirectory()))));
}

void parameters_and_solvers() {
  ParameterDirectory parameters;
  ConstantInitializer twos(2);
  const auto opts = pf::AffineOpts().w_init(&twos).with_bias(false);
  const CgVariablePtr x = leaf({1, 1}, {1});
  const CgVariablePtr h = pf::affine(x, 1, 1, parameters["gen"]["fc"], opts);
  const CgVariablePtr y =
      pf::affine(h, 1, 1, parameters["generic"], pf::AffineOpts(opts).fix_parameters(true));
  EXPECT(parameters.get_parameters().size() == 2 && parameters["gen"].get_parameters().size() == 1);
  EXPECT(parameters["gen"].get_parameters()[0].first == "gen/fc/affine/W");
  EXPECT(parameters["gen"].variables()[0].first == "fc/affine/W" && !parameters.get_parameter("W"));
  const ParameterDirectory before = parameters.create_deep_copy();

  const SolverPtr solver = create_MomentumSolver(ctx, 0.125, 0.5);
  solver->set_parameters(parameters.get_parameters());
  solver->zero_grad();
  y->forward();
  y->backward();
  // Looking at a gradient that backward did not reach must not make the solver decay its weight.
  EXPECT(grad_of(parameters.get_parameter("generic/affine/W")) == Values{0});
  EXPECT(!solver->check_inf_or_nan_grad());
  solver->weight_decay(1);
  solver->update();
  EXPECT(data_of(parameters.get_parameter("gen/fc/affine/W")) == Values{1.5});
  EXPECT(data_of(parameters.get_parameter("generic/affine/W")) == Values{2});
  EXPECT(data_of(before.get_parameter("gen/fc/affine/W")) == Values{2});

  const SolverPtr resumed = create_MomentumSolver(ctx);
  resumed->set_parameters(solver->get_parameters());
  resumed->set_states(solver->get_states());
  EXPECT(resumed->get_states()[0].second.t == 1 && resumed->name() == "Momentum");
  EXPECT(resumed->get_states()[0].second.pstate.at("m")->get_data_pointer<float>(ctx)[0] == 0.5);
  const SolverPtr other = create_RMSpropGravesSolver(ctx);
  other->set_parameters(solver->get_parameters());
  EXPECT_ERROR("lacks the state", other->set_states(solver->get_states()));
}

void errors() {
  const CgVariablePtr x = leaf({2, 3}, {1});
  ParameterDirectory parameters;
  pf::affine(x, 1, 4, parameters);
  EXPECT_ERROR("affine: parameter 'affine/W' has shape (3, 4)", pf::affine(x, 1, 5, parameters));
  EXPECT_ERROR("affine: n_out must be positive", pf::affine(x, 1, -1, parameters));
  EXPECT_ERROR("affine: base_axis", pf::affine(x, 7, 4, parameters));
  EXPECT_ERROR("convolution: x must be", pf::convolution(nullptr, 1, 4, {3}, parameters));
  EXPECT_ERROR("group must be", pf::convolution(x, 1, 4, {3}, parameters, pf::ConvolutionOpts().group(0)));
  EXPECT_ERROR("add2: ", x + leaf({5, 5}, {1}));
  EXPECT_ERROR("convolution: weight must be", f::convolution(x, nullptr));
  EXPECT_ERROR("concatenate: ", f::concatenate({}, 0));
  EXPECT_ERROR("mode must be one of", f::pad(x, {1, 1}, "mirror"));
  EXPECT_ERROR("negative", make_shared<CgVariable>(Shape_t{-1}, false));
  EXPECT_ERROR("got null", make_shared<CgVariable>(VariablePtr()));
  EXPECT_ERROR("got null", x->variable()->set_data(nullptr));
  EXPECT_ERROR("no null", forward_all({nullptr}));
  EXPECT_ERROR("not the output of a function", x->forward());
  EXPECT_ERROR("not the output of a function", x->backward());
  EXPECT_ERROR("softmax_cross_entropy: ", f::softmax_cross_entropy(x, leaf({2, 1}, {3}), 1)->forward());
  EXPECT_ERROR("7 is odd", NBLA_CHECK(false, error_code::value, "%d is %s", 7, "odd"));
}

// y = sum over the last axis of a * b, and z = scale * a.
OpDefinition dot_definition(const string& name) {
  return {
      .name = name,
      .inputs = {"a", "b"},
      .arguments = {{"scale", 1.0}, {"tag", "none"}, {"sizes", OpInts{1, 2}}},
      .outputs = 2,
      .shapes =
          [](const OpQuery& query) {
            const Shape_t& a = query.input_shape(0);
            NBLA_CHECK(a.size() == 2 && a == query.input_shape(1), error_code::value, "expected matrices");
            EXPECT(query.argument<string>("tag") == "none" && query.argument<vector<int>>("sizes")[1] == 2);
            return vector<Shape_t>{{a[0], 1}, a};
          },
      .forward =
          [](const OpCall& call) {
            const Size_t width = call.input_shape()[1];
            for (Size_t row = 0; row < call.output_size(0); ++row) {
              const float* a = call.input(0) + row * width;
              call.output(0)[row] = inner_product(a, a + width, call.input(1) + row * width, 0.0f);
            }
            for (Size_t i = 0; i < call.output_size(1); ++i)
              call.output(1)[i] = call.argument<float>("scale") * call.input(0)[i];
          },
      .grad =
          [](const OpGradient& g) {
            return vector{g.dy(0) * g.input(1) + g.dy(1) * g.argument<double>("scale"), g.dy(0) * g.input(0)};
          }};
}

void custom_ops() {
  const CustomOp dot(dot_definition("dot"));
  const CgVariablePtr a = leaf({2, 2}, {1, 2, 3, 4}, true), b = leaf({2, 2}, {5, 6, 7, 8}, true);
  // The transposed input is not contiguous, and the two calls differ only in an argument.
  const CgVariablePtr turned = f::transpose(b * 1, {1, 0});
  const OpOutputs twice = dot({a, turned}, {{"scale", 2}}), tenfold = dot({a, turned}, {{"scale", 10.0}});
  const CgVariablePtr y = f::sum(twice[0]) + f::sum(twice[1]) + f::sum(tenfold[1]);
  for (int run = 0; run < 3; ++run) {
    a->variable()->grad()->zero();
    b->variable()->grad()->zero();
    y->forward(false, true);
    y->backward(nullptr, true);
    EXPECT(data_of(y) == Values{69 + 20 + 100});
    EXPECT(grad_of(a) == Values{17, 19, 18, 20} && grad_of(b) == Values{1, 3, 2, 4});
  }
  EXPECT(exec::plan::plans_made() > 0);

  EXPECT_ERROR("already is an op named dot", CustomOp{dot_definition("dot")});
  EXPECT_ERROR("needs a forward", CustomOp(OpDefinition{.name = "empty"}));
  EXPECT_ERROR("dot: expected matrices", dot({a, leaf({3}, {1})}));
  EXPECT_ERROR("dot: b must be", dot({a}));
  EXPECT_ERROR("dot: there is no argument named 'scal'", dot({a, b}, {{"scal", 1.0}}));
  EXPECT_ERROR("dot: scale has the wrong type", dot({a, b}, {{"scale", "big"}}));

  const auto train_with = [&](const string& name, decltype(OpDefinition::grad) grad) {
    OpDefinition definition = dot_definition(name);
    definition.grad = grad;
    const CgVariablePtr result = CustomOp(definition)({a, b});
    result->forward();
    result->backward();
  };
  using Gradients = vector<CgVariablePtr>;
  EXPECT_ERROR("each of the 2 inputs", train_with("few", [](auto& g) { return Gradients{g.input()}; }));
  EXPECT_ERROR("must have shape (2, 2)",
               train_with("thin", [](auto& g) { return Gradients{g.dy(), nullptr}; }));
  EXPECT_ERROR("not the op's own", train_with("foreign", [&](auto&) { return Gradients{a * 2, nullptr}; }));
}

// Every layer, with a transposed convolution at the start.
CgVariablePtr classifier(CgVariablePtr h, ParameterDirectory parameters, bool test) {
  h = pf::deconvolution(h, 1, 4, {4, 4}, parameters["up"],
                        pf::DeconvolutionOpts().stride({2, 2}).pad({1, 1}));
  h = f::elu(pf::batch_normalization(h, !test, parameters["up"]), 1.0);
  h = pf::convolution(h, 1, 16, {3, 3}, parameters["conv1"], pf::ConvolutionOpts().group(2));
  h = f::relu(f::max_pooling(h, {2, 2}, {2, 2}, true, {0, 0}, false), false);
  h = pf::affine(h, 1, 3, parameters["fc"]);
  return h + pf::embed(leaf({8}, {0, 1}), 2, 3, parameters["kind"]);
}

Values losses(const ParameterDirectory& parameters) {
  const CgVariablePtr scores = classifier(leaf({8, 2, 9, 9}, wave(11)), parameters, false);
  const CgVariablePtr loss =
      f::mean(f::softmax_cross_entropy(scores, leaf({8, 1}, {0, 1, 2}), 1), {0, 1}, false);
  const SolverPtr adam = create_AdamSolver(ctx, 0.001, 0.9, 0.999, 1.0e-8);
  adam->set_parameters(parameters.get_parameters());
  Values values;
  for (int step = 0; step < 6; ++step) {
    adam->zero_grad();
    loss->forward(false, true);
    loss->variable()->grad()->fill(1.0);
    loss->backward(nullptr, true);
    adam->weight_decay(0.01);
    adam->update();
    values.push_back(*loss->variable()->cast_data_and_get_pointer<float_t>(ctx, false));
  }
  return values;
}

// The test compares what this prints with the same model in Python.
void training() {
  ParameterDirectory parameters;
  cout << string_join(losses(parameters), " ") << '\n';
  for (const auto& [name, variable] : parameters.get_parameters()) cout << name << ' ';
  EXPECT(exec::plan::plans_made() > 0);
}

void in_threads(const function<void()>& job) {
  vector<thread> threads;
  for (int i = 0; i < 4; ++i) threads.emplace_back(job);
  for (thread& worker : threads) worker.join();
}

void threads() {
  set_num_threads(2);
  ParameterDirectory shared;
  classifier(leaf({8, 2, 9, 9}, {0}), shared, true);
  const ParameterDirectory first = shared.create_deep_copy();
  const Values expected_losses = losses(first.create_deep_copy());
  in_threads([&] {
    for (int round = 0; round < 3; ++round) {
      SingletonManager::get<GlobalContext>()->set_current_context(ctx);
      EXPECT(losses(first.create_deep_copy()) == expected_losses);
      SingletonManager::clear();
    }
  });

  // Graphs over the same parameters are built, run and dropped at once. One of those must be converted.
  const auto infer = [](const ParameterDirectory& parameters) {
    const CgVariablePtr table = f::reshape(parameters.get_parameter("table"), {1, 3}, true);
    const CgVariablePtr y = classifier(leaf({8, 2, 9, 9}, wave(11)), parameters, true) + table;
    y->forward(false, true);
    for (int run = 0; run < 2; ++run) y->forward(true, false);
    return data_of(y);
  };
  const CgVariablePtr integers = leaf({3}, {1, 2, 3});
  integers->variable()->data()->cast(dtypes::INT, ctx);
  shared.get_parameter_or_create("table", integers->create_deep_copy());
  const Values expected = infer(shared.create_deep_copy());
  in_threads([&] {
    for (int round = 0; round < 20; ++round) EXPECT(infer(shared) == expected);
  });

  // No two draws from the shared stream are the same.
  mutex lock;
  set<Values> draws;
  in_threads([&] {
    const CgVariablePtr noise = f::rand(0, 1, {4}, -1);
    vector<Values> own;
    for (int run = 0; run < 2000; ++run) own.push_back(value_of(noise));
    const lock_guard guard(lock);
    draws.insert(own.begin(), own.end());
  });
  EXPECT(draws.size() == 8000);
}

int main(int, char** arguments) {
  const map<string, void (*)()> checks{{"shapes", shapes},
                                       {"pointers", pointers},
                                       {"weights_behind_pointers", weights_behind_pointers},
                                       {"functions_and_operators", functions_and_operators},
                                       {"backward", backward},
                                       {"settings", settings},
                                       {"parameters_and_solvers", parameters_and_solvers},
                                       {"errors", errors},
                                       {"custom_ops", custom_ops},
                                       {"training", training},
                                       {"threads", threads}};
  checks.at(arguments[1])();
}
