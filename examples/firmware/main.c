/* Classifies one digit, with no operating system, libc or heap. */

#include "digits.h"

/* Writes to the serial port. It is in the board's start.S, which calls main and then powers off. */
void put_byte(unsigned char byte);

static const float image[DIGITS_IN_IMAGE_LENGTH] = {
#include "../digits/seven.txt"
};

static _Alignas(CASTNET_ALIGNMENT) unsigned char workspace[DIGITS_WORKSPACE_SIZE];

static void print(const char *text) {
    while (*text) put_byte(*text++);
}

int main(void) {
    float scores[DIGITS_OUT_SCORES_LENGTH];
    if (digits_infer(digits_weights, image, scores, workspace, NULL) != CASTNET_OK) {
        print("The run failed.\n");
        return 1;
    }

    int best = 0;
    for (int digit = 1; digit < DIGITS_OUT_SCORES_LENGTH; digit++) {
        if (scores[digit] > scores[best]) best = digit;
    }
    print("The digit is ");
    put_byte('0' + best);
    print(".\n");
    return 0;
}
