/* Multiplies two matrices tile by tile. It prints its speed, and writes each row's sum. */
#include <omp.h>
#include <stdio.h>

#define N 512
static double a[N][N], b[N][N], c[N][N];

static void multiply_tile(int row, int column, int inner) {
    for (int i = row; i < row + ROWS; i++)
        for (int k = inner; k < inner + INNER; k++)
            for (int j = column; j < column + COLUMNS; j++)
                c[i][j] += a[i][k] * b[k][j];
}

int main(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            a[i][j] = (i * 7 + j * 3) % 11 / 11.0;
            b[i][j] = (i * 5 + j * 13) % 17 / 17.0;
        }

    double began = omp_get_wtime();
    for (int round = 0; round < 3; round++) {
#pragma omp parallel for
        for (int row = 0; row < N; row += ROWS)
            for (int inner = 0; inner < N; inner += INNER)
                for (int column = 0; column < N; column += COLUMNS)
                    multiply_tile(row, column, inner);
    }
    printf("seconds: %.6f\n", omp_get_wtime() - began);

    FILE *sums = fopen("sums.txt", "w");
    if (!sums) return 1;
    for (int i = 0; i < N; i++) {
        double sum = 0;
        for (int j = 0; j < N; j++) sum += c[i][j];
        fprintf(sums, "%.12e\n", sum);
    }
    return fclose(sums) != 0;
}
