// The CPU back end's tests, on the targets of this folder.
#include "unit/cpu/recurrence_test.cpp"
