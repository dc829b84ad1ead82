/* Drives the shared library from C, on the real CPU driver. Usage: c_api_test TOY_PACKAGE */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <treadle/runtime.h>

#define CHECK(condition)                                                                                     \
  do {                                                                                                       \
    if (!(condition)) {                                                                                      \
      fprintf(stderr, "line %d: %s is false; last error: %s\n", __LINE__, #condition, treadle_last_error()); \
      exit(1);                                                                                               \
    }                                                                                                        \
  } while (0)

#define CHECK_FAILS(call, status, words) CHECK((call) == (status) && strstr(treadle_last_error(), words) != NULL)

typedef struct {
  char text[512];
  int tokens;
  int stop_after;
} Output;

static int collect(void* user_data, int32_t token, const char* text, size_t text_bytes) {
  Output* output = user_data;
  CHECK(token >= 'a' && token <= 'z' && strlen(text) == text_bytes);
  strcat(output->text, text);
  return ++output->tokens == output->stop_after;
}

static int reenter(void* user_data, int32_t token, const char* text, size_t text_bytes) {
  (void)text, (void)text_bytes;
  CHECK_FAILS(treadle_generate(user_data, &token, 1, NULL, collect, NULL, NULL), TREADLE_INVALID_ARGUMENT, "callback");
  return 1;
}

static treadle_generate_options greedy(const treadle_model* model, int32_t max_tokens) {
  treadle_generate_options options = {.struct_size = sizeof options};
  CHECK(treadle_generate_defaults(model, &options) == TREADLE_OK);
  options.temperature = 0;
  options.max_tokens = max_tokens;
  return options;
}

static Output generate(treadle_model* model, const char* prompt, const treadle_generate_options* options,
                       int stop_after, treadle_finish_reason expected) {
  int32_t tokens[64];
  size_t count = 0;
  Output output = {.stop_after = stop_after};
  treadle_finish_reason reason = -1;
  CHECK(treadle_tokenize(model, prompt, strlen(prompt), 0, tokens, 64, &count) == TREADLE_OK);
  CHECK(treadle_generate(model, tokens, count, options, collect, &output, &reason) == TREADLE_OK);
  CHECK(reason == expected);
  return output;
}

static treadle_model* test_loading(const char* package) {
  treadle_model* model = NULL;
  treadle_model_options options = {.device = "cpu", .context = 999, .threads = 1};
  CHECK_FAILS(treadle_model_load(NULL, NULL, &model), TREADLE_INVALID_ARGUMENT, "package_folder");
  CHECK_FAILS(treadle_model_load("no such folder", NULL, &model), TREADLE_FAILED, "no such folder");
  CHECK_FAILS(treadle_model_load(package, &options, &model), TREADLE_INVALID_ARGUMENT, "struct_size is 0");
  options.struct_size = sizeof options;
  CHECK_FAILS(treadle_model_load(package, &options, &model), TREADLE_FAILED, "999");
  CHECK(model == NULL);

  /* A program built against a later header works until it sets a field that this library lacks. */
  struct {
    treadle_model_options known;
    int64_t added;
  } later = {options, 1};
  later.known.struct_size = sizeof later;
  later.known.context = 64;
  CHECK_FAILS(treadle_model_load(package, &later.known, &model), TREADLE_INVALID_ARGUMENT, "upgrade");
  later.added = 0;
  CHECK(treadle_model_load(package, &later.known, &model) == TREADLE_OK);
  CHECK(treadle_model_context(model) == 64 && strcmp(treadle_model_device(model), "cpu") == 0);
  return model;
}

static void test_tokenizing(const treadle_model* model) {
  int32_t tokens[3];
  size_t count = 0;
  CHECK_FAILS(treadle_tokenize(model, "Hi", 2, 1, NULL, 0, &count), TREADLE_BUFFER_TOO_SMALL, "capacity");
  CHECK(count == 3);
  CHECK(treadle_tokenize(model, "Hi", 2, 1, tokens, 3, &count) == TREADLE_OK);
  CHECK(tokens[0] == 128 && tokens[1] == 'H' && tokens[2] == 'i');
}

static void test_generating(treadle_model* model) {
  treadle_generate_options options = greedy(model, 20);
  const Output whole = generate(model, "Hi", &options, 0, TREADLE_FINISH_LENGTH);
  CHECK(strlen(whole.text) == 20);
  const Output part = generate(model, "Hi", &options, 1, TREADLE_FINISH_CANCELLED);
  CHECK(part.tokens == 1 && part.text[0] == whole.text[0]);
  const char* stop = whole.text + 15;
  options.stop = &stop;
  options.stop_count = 1;
  CHECK(strlen(generate(model, "Hi", &options, 0, TREADLE_FINISH_STOP).text) == 15);
  CHECK(generate(model, "Hi", NULL, 0, TREADLE_FINISH_LENGTH).tokens == 62);

  options.stop_count = 0;
  options.temperature = 1;
  options.seed = 5;
  const Output first = generate(model, "Hi", &options, 0, TREADLE_FINISH_LENGTH);
  const Output second = generate(model, "Hi", &options, 0, TREADLE_FINISH_LENGTH);
  CHECK(strcmp(first.text, second.text) == 0 && strcmp(first.text, whole.text) != 0);

  const int32_t prompt[65] = {0};
  CHECK(treadle_generate(model, prompt, 2, NULL, reenter, model, NULL) == TREADLE_OK);
  CHECK_FAILS(treadle_generate(model, prompt, 65, NULL, collect, NULL, NULL), TREADLE_FAILED, "65 tokens");
  options.top_p = 2;
  CHECK_FAILS(treadle_generate(model, prompt, 2, &options, collect, NULL, NULL), TREADLE_INVALID_ARGUMENT, "top-p");
}

static Output say(treadle_chat* chat, const treadle_generate_options* options) {
  Output output = {0};
  CHECK(treadle_chat_send(chat, "Hi", 2, options, collect, &output, NULL) == TREADLE_OK);
  return output;
}

/* Frees the model, to show that a chat can outlive its handle. */
static void test_chatting(treadle_model* model) {
  const treadle_generate_options options = greedy(model, 10);
  const Output expected = generate(model, "<turn>sS<end><turn>uHi<end><turn>a", &options, 0, TREADLE_FINISH_LENGTH);
  treadle_chat* chat = NULL;
  CHECK(treadle_chat_create(model, "S", &chat) == TREADLE_OK);
  treadle_model_free(model);

  Output reply = say(chat, &options);
  CHECK(strcmp(reply.text, expected.text) == 0);
  reply = say(chat, &options);
  CHECK(strcmp(reply.text, expected.text) != 0 && treadle_chat_dropped_turns(chat) == 0);
  for (int i = 0; i < 2; ++i) say(chat, &options);
  CHECK(treadle_chat_dropped_turns(chat) > 0);
  CHECK(treadle_chat_reset(chat) == TREADLE_OK);
  reply = say(chat, &options);
  CHECK(strcmp(reply.text, expected.text) == 0);
  treadle_chat_free(chat);
}

int main(int count, char** arguments) {
  CHECK(count == 2);
  CHECK(strcmp(treadle_version(), EXPECTED_VERSION) == 0);
  treadle_model* model = test_loading(arguments[1]);
  test_tokenizing(model);
  test_generating(model);
  test_chatting(model);
  treadle_model_free(NULL);
  treadle_chat_free(NULL);
  return 0;
}
