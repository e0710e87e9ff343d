/* What the client's cases share. */

#include <onnx/onnxifi_loader.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "castnet_onnxifi.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define EXPECT(status, call) expect(__FILE__, __LINE__, ONNXIFI_STATUS_##status, call)
#define OK(call) EXPECT(SUCCESS, call)
#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))
#define LIST(...) ((const uint64_t[]){__VA_ARGS__, 0})
/* The shape ends at its first 0. */
#define FLOATS(name, buffer, ...) describe(name, ONNXIFI_DATATYPE_FLOAT32, buffer, LIST(__VA_ARGS__))

typedef onnxTensorDescriptorV1 Descriptor;

typedef struct {
    size_t size;
    unsigned char* data;
} Bytes;

extern struct onnxifi_library api;
extern onnxBackendID id;
extern onnxBackend backend;
extern onnxGetExtensionFunctionAddressFunction find_extension;
extern onnxSetIOAndRunGraphFunction set_io_and_run;
extern castnetSetGraphPriorityFunction set_priority;
extern castnetVisitTraceEventsFunction visit_trace;
extern castnetWriteTraceFunction write_trace;
extern castnetGetLastErrorFunction get_last_error;

void open_library(const char* path);
void close_library(void);
void fail(const char* file, int line, const char* text);
void expect(const char* file, int line, onnxStatus expected, onnxStatus found);
const char* last_error(void);
Bytes read_file(const char* path);
Descriptor describe(const char* name, onnxEnum type, const void* buffer, const uint64_t* shape);
onnxMemoryFenceV1 fence(onnxEvent event);
onnxEvent new_event(void);
int is_signalled(onnxEvent event);
onnxStatus init_graph(const char* path, const uint64_t* properties, onnxGraph* graph);
onnxGraph load(const char* path, const uint64_t* properties);
/* Starts a run after `input`, and returns its event. */
onnxEvent run_after(onnxGraph graph, onnxEvent input);
/* Waits for an event, and releases it. */
onnxStatus finish(onnxEvent event);
/* A whole run, for one input and one output. */
onnxStatus infer(onnxGraph graph, Descriptor input, Descriptor output);

void information(void), handles(void), compatibility(void), descriptors(void), weights(void);
void digits(void), fences(void), failures(void), queue(void), release(void), shapes(void), threads(void);
void priority(void), reader(void), stream(void), sequence(void), traces(void);
