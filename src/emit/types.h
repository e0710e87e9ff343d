/* An axis of which only the leading entries are meaningful. io[count] is the int64_t output that counts them. */
typedef struct castnet_bound {
    uint32_t axis;
    uint32_t count;
} castnet_bound;

/* A named tensor. */
typedef struct castnet_symbol {
    const char *name; /* UTF-8 */
    uint32_t category; /* CASTNET_CATEGORY_... */
    uint32_t type; /* CASTNET_TYPE_... */
    size_t rank;
    const uint64_t *shape;
    uint64_t offset; /* its position in io, or its byte offset in the weights or the workspace */
    uint64_t size; /* bytes */
    float scale; /* 0, or else a stored q stands for (q - zero_point) * scale */
    int32_t zero_point;
    size_t bound_count;
    const castnet_bound *bounds;
} castnet_symbol;

/* All that a program needs in order to call a function that it knows nothing else about. Sizes are in bytes. */
typedef struct castnet_bundle {
    int32_t (*run)(const void *weights, void *const *io, void *workspace, const castnet_pool *pool);
    uint64_t weights_size;
    uint64_t workspace_size;
    uint64_t thread_workspace_size;
    uint64_t stack_size;
    size_t io_count; /* the first symbols are the tensors of io, in order */
    size_t symbol_count;
    const castnet_symbol *symbols;
} castnet_bundle;
