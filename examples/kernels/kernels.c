/* Six small kernels. `./kernels NAME` runs one, prints its time and writes its checksum. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SIDE = 256, CELLS = SIDE * SIDE };
static unsigned a[CELLS], b[CELLS], c[CELLS];

static void matmul(void) {
    for (int i = 0; i < SIDE; i++)
        for (int k = 0; k < SIDE; k++)
            for (int j = 0; j < SIDE; j++) c[i * SIDE + j] += a[i * SIDE + k] * b[k * SIDE + j];
}

static void triad(void) {
    for (int i = 0; i < CELLS; i++) c[i] += a[i] + 3 * b[i];
}

static void blur(void) {
    for (int i = SIDE; i < CELLS - SIDE; i++)
        c[i] += (a[i - SIDE] + a[i - 1] + a[i + 1] + a[i + SIDE]) / 4;
}

static void transpose(void) {
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++) c[j * SIDE + i] += a[i * SIDE + j];
}

static void histogram(void) {
    for (int i = 0; i < CELLS; i++) c[a[i] % 1024]++;
}

/* Each load waits for the one before, so a compiler can do little for it. */
static void chase(void) {
    unsigned at = c[0];
    for (int i = 0; i < CELLS; i++) at = a[at % CELLS] + i;
    c[0] = at;
}

static const struct {
    const char *name;
    void (*run)(void);
    int rounds;
} kernels[] = {
    {"matmul", matmul, 8},         {"triad", triad, 2000},         {"blur", blur, 1000},
    {"transpose", transpose, 400}, {"histogram", histogram, 1000}, {"chase", chase, 200},
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **words) {
    for (size_t k = 0; count == 2 && k < sizeof kernels / sizeof *kernels; k++) {
        if (strcmp(words[1], kernels[k].name)) continue;
        unsigned state = 1, sum = 0;
        for (int i = 0; i < CELLS; i++) {
            a[i] = (state = state * 1664525 + 1013904223) >> 8;
            b[i] = state >> 20;
        }
        double start = now();
        for (int round = 0; round < kernels[k].rounds; round++) kernels[k].run();
        double seconds = now() - start;
        for (int i = 0; i < CELLS; i++) sum = sum * 31 + c[i];
        FILE *file = fopen("checksum.txt", "w");
        if (!file || fprintf(file, "%u\n", sum) < 0 || fclose(file)) return 1;
        printf("seconds: %.6f\n", seconds);
        return 0;
    }
    fprintf(stderr, "name one kernel, such as matmul\n");
    return 2;
}
