// mpi_all_sum BYTES COUNT: checks one MPI_Allreduce, and prints the slowest rank's median seconds for COUNT more.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int compare(const void* one, const void* other) {
  return (*(const double*)one > *(const double*)other) - (*(const double*)one < *(const double*)other);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0, size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const int length = atoi(argv[1]) / (int)sizeof(float), count = atoi(argv[2]);
  float* values = malloc(length * sizeof *values);
  double* times = malloc(count * sizeof *times);

  for (int i = 0; i < length; ++i) values[i] = (float)(i % 1000 + rank);
  MPI_Allreduce(MPI_IN_PLACE, values, length, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  for (int i = 0; i < length; ++i) {
    values[i] -= (float)(i % 1000 * size + size * (size - 1) / 2);
    if (values[i] != 0) MPI_Abort(MPI_COMM_WORLD, 1);
  }

  for (int i = 0; i < count; ++i) {
    const double start = MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, values, length, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    times[i] = MPI_Wtime() - start;
  }
  qsort(times, count, sizeof *times, compare);
  double slowest = 0;
  MPI_Reduce(&times[count / 2], &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("%g\n", slowest);

  free(values);
  free(times);
  return MPI_Finalize();
}
