/* Continues a text of token numbers: ./chat COUNT END < prompt. It prints up to COUNT more, and stops before the token END. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "decoder.h"

#define CHUNK DECODER_SIZE_SEQUENCE_LENGTH_HIGH

static _Alignas(CASTNET_ALIGNMENT) unsigned char workspace[DECODER_WORKSPACE_SIZE];
static int64_t ids[CHUNK], mask[DECODER_IN_ATTENTION_MASK_LENGTH];
static float logits[DECODER_OUT_LOGITS_LENGTH];
static void *io[DECODER_INPUT_COUNT + DECODER_OUTPUT_COUNT];
static decoder_sizes sizes; /* The cache is empty while its length is 0. */

static void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

/* Each layer's keys and values get their whole room, which need not be cleared. */
static void bind_tensors(void) {
    const castnet_bundle *bundle = decoder_bundle();
    for (size_t n = 0; n < bundle->io_count; n++) {
        if (bundle->symbols[n].category != CASTNET_CATEGORY_STATE) continue;
        if (!(io[n] = aligned_alloc(CASTNET_ALIGNMENT, bundle->symbols[n].size))) fail("There is no memory for the cache.");
    }
    for (size_t n = 0; n < DECODER_IN_ATTENTION_MASK_LENGTH; n++) mask[n] = 1;
    io[DECODER_IN_INPUT_IDS_INDEX] = ids;
    io[DECODER_IN_ATTENTION_MASK_INDEX] = mask;
    io[DECODER_SIZES_INDEX] = &sizes;
    io[DECODER_OUT_LOGITS_INDEX] = logits;
}

/* Adds the first `count` of `ids` to the cache, and returns the likeliest token to follow them. */
static int64_t feed(int64_t count) {
    sizes.sequence_length = count;
    sizes.total_sequence_length = sizes.past_sequence_length + count;
    const int32_t status = decoder_run(decoder_weights, io, workspace, NULL);
    if (status != CASTNET_OK) fail(status == CASTNET_STATE_FULL ? "The cache is full." : "The model refused the tokens.");
    decoder_advance(&sizes);

    const int64_t vocabulary = DECODER_OUT_LOGITS_LENGTH / CHUNK;
    const float *last = logits + (count - 1) * vocabulary;
    int64_t best = 0;
    for (int64_t token = 1; token < vocabulary; token++) {
        if (last[token] > last[best]) best = token;
    }
    return best;
}

static int64_t read_chunk(void) {
    int64_t count = 0;
    while (count < CHUNK && scanf("%" SCNd64, &ids[count]) == 1) count++;
    return count;
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage: chat COUNT END < prompt");
    bind_tensors();
    int64_t next = -1;
    for (int64_t count; (count = read_chunk()) > 0;) next = feed(count);
    if (next < 0) fail("The prompt has no token.");
    for (long left = atol(argv[1]); left > 0 && next != atol(argv[2]);) {
        printf("%" PRId64 "\n", ids[0] = next);
        fflush(stdout);
        if (--left > 0) next = feed(1);
    }
    return 0;
}
