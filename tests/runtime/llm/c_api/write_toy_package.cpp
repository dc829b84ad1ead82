// Usage: write_toy_package KERNELS.so FOLDER
#include "runtime/llm/toy/toy_package.h"

int main(int count, char** arguments) {
  using namespace treadle;
  if (count != 3) return 2;
  const runtime::Package package = toy::blueprint(read_file(arguments[1])).write(arguments[2]);
  toy::tokenizer().save(package.folder / runtime::kTokenizerFile);
}
