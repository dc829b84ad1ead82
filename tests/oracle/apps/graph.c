/* Runs the package of test_kernel_export.py through the C API:   graph PACKAGE DEVICE
 *
 *   input   x      float32 [n, 32]
 *   input   spare  int32 [2], which no kernel reads
 *   output  y      float32 [n, 3] = x times the transpose of the weight, whose element [j, k] is j + k
 *   output  twice  float32 [2 * n]: column 0 of x, each element twice
 */
#include <dlfcn.h>
#include <dlpack/dlpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <treadle/runtime.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define REFUSED(call, words) CHECK((call) == TREADLE_INVALID_ARGUMENT && strstr(treadle_last_error(), words) != NULL)

enum { ROWS = 5, DEPTH = 32, COLUMNS = 3 };

static treadle_model* model;
static _Alignas(16) float numbers[ROWS * DEPTH + 1];
static _Alignas(16) int32_t spare_numbers[4];
static int64_t x_shape[] = {ROWS, DEPTH}, y_shape[] = {ROWS, COLUMNS}, spare_shape[] = {2};
static DLManagedTensorVersioned spare = {.version = {1, 0},
                                         .dl_tensor = {spare_numbers, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, spare_shape}};

static void check(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s fails; the last error is: %s\n", line, text, treadle_last_error());
  exit(1);
}

static DLManagedTensorVersioned matrix(void* data, int64_t* shape, int64_t* strides) {
  return (DLManagedTensorVersioned){.version = {1, 0},
                                    .dl_tensor = {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides}};
}

static treadle_status run(DLManagedTensorVersioned* x, treadle_named_tensor* outputs, size_t count) {
  const treadle_named_tensor inputs[] = {{"spare", &spare}, {"x", x}};
  return treadle_model_run(model, inputs, 2, outputs, count, NULL);
}

static float at(const DLTensor* tensor, int64_t row, int64_t column) {
  const int64_t place = tensor->strides != NULL ? row * tensor->strides[0] + column * tensor->strides[1]
                                                : row * tensor->shape[1] + column;
  return ((const float*)((const char*)tensor->data + tensor->byte_offset))[place];
}

/* Small integers make every sum exact. */
static void check_product(const DLTensor* x, const DLTensor* y) {
  CHECK(y->shape[0] == x->shape[0] && y->shape[1] == COLUMNS);
  for (int i = 0; i < x->shape[0]; ++i) {
    for (int j = 0; j < COLUMNS; ++j) {
      float sum = 0;
      for (int k = 0; k < DEPTH; ++k) sum += at(x, i, k) * (float)(j + k);
      CHECK(at(y, i, j) == sum);
    }
  }
}

static void lists_its_ports(void) {
  const treadle_port* x = treadle_model_port(model, 0);
  CHECK(strcmp(x->function, "main") == 0 && strcmp(x->name, "x") == 0 && !x->is_output && x->type_code == kDLFloat);
  CHECK(x->type_bits == 32 && x->ndim == 2 && x->shape[0] == -1 && x->shape[1] == DEPTH);
  const treadle_port* twice = treadle_model_port(model, 3);
  CHECK(strcmp(twice->name, "twice") == 0 && twice->is_output && twice->ndim == 1 && twice->shape[0] == -1);
  CHECK(treadle_model_port(model, 4) == NULL && treadle_model_context(model) == 0);
}

static void makes_outputs(int64_t rows) {
  int64_t shape[] = {rows, DEPTH};
  DLManagedTensorVersioned x = matrix(numbers, shape, NULL);
  treadle_named_tensor outputs[] = {{"twice", NULL}, {"y", NULL}};
  CHECK(run(&x, outputs, 2) == TREADLE_OK);
  check_product(&x.dl_tensor, &outputs[1].tensor->dl_tensor);
  const DLTensor* twice = &outputs[0].tensor->dl_tensor;
  CHECK(twice->shape[0] == 2 * rows && twice->device.device_type == kDLCPU);
  for (int i = 0; i < 2 * rows; ++i) CHECK(((const float*)twice->data)[i] == at(&x.dl_tensor, i / 2, 0));
  treadle_tensor_free(outputs[0].tensor);
  treadle_tensor_free(outputs[1].tensor);
}

static void takes_any_strides(int64_t first, int64_t row_stride, int64_t column_stride) {
  int64_t x_strides[] = {row_stride, column_stride}, y_strides[] = {2, 2 * ROWS};
  float results[2 * ROWS * COLUMNS] = {0};
  DLManagedTensorVersioned x = matrix(numbers, x_shape, x_strides), y = matrix(results, y_shape, y_strides);
  x.dl_tensor.byte_offset = first * sizeof(float);
  CHECK(run(&x, &(treadle_named_tensor){"y", &y}, 1) == TREADLE_OK);
  check_product(&x.dl_tensor, &y.dl_tensor);
  for (int i = 1; i < 2 * ROWS * COLUMNS; i += 2) CHECK(results[i] == 0);
}

static void uses_rocm_tensors_in_place(void) {
  void* hip = dlopen("libamdhip64.so.7", RTLD_NOW);
  CHECK(hip != NULL);
  int (*allocate)(void**, size_t) = dlsym(hip, "hipMalloc");
  int (*copy)(void*, const void*, size_t, int, void*) = dlsym(hip, "hipMemcpyAsync");
  int (*wait)(void*) = dlsym(hip, "hipStreamSynchronize");
  int (*make_stream)(void**, unsigned) = dlsym(hip, "hipStreamCreateWithFlags");
  enum { BY_ADDRESS = 4 }; /* hipMemcpyDefault */
  void* stream = NULL;
  float results[ROWS * COLUMNS];
  DLManagedTensorVersioned x = matrix(NULL, x_shape, NULL), y = matrix(NULL, y_shape, NULL);
  x.dl_tensor.device.device_type = y.dl_tensor.device.device_type = kDLROCM;
  CHECK(allocate(&x.dl_tensor.data, sizeof numbers) == 0 && allocate(&y.dl_tensor.data, sizeof results) == 0);
  CHECK(make_stream(&stream, 1) == 0);
  CHECK(copy(x.dl_tensor.data, numbers, sizeof numbers, BY_ADDRESS, stream) == 0 && wait(stream) == 0);
  CHECK(run(&x, &(treadle_named_tensor){"y", &y}, 1) == TREADLE_OK);
  CHECK(copy(results, y.dl_tensor.data, sizeof results, BY_ADDRESS, stream) == 0 && wait(stream) == 0);
  const DLManagedTensorVersioned host_x = matrix(numbers, x_shape, NULL), host_y = matrix(results, y_shape, NULL);
  check_product(&host_x.dl_tensor, &host_y.dl_tensor);
  x.dl_tensor.strides = (int64_t[]){1, ROWS};
  REFUSED(run(&x, &(treadle_named_tensor){"y", &y}, 1), "x must be contiguous");
}

static int on_token(void* data, int32_t token, const char* text, size_t bytes) { return 1; }

static void refuses_misuse(void) {
  treadle_named_tensor output = {"y", NULL};
  DLManagedTensorVersioned x = matrix(numbers, (int64_t[]){ROWS, DEPTH - 1}, NULL);
  REFUSED(run(&x, &output, 1), "must be float32 [n, 32]");
  x = matrix(numbers, (int64_t[]){65, DEPTH}, (int64_t[]){0, 1});
  REFUSED(run(&x, &output, 1), "the size n is 65, and the program is for up to 64");
  x.dl_tensor.shape[0] = INT64_MAX;
  REFUSED(run(&x, &output, 1), "x has more than 2^31 elements");
  x = matrix(numbers, x_shape, NULL);
  REFUSED(treadle_model_run(model, &(treadle_named_tensor){"x", &x}, 1, &output, 1, NULL), "needs input spare");
  REFUSED(run(&x, &(treadle_named_tensor){"z", NULL}, 1), "has no output 'z'; it has twice, y");
  float results[ROWS * COLUMNS];
  DLManagedTensorVersioned y = matrix(results, (int64_t[]){ROWS - 1, COLUMNS}, NULL);
  REFUSED(run(&x, &(treadle_named_tensor){"y", &y}, 1), "y has the shape [4, 3], and must have [5, 3]");
  spare.dl_tensor.dtype.bits = 64;
  REFUSED(run(&x, &output, 1), "spare is int64, and must be int32");
  spare.dl_tensor.dtype.bits = 32;
  x.dl_tensor.device.device_type = kDLVulkan;
  REFUSED(run(&x, &output, 1), "copy it to the CPU");
  CHECK(output.tensor == NULL);

  treadle_chat* chat = NULL;
  treadle_generate_options options = {sizeof options};
  size_t count = 0;
  REFUSED(treadle_chat_create(model, NULL, &chat), "holds a graph");
  REFUSED(treadle_generate(model, spare_numbers, 1, NULL, on_token, NULL, NULL), "holds a graph");
  REFUSED(treadle_generate_defaults(model, &options), "holds a graph");
  REFUSED(treadle_tokenize(model, "a", 1, 0, NULL, 0, &count), "holds a graph");
}

int main(int argc, char** argv) {
  CHECK(argc == 3);
  const treadle_model_options options = {.struct_size = sizeof options, .device = argv[2]};
  CHECK(treadle_model_load(argv[1], &options, &model) == TREADLE_OK);
  for (int i = 0; i < ROWS * DEPTH + 1; ++i) numbers[i] = (float)(i * 7 % 13 - 6);
  lists_its_ports();
  makes_outputs(1);
  makes_outputs(0);
  refuses_misuse();
  makes_outputs(ROWS);
  takes_any_strides(0, 1, ROWS);
  takes_any_strides(1, DEPTH, 1);
  takes_any_strides((ROWS - 1) * DEPTH, -DEPTH, 1);
  takes_any_strides(0, 0, 2);
  if (strcmp(argv[2], "rocm") == 0) uses_rocm_tensors_in_place();
  printf("ran on %s\n", treadle_model_device(model));
  treadle_model_free(model);
  return 0;
}
