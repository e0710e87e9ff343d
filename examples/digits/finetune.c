/* Trains the classifier further, or with --random from the start. README.md has the commands that build it. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "trainer.h"

#define MAX(a, b) ((a) > (b) ? (a) : (b))

enum { PIXELS = 64, CLASSES = 10, SAMPLES = 1797, HELD_OUT = 360, BATCH = TRAINER_STEP_IN_LABELS_LENGTH };
_Static_assert(HELD_OUT % BATCH == 0, "whole batches must cover the held-out samples");

static struct {
    unsigned char pixels[PIXELS], label;
} samples[SAMPLES];

static _Alignas(CASTNET_ALIGNMENT) unsigned char
    workspace[MAX(TRAINER_STEP_WORKSPACE_SIZE, MAX(TRAINER_MAIN_WORKSPACE_SIZE, TRAINER_INIT_WORKSPACE_SIZE))];

/* The step has every tensor: the batch, the weights, the optimizer's state and the results. */
static void *tensors[TRAINER_STEP_INPUT_COUNT + TRAINER_STEP_OUTPUT_COUNT];

static void require(int condition, const char *message) {
    if (condition) return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

/* The functions share a tensor by its name. */
static void *tensor(const char *name) {
    const castnet_bundle *step = trainer_step_bundle();
    for (size_t i = 0; i < step->io_count; i++) {
        if (strcmp(step->symbols[i].name, name) == 0) return tensors[i];
    }
    return NULL;
}

static void run(const castnet_bundle *function) {
    void *io[sizeof tensors / sizeof *tensors];
    for (size_t i = 0; i < function->io_count; i++) io[i] = tensor(function->symbols[i].name);
    require(function->run(trainer_weights, io, workspace, NULL) == CASTNET_OK, "a run failed");
}

static void load(int row, int sample) {
    float *image = tensor("image");
    int64_t *labels = tensor("labels");
    for (int i = 0; i < PIXELS; i++) image[row * PIXELS + i] = samples[sample].pixels[i];
    labels[row] = samples[sample].label;
}

/* Every input of the model's own function, after the image, is a weight. */
static void randomize(void) {
    const castnet_symbol *inputs = trainer_main_bundle()->symbols;
    for (size_t i = TRAINER_MAIN_IN_IMAGE_INDEX + 1; i < TRAINER_MAIN_INPUT_COUNT; i++) {
        float *weight = tensor(inputs[i].name);
        for (size_t j = 0; j < inputs[i].size / sizeof *weight; j++) weight[j] = 0.2 * rand() / RAND_MAX - 0.1;
    }
}

static void train(int steps, float rate) {
    *(float *)tensor("learning_rate") = rate;
    for (int step = 0; step < steps; step++) {
        for (int row = 0; row < BATCH; row++) load(row, rand() % (SAMPLES - HELD_OUT));
        run(trainer_step_bundle());
    }
}

static void report(const char *when) {
    int right = 0;
    for (int first = SAMPLES - HELD_OUT; first < SAMPLES; first += BATCH) {
        for (int row = 0; row < BATCH; row++) load(row, first + row);
        run(trainer_main_bundle());
        const float *scores = tensor("scores");
        for (int row = 0; row < BATCH; row++, scores += CLASSES) {
            int best = 0;
            for (int digit = 1; digit < CLASSES; digit++) {
                if (scores[digit] > scores[best]) best = digit;
            }
            right += best == samples[first + row].label;
        }
    }
    printf("%s: %d of %d held-out digits are right.\n", when, right, HELD_OUT);
}

int main(int argc, char **argv) {
    int is_random = argc == 4 && strcmp(argv[2], "--random") == 0;
    require(argc == 2 || is_random, "usage: finetune digits.bin [--random SEED]");
    require(trainer_supported(), "trainer.o was compiled for another processor");
    FILE *file = fopen(argv[1], "rb");
    require(file && fread(samples, sizeof samples, 1, file) == 1, "cannot read the digits");
    fclose(file);

    const castnet_bundle *step = trainer_step_bundle();
    for (size_t i = 0; i < step->io_count; i++) {
        tensors[i] = malloc(step->symbols[i].size);
        require(tensors[i] != NULL, "out of memory");
    }
    run(trainer_init_bundle()); /* Writes the model's weights, and the optimizer's first state. */
    if (is_random) {
        srand(strtoul(argv[3], NULL, 10));
        randomize();
    }

    report("Before");
    if (is_random) train(1500, 1e-2f);
    train(500, 1e-3f);
    report("After");
    return 0;
}
