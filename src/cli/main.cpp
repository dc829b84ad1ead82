#include "cli/program.h"

int main(int argc, char** argv) { return treadle::cli::run_program(argc, argv); }
