// The CPU back end's tests, on the targets of this folder.
#include "unit/cpu/cache_commands_test.cpp"
