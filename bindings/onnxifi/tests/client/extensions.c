/* The properties of castnet's own header. */

#include "client.h"

typedef struct {
    Descriptor weight;
    int times;
    onnxStatus end;
} Script;

static onnxStatus next_weight(void* user, Descriptor* weight) {
    Script* script = user;
    *weight = script->weight;
    return script->times-- > 0 ? ONNXIFI_STATUS_SUCCESS : script->end;
}

static onnxStatus init_with_reader(const char* path, Script script, onnxGraph* graph) {
    castnetWeightReader weight_reader = {1, (const char*[]){"w"}, next_weight, &script};
    return init_graph(path, LIST(CASTNET_GRAPH_PROPERTY_WEIGHT_READER, ADDRESS(&weight_reader)), graph);
}

void reader(void) {
    const char* models[] = {"add.onnx", "open_add.onnx"};
    const onnxStatus end = ONNXIFI_STATUS_FALLBACK;
    for (int i = 0; i < 2; i++) {
        float x[2] = {1, 2}, w[2] = {10, 20}, y[2];
        Descriptor weight = FLOATS("w", w, 2);
        onnxGraph graph;
        EXPECT(UNIDENTIFIED_NAME, init_with_reader(models[i], (Script){weight, 0, end}, &graph));
        EXPECT(INVALID_NAME, init_with_reader(models[i], (Script){weight, 2, end}, &graph));
        EXPECT(INVALID_NAME, init_with_reader(models[i], (Script){FLOATS("x", w, 2), 1, end}, &graph));
        EXPECT(MISMATCHING_SHAPE, init_with_reader(models[i], (Script){FLOATS("w", w, 1), 1, end}, &graph));
        Script failing = {weight, 1, ONNXIFI_STATUS_NO_DEVICE_RESOURCES};
        EXPECT(NO_DEVICE_RESOURCES, init_with_reader(models[i], failing, &graph));
        OK(init_with_reader(models[i], (Script){weight, 1, end}, &graph));
        w[0] = 0;
        OK(infer(graph, FLOATS("x", x, 2), FLOATS("y", y, 2)));
        CHECK(y[0] == 11 && y[1] == 22);
        OK(api.onnxReleaseGraph(graph));
    }
}

void stream(void) {
    float x[3] = {1, 2, 3}, y[3] = {0};
    onnxGraph graph;
    EXPECT(INVALID_MODEL, init_graph("neg.onnx", LIST(CASTNET_GRAPH_PROPERTY_BLOCK_STREAM, 1), &graph));
    EXPECT(UNSUPPORTED_SHAPE, init_graph("append.stream", LIST(CASTNET_GRAPH_PROPERTY_BLOCK_STREAM, 1), &graph));
    graph = load("neg.stream", LIST(CASTNET_GRAPH_PROPERTY_BLOCK_STREAM, 1));
    for (uint64_t length = 2; length <= 3; length++) {
        OK(infer(graph, FLOATS("x", x, 1, length), FLOATS("y", y, 1, length)));
        CHECK(y[length - 1] == -x[length - 1]);
    }
    EXPECT(MISMATCHING_SHAPE, infer(graph, FLOATS("x", x, 1, 1), FLOATS("y", y, 1, 1)));
    OK(api.onnxReleaseGraph(graph));
}

void sequence(void) {
    const uint64_t length = CASTNET_GRAPH_PROPERTY_MAX_SEQUENCE_LENGTH;
    const uint64_t name = CASTNET_GRAPH_PROPERTY_SEQUENCE_DIMENSION;
    float x[8] = {0}, y[6] = {9, 9, 9, 9, 9, 9};
    onnxGraph graph = load("open_neg.onnx", LIST(length, 3, name, ADDRESS("length")));
    Descriptor in = FLOATS("x", x, 2, 2), out = FLOATS("y", y, 2, 3);
    OK(api.onnxSetGraphIO(graph, 1, &in, 1, &out));
    /* The padded copy is made after the fence. */
    onnxEvent ready = new_event(), done = run_after(graph, ready);
    for (int i = 0; i < 8; i++) x[i] = i + 1;
    OK(api.onnxSignalEvent(ready));
    OK(finish(done));
    OK(finish(ready));
    CHECK(y[0] == -1 && y[1] == -2 && y[2] == 0 && y[3] == -3 && y[4] == -4 && y[5] == 0);
    EXPECT(MISMATCHING_SHAPE, infer(graph, FLOATS("x", x, 2, 4), out));
    OK(api.onnxReleaseGraph(graph));

    graph = load("neg.onnx", LIST(length, 2));
    OK(infer(graph, FLOATS("x", x + 4, 1), FLOATS("y", y, 2)));
    CHECK(y[0] == -5 && y[1] == 0);
    OK(api.onnxReleaseGraph(graph));
    EXPECT(INVALID_PROPERTY, init_graph("neg.onnx", LIST(length, 5), &graph));
    EXPECT(INVALID_PROPERTY, init_graph("open_neg.onnx", LIST(length, 3, name, ADDRESS("other")), &graph));
    EXPECT(INVALID_PROPERTY, init_graph("open_neg.onnx", LIST(name, ADDRESS("length")), &graph));
}

static void count_kernels(void* count, const castnetTraceEvent* event) {
    *(int*)count += event->phase == 'X' && !strcmp(event->name, "the node");
}

void traces(void) {
    for (uint64_t mode = CASTNET_TRACE_OFF; mode <= CASTNET_TRACE_MERGED; mode++) {
        float x[2] = {1, 2}, y[2];
        onnxGraph graph = load("neg.onnx", LIST(CASTNET_GRAPH_PROPERTY_TRACE, mode));
        Descriptor in = FLOATS("x", x, 2), out = FLOATS("y", y, 2);
        for (int run = 0; run < 3; run++) {
            onnxMemoryFenceV1 after = fence(NULL);
            OK(set_io_and_run(graph, 1, &in, 1, &out, &after));
            OK(api.onnxWaitEvent(after.event));
            int kernels = 0;
            onnxStatus status = visit_trace(after.event, count_kernels, &kernels);
            CHECK(mode == CASTNET_TRACE_OFF ? status == ONNXIFI_STATUS_INVALID_STATE : !status && kernels == 1);
            OK(finish(after.event));
        }
        if (mode == CASTNET_TRACE_MERGED) {
            EXPECT(NO_SYSTEM_RESOURCES, write_trace(graph, "missing/trace.json"));
            OK(write_trace(graph, "trace.json"));
        } else {
            EXPECT(INVALID_STATE, write_trace(graph, "trace.json"));
        }
        OK(api.onnxReleaseGraph(graph));
    }
}
