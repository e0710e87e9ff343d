/* Runs every model of models.h: inputs come from standard input, and outputs go to standard output. */

#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "models.h"

/* Memory full of NaNs, that ends where a guard page begins. */
static void *guarded(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (size + page - 1) / page * page;
    char *start = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + room, page, PROT_NONE)) abort();
    return memset(start + room - size, 0xff, size);
}

int main(void) {
    for (const struct model *model = models; model->run; model++) {
        fprintf(stderr, "%s\n", model->title);
        void *io[model->io_count];
        for (size_t i = 0; i < model->io_count; i++) {
            size_t size = model->tensors[i].size;
            io[i] = guarded(size);
            if (i < model->input_count && fread(io[i], 1, size, stdin) != size) abort();
        }
        int32_t status = model->run(model->weights, io, guarded((model->workspace_size + 63) / 64 * 64), NULL);
        if (status) return status;
        for (size_t i = model->input_count; i < model->io_count; i++) fwrite(io[i], 1, model->tensors[i].size, stdout);
    }
    return 0;
}
