// The CPU back end's tests, on the targets of this folder.
#include "unit/cpu/experts_test.cpp"
