/* Chats with a package, a line at a time. Ctrl-C ends a reply, and Ctrl-D the program. */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <treadle/runtime.h>

static volatile sig_atomic_t interrupted;

static void interrupt(int number) { interrupted = number; }

static int show(void* user_data, int32_t token, const char* text, size_t text_bytes) {
  (void)user_data, (void)token;
  fwrite(text, 1, text_bytes, stdout);
  fflush(stdout);
  return interrupted; /* anything but 0 ends the reply */
}

int main(int count, char** arguments) {
  if (count != 2) {
    fprintf(stderr, "usage: %s PACKAGE\n", arguments[0]);
    return 2;
  }
  treadle_model* model = NULL;
  treadle_chat* chat = NULL;
  if (treadle_model_load(arguments[1], NULL, &model) != TREADLE_OK ||
      treadle_chat_create(model, NULL, &chat) != TREADLE_OK) {
    fprintf(stderr, "%s\n", treadle_last_error());
    treadle_model_free(model);
    return 1;
  }
  sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);

  char* line = NULL;
  size_t capacity = 0;
  while (fputs("> ", stderr), getline(&line, &capacity, stdin) > 0) {
    interrupted = 0;
    /* A failure, such as too long a message, leaves the conversation as it was. */
    if (treadle_chat_send(chat, line, strcspn(line, "\r\n"), NULL, show, NULL, NULL) != TREADLE_OK) {
      fprintf(stderr, "%s\n", treadle_last_error());
    }
    show(NULL, 0, "\n", 1);
  }
  free(line);
  treadle_chat_free(chat);
  treadle_model_free(model);
  return 0;
}
