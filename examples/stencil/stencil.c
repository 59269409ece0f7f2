/* Heat spreading over a square plate whose edges are held at zero.
 *
 * The plate starts as one sine bump. Each step then shrinks the bump by a known factor without
 * changing its shape, so the program can check its own answer.
 */
#include <math.h>
#include <omp.h>
#include <stdio.h>

enum { N = 700, STEPS = 400 };

static double plates[2][N][N];

static double bump(int i, int j) { return sin(M_PI * i / (N - 1)) * sin(M_PI * j / (N - 1)); }

static void step(double (*restrict from)[N], double (*restrict to)[N]) {
#pragma omp parallel for
    for (int i = 1; i < N - 1; i++)
        for (int j = 1; j < N - 1; j++)
            to[i][j] = 0.25 * (from[i - 1][j] + from[i + 1][j] + from[i][j - 1] + from[i][j + 1]);
}

int main(void) {
    for (int i = 1; i < N - 1; i++)
        for (int j = 1; j < N - 1; j++)
            plates[0][i][j] = bump(i, j);

    double start = omp_get_wtime();
    for (int s = 0; s < STEPS; s++)
        step(plates[s % 2], plates[1 - s % 2]);
    double seconds = omp_get_wtime() - start;

    double shrunk = pow(cos(M_PI / (N - 1)), STEPS);
    int wrong = 0;
    for (int i = 1; i < N - 1; i++)
        for (int j = 1; j < N - 1; j++)
            wrong += !(fabs(plates[STEPS % 2][i][j] - shrunk * bump(i, j)) < 1e-9);

    printf("threads: %d\n", omp_get_max_threads());
    printf("GFLOPS: %.3f\n", 4.0 * (N - 2) * (N - 2) * STEPS / seconds / 1e9);
    puts(wrong ? "wrong" : "correct");
    return 0;
}
