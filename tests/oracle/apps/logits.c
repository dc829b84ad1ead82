/* Usage: logits PACKAGE TOKEN...
 * Writes the logits after each token as floats, and then the next few greedy tokens as 32-bit integers.
 * Built with -DLIBRARY=FUNCTION, it runs that model library. With FORBID_CODE in its environment, it first gives up the
 * right to make any memory executable, as some systems demand of an app. */
#include <dlpack/dlpack.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <treadle/runtime.h>

#ifndef LIBRARY
#define LIBRARY() NULL
#endif

enum { STEPS = 6 };

static void forbid_code(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 5, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pkey_mprotect, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
    perror("seccomp");
    exit(77);
  }
  if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) abort();
}

static void check(treadle_status status) {
  if (status == TREADLE_OK) return;
  fprintf(stderr, "%s\n", treadle_last_error());
  exit(1);
}

static int write_token(void* file, int32_t token, const char* text, size_t text_bytes) {
  (void)text, (void)text_bytes;
  return fwrite(&token, sizeof token, 1, file) != 1;
}

int main(int count, char** arguments) {
  if (getenv("FORBID_CODE") != NULL) forbid_code();
  int64_t length = count - 2;
  int32_t tokens[length];
  for (int i = 0; i < length; ++i) tokens[i] = atoi(arguments[i + 2]);

  const treadle_model_options options = {sizeof options, "cpu", .threads = 2, .library = LIBRARY()};
  treadle_model* model = NULL;
  check(treadle_model_load(arguments[1], &options, &model));

  DLManagedTensorVersioned prompt = {{1, 0}, .dl_tensor = {tokens, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &length}};
  treadle_named_tensor logits = {"logits", NULL};
  check(treadle_model_run(model, &(treadle_named_tensor){"tokens", &prompt}, 1, &logits, 1, NULL));
  const DLTensor* result = &logits.tensor->dl_tensor;
  fwrite(result->data, sizeof(float), result->shape[0] * result->shape[1], stdout);
  treadle_tensor_free(logits.tensor);

  treadle_generate_options greedy = {.struct_size = sizeof greedy};
  check(treadle_generate_defaults(model, &greedy));
  greedy.temperature = 0;
  greedy.max_tokens = STEPS;
  check(treadle_generate(model, tokens, length, &greedy, write_token, stdout, NULL));
  treadle_model_free(model);
  return 0;
}
