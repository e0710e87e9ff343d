/* The rows of the table `models`, which a test appends to this for its driver. A row of zeros ends the table. */

#include <stddef.h>
#include <stdint.h>

typedef int32_t entry(const void *weights, void *const *io, void *workspace, const void *pool);

struct tensor {
    size_t size, alignment;
    int is_state;
};

struct model {
    const char *title;
    entry *run;
    const void *weights;
    size_t workspace_size, input_count, io_count;
    const struct tensor *tensors;
};
