/* Heat spreading over a square plate whose edges are held at zero.
 *
 * The plate starts as one sine bump. Each step then shrinks the bump by a known factor without
 * changing its shape, so the program can check its own answer.
 *
 * It times its three parallel loops, and THREADS_1 to THREADS_3 can set each one's threads.
 */
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 700, STEPS = 400 };

static double plates[2][N][N];

static double bump(int i, int j) { return sin(M_PI * i / (N - 1)) * sin(M_PI * j / (N - 1)); }

static int threads(const char *variable) {
    const char *stated = getenv(variable);
    return stated ? atoi(stated) : omp_get_max_threads();
}

static void fill(void) {
#pragma omp parallel for num_threads(threads("THREADS_1"))
    for (int i = 1; i < N - 1; i++)
        for (int j = 1; j < N - 1; j++)
            plates[0][i][j] = bump(i, j);
}

static void step(double (*restrict from)[N], double (*restrict to)[N]) {
#pragma omp parallel for num_threads(threads("THREADS_2"))
    for (int i = 1; i < N - 1; i++)
        for (int j = 1; j < N - 1; j++)
            to[i][j] = 0.25 * (from[i - 1][j] + from[i + 1][j] + from[i][j - 1] + from[i][j + 1]);
}

static int count_wrong(void) {
    double shrunk = pow(cos(M_PI / (N - 1)), STEPS);
    int wrong = 0;
#pragma omp parallel for num_threads(threads("THREADS_3")) reduction(+ : wrong)
    for (int i = 1; i < N - 1; i++)
        for (int j = 1; j < N - 1; j++)
            wrong += !(fabs(plates[STEPS % 2][i][j] - shrunk * bump(i, j)) < 1e-9);
    return wrong;
}

int main(void) {
    double start = omp_get_wtime();
    fill();
    double filled = omp_get_wtime();
    for (int s = 0; s < STEPS; s++)
        step(plates[s % 2], plates[1 - s % 2]);
    double stepped = omp_get_wtime();
    int wrong = count_wrong();
    double end = omp_get_wtime();

    FILE *loops = fopen("stencil_run_time_result.txt", "w");
    FILE *total = fopen("total_runtime.txt", "w");
    if (!loops || !total)
        return 1;
    fprintf(loops, "1:%f\n2:%f\n3:%f\n", filled - start, stepped - filled, end - stepped);
    fprintf(total, "%f\n", end - start);

    printf("threads: %d\n", omp_get_max_threads());
    printf("GFLOPS: %.3f\n", 4.0 * (N - 2) * (N - 2) * STEPS / (stepped - filled) / 1e9);
    puts(wrong ? "wrong" : "correct");
    return 0;
}
