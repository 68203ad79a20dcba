#include "cli/command.h"

int main(int argc, char** argv) { return samerun::RunCommandLine(argc, argv); }
