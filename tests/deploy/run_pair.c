/* Runs the model "pair" through the C API, and prints what it sees. */
#include <nbla/model.h>
#include <stdio.h>
#include <stdlib.h>

static void require(nbla_status status) {
  if (status == NBLA_OK) return;
  fprintf(stderr, "%s\n", nbla_last_error());
  exit(1);
}

static void print_refusal(nbla_status status) {
  puts(status == NBLA_FAILED ? nbla_last_error() : "accepted");
}

static void print_ports(const nbla_port* ports, int32_t count) {
  for (int32_t i = 0; i < count; ++i) {
    printf("%s %s", ports[i].name, ports[i].dtype == NBLA_FLOAT32 ? "float32" : "other");
    for (int32_t axis = 0; axis < ports[i].rank; ++axis) printf(" %d", (int)ports[i].shape[axis]);
    printf("\n");
  }
}

int main(int argc, char** argv) {
  nbla_model* model = NULL;
  int32_t count = 0;
  print_refusal(nbla_model_open("absent.nbla", &model));
  print_refusal(nbla_model_open_memory("nonsense", 8, &model));
  require(nbla_model_open(argv[argc - 1], &model));
  const nbla_port* ports = nbla_model_inputs(model, &count);
  print_ports(ports, count);
  ports = nbla_model_outputs(model, &count);
  print_ports(ports, count);

  const double x[] = {1, 2, 3, 4, 5, 6};
  const int32_t shift[] = {5, -1};
  const int64_t shape[] = {2, 3};
  nbla_array inputs[] = {{NBLA_FLOAT64, 2, shape, x}, {NBLA_INT32, 1, shape, shift}};
  const nbla_array* outputs = NULL;
  require(nbla_model_run(model, inputs, 2, &outputs));
  for (int32_t i = 0; i < count; ++i) {
    const float* values = outputs[i].data;
    for (int64_t k = 0; k < outputs[i].shape[0] * outputs[i].shape[1]; ++k) printf("%g,", values[k]);
    printf("\n");
  }

  print_refusal(nbla_model_run(model, inputs, 1, &outputs));
  print_refusal(nbla_model_run(NULL, inputs, 2, &outputs));
  inputs[1].data = NULL;
  print_refusal(nbla_model_run(model, inputs, 2, &outputs));
  inputs[1] = inputs[0];
  print_refusal(nbla_model_run(model, inputs, 2, &outputs));
  inputs[0].dtype = 99;
  print_refusal(nbla_model_run(model, inputs, 2, &outputs));
  nbla_model_close(model);
  return 0;
}
