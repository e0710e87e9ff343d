/* Classifies one digit. README.md has the commands that build it. */

#include <stdio.h>

#include "digits.h"

static const float image[DIGITS_IN_IMAGE_LENGTH] = {
#include "seven.txt"
};

static _Alignas(CASTNET_ALIGNMENT) unsigned char workspace[DIGITS_WORKSPACE_SIZE];

int main(void) {
    if (!digits_supported()) {
        fputs("digits.o was compiled for another processor\n", stderr);
        return 1;
    }

    float scores[DIGITS_OUT_SCORES_LENGTH];
    int status = digits_infer(digits_weights, image, scores, workspace, NULL);
    if (status != CASTNET_OK) {
        fprintf(stderr, "the run failed with status %d\n", status);
        return 1;
    }

    int best = 0;
    for (int digit = 1; digit < DIGITS_OUT_SCORES_LENGTH; digit++) {
        if (scores[digit] > scores[best]) best = digit;
    }
    printf("The digit is %d.\n", best);
    return 0;
}
