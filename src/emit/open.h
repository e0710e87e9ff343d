#ifndef CASTNET_OPEN_1
#define CASTNET_OPEN_1

/* A size that is chosen at run time. Both ends are included. */
typedef struct castnet_range {
    const char *name; /* UTF-8 */
    int64_t low;
    int64_t high;
} castnet_range;

/* The bundle of a function with such sizes. The shapes and sizes of its symbols are their room. */
typedef struct castnet_open_bundle {
    castnet_bundle bundle;
    size_t size_count;
    const castnet_range *ranges;
    /* Writes the real length of each axis of io[tensor]. State may need all its room, whatever those are. */
    void (*shape_for)(const int64_t *sizes, size_t tensor, uint64_t *shape);
    /* NULL, unless state grows. After a run that has succeeded, it changes the lengths of that among the sizes. */
    void (*advance)(int64_t *sizes);
} castnet_open_bundle;

/* The rest of a bundle, or NULL if all its sizes are fixed. */
static inline const castnet_open_bundle *castnet_as_open(const castnet_bundle *bundle) {
    size_t tensor;
    for (tensor = 0; tensor < bundle->io_count; tensor++) {
        if (bundle->symbols[tensor].category == CASTNET_CATEGORY_SIZES) return (const castnet_open_bundle *)bundle;
    }
    return NULL;
}

#endif
