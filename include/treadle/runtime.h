/* Runs packages that `treadle compile` wrote.
 *
 * Errors     A function that can fail returns a status, and treadle_last_error() then gives the cause and the remedy.
 * Ownership  The library copies what it needs from its arguments, and keeps no pointer to them after a call.
 *            Each handle has a _free function, which accepts NULL. Handles may be freed in any order, but not while
 *            a call is using them.
 * Threads    Any thread may make any call. Calls that run one model, its chats included, take turns; those on
 *            different models run together. A callback runs on the thread that made the call. It must not throw or
 *            jump out, and an attempt from inside it to run the same model fails.
 * Structs    Set struct_size to the struct's sizeof. Later releases only add fields at the end.
 * Text       All text is UTF-8.
 * Trust      A package holds machine code. Load only one that you would run as a program.
 */
#ifndef TREADLE_RUNTIME_H
#define TREADLE_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define TREADLE_API __attribute__((visibility("default")))
#else
#define TREADLE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add failures, so compare with TREADLE_OK. */
typedef int32_t treadle_status;
enum {
  TREADLE_OK = 0,
  TREADLE_FAILED = 1,           /* a bad file, a lost device, a prompt that does not fit, ... */
  TREADLE_INVALID_ARGUMENT = 2, /* a null pointer, a wrong struct_size, an option out of range */
  TREADLE_BUFFER_TOO_SMALL = 3
};

typedef int32_t treadle_finish_reason;
enum {
  TREADLE_FINISH_STOP = 0,     /* a stop token or a stop string */
  TREADLE_FINISH_LENGTH = 1,   /* max_tokens, or the end of the context */
  TREADLE_FINISH_CANCELLED = 2 /* by the callback */
};

typedef struct treadle_model treadle_model;
typedef struct treadle_chat treadle_chat;

/* "MAJOR.MINOR.PATCH". */
TREADLE_API const char* treadle_version(void);

/* The message of this thread's last failure, valid until its next one. Never NULL. */
TREADLE_API const char* treadle_last_error(void);

/* Zero in any field but struct_size asks for the default. */
typedef struct treadle_model_options {
  size_t struct_size;
  const char* device; /* "auto", "cpu" or "vulkan[:N]"; a named device is used or refused */
  int32_t context;    /* in tokens; the default is the model's own, at most 8192, shrunk to fit memory */
  int32_t threads;    /* of the CPU device */
} treadle_model_options;

/* `options` may be NULL. On failure *model is NULL. */
TREADLE_API treadle_status treadle_model_load(const char* package_folder, const treadle_model_options* options,
                                              treadle_model** model);
TREADLE_API void treadle_model_free(treadle_model* model);

/* The device in use, such as "vulkan:0". Valid while the model is. */
TREADLE_API const char* treadle_model_device(const treadle_model* model);
/* The most tokens that a prompt and its output can have together. */
TREADLE_API int32_t treadle_model_context(const treadle_model* model);

/* Sets *count to the number of tokens in the text. If that exceeds `capacity`, writes none of them and returns
 * TREADLE_BUFFER_TOO_SMALL; `tokens` may be NULL if `capacity` is 0. With `add_special` not 0, adds what the model
 * expects around a prompt, such as its start token. */
TREADLE_API treadle_status treadle_tokenize(const treadle_model* model, const char* text, size_t text_bytes,
                                            int add_special, int32_t* tokens, size_t capacity, size_t* count);

/* Set struct_size, call treadle_generate_defaults, and then change what you need. */
typedef struct treadle_generate_options {
  size_t struct_size;
  int32_t max_tokens;      /* negative: until the context is full */
  float temperature;       /* 0 is greedy */
  int32_t top_k;           /* 0 keeps all */
  float top_p;             /* 1 keeps all */
  float min_p;             /* 0 keeps all */
  float repeat_penalty;    /* 1 is none */
  int64_t seed;            /* negative: a new one for each call */
  const char* const* stop; /* strings that end the text and are left out of it */
  size_t stop_count;
} treadle_generate_options;

/* Fills in what the model's publisher advises. */
TREADLE_API treadle_status treadle_generate_defaults(const treadle_model* model, treadle_generate_options* options);

/* Gets each generated token, a final stop token too, with the text that it completes. The text is whole characters,
 * may be empty, has a zero byte after it, and is valid during the call. Return 0 to go on, or anything else to stop. */
typedef int (*treadle_token_callback)(void* user_data, int32_t token, const char* text, size_t text_bytes);

/* Continues the prompt, with no chat template. Needs no tokenizer; the text is then empty.
 * `options` and `finish_reason` may be NULL. */
TREADLE_API treadle_status treadle_generate(treadle_model* model, const int32_t* prompt, size_t prompt_tokens,
                                            const treadle_generate_options* options, treadle_token_callback callback,
                                            void* user_data, treadle_finish_reason* finish_reason);

/* Starts a conversation. `system` may be NULL. On failure *chat is NULL. */
TREADLE_API treadle_status treadle_chat_create(treadle_model* model, const char* system, treadle_chat** chat);
TREADLE_API void treadle_chat_free(treadle_chat* chat);

/* Adds the user's message and streams the reply. A reply that the callback stops is kept as far as it got; a failure
 * leaves the conversation as it was. When the context is full, the oldest turns are dropped.
 * `options` and `finish_reason` may be NULL. */
TREADLE_API treadle_status treadle_chat_send(treadle_chat* chat, const char* message, size_t message_bytes,
                                             const treadle_generate_options* options, treadle_token_callback callback,
                                             void* user_data, treadle_finish_reason* finish_reason);
/* How many turns were dropped since the chat began or was reset. */
TREADLE_API int32_t treadle_chat_dropped_turns(const treadle_chat* chat);
/* Forgets every turn, but not the system message. */
TREADLE_API treadle_status treadle_chat_reset(treadle_chat* chat);

#ifdef __cplusplus
}
#endif

#endif
