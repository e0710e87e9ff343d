#include <dlfcn.h>

#include "client.h"

struct onnxifi_library api;
onnxBackendID id;
onnxBackend backend;
onnxGetExtensionFunctionAddressFunction find_extension;
onnxSetIOAndRunGraphFunction set_io_and_run;
castnetSetGraphPriorityFunction set_priority;
castnetVisitTraceEventsFunction visit_trace;
castnetWriteTraceFunction write_trace;
castnetGetLastErrorFunction get_last_error;

static onnxExtensionFunctionPointer extension(const char* name) {
    onnxExtensionFunctionPointer function;
    OK(find_extension(id, name, &function));
    return function;
}

void open_library(const char* path) {
    CHECK(onnxifi_load(ONNXIFI_LOADER_FLAG_VERSION_1_0, path, &api));
    size_t count = 1;
    OK(api.onnxGetBackendIDs(&id, &count));
    OK(api.onnxInitBackend(id, NULL, &backend));
    /* Debian builds the loader without ONNXIFI_ENABLE_EXT. */
    find_extension = (onnxGetExtensionFunctionAddressFunction)dlsym(api.handle, "onnxGetExtensionFunctionAddress");
    CHECK(find_extension);
    set_io_and_run = (onnxSetIOAndRunGraphFunction)extension("onnxSetIOAndRunGraph");
    set_priority = (castnetSetGraphPriorityFunction)extension("castnetSetGraphPriority");
    visit_trace = (castnetVisitTraceEventsFunction)extension("castnetVisitTraceEvents");
    write_trace = (castnetWriteTraceFunction)extension("castnetWriteTrace");
    get_last_error = (castnetGetLastErrorFunction)extension("castnetGetLastError");
}

void close_library(void) {
    OK(api.onnxReleaseBackend(backend));
    OK(api.onnxReleaseBackendID(id));
    EXPECT(INVALID_ID, api.onnxReleaseBackendID(id));
    onnxifi_unload(&api);
}

const char* last_error(void) {
    static char text[4096];
    size_t size = sizeof text;
    return get_last_error && get_last_error(text, &size) == ONNXIFI_STATUS_SUCCESS ? text : "";
}

void fail(const char* file, int line, const char* text) {
    fprintf(stderr, "%s:%d: %s (the last error: %s)\n", file, line, text, last_error());
    exit(1);
}

void expect(const char* file, int line, onnxStatus expected, onnxStatus found) {
    if (found == expected) return;
    fprintf(stderr, "the status is %#x, not %#x\n", found, expected);
    fail(file, line, "a wrong status");
}

Bytes read_file(const char* path) {
    FILE* file = fopen(path, "rb");
    CHECK(file && fseek(file, 0, SEEK_END) == 0);
    size_t size = ftell(file);
    Bytes bytes = {size, malloc(size)};
    rewind(file);
    CHECK(fread(bytes.data, 1, size, file) == size);
    fclose(file);
    return bytes;
}

Descriptor describe(const char* name, onnxEnum type, const void* buffer, const uint64_t* shape) {
    uint32_t rank = 0;
    while (shape[rank]) rank++;
    return (Descriptor){
        ONNXIFI_TAG_TENSOR_DESCRIPTOR_V1, name, type, ONNXIFI_MEMORY_TYPE_CPU, rank, shape, ADDRESS(buffer)};
}

onnxMemoryFenceV1 fence(onnxEvent event) {
    return (onnxMemoryFenceV1){ONNXIFI_TAG_MEMORY_FENCE_V1, ONNXIFI_SYNCHRONIZATION_EVENT, {event}};
}

onnxEvent new_event(void) {
    onnxEvent event;
    OK(api.onnxInitEvent(backend, &event));
    return event;
}

int is_signalled(onnxEvent event) {
    onnxEventState state;
    OK(api.onnxGetEventState(event, &state));
    CHECK(state == ONNXIFI_EVENT_STATE_SIGNALLED || state == ONNXIFI_EVENT_STATE_NONSIGNALLED);
    return state == ONNXIFI_EVENT_STATE_SIGNALLED;
}

onnxStatus init_graph(const char* path, const uint64_t* properties, onnxGraph* graph) {
    Bytes model = read_file(path);
    onnxStatus status = api.onnxInitGraph(backend, properties, model.size, model.data, 0, NULL, graph);
    free(model.data);
    CHECK((status == ONNXIFI_STATUS_SUCCESS) == (*graph != NULL));
    return status;
}

onnxGraph load(const char* path, const uint64_t* properties) {
    onnxGraph graph;
    OK(init_graph(path, properties, &graph));
    return graph;
}

onnxEvent run_after(onnxGraph graph, onnxEvent input) {
    onnxMemoryFenceV1 before = fence(input), after = fence(NULL);
    OK(api.onnxRunGraph(graph, &before, &after));
    return after.event;
}

onnxStatus finish(onnxEvent event) {
    onnxStatus status = api.onnxWaitEvent(event);
    CHECK(is_signalled(event));
    OK(api.onnxReleaseEvent(event));
    return status;
}

onnxStatus infer(onnxGraph graph, Descriptor input, Descriptor output) {
    onnxMemoryFenceV1 after = fence(NULL);
    onnxStatus status = set_io_and_run(graph, 1, &input, 1, &output, &after);
    return status == ONNXIFI_STATUS_SUCCESS ? finish(after.event) : status;
}
