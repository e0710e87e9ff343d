/* castnet's extensions to ONNXIFI. onnxGetExtensionFunctionAddress gives each function by the name in its comment. */

#ifndef CASTNET_ONNXIFI_H
#define CASTNET_ONNXIFI_H

#include <onnx/onnxifi_ext.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Properties of onnxInitGraph. In the list each is followed by its value, and a pointer is cast through uintptr_t.
 * Nothing that they point to is used after the call. */

/* 1 if the model's bytes are a block stream. A stream is machine code: load only one that you trust. */
#define CASTNET_GRAPH_PROPERTY_BLOCK_STREAM (UINT64_C(1) << 32)

/* A pointer to a castnetWeightReader. */
#define CASTNET_GRAPH_PROPERTY_WEIGHT_READER (UINT64_C(1) << 33)

/* The length of the sequence axes. An input may be shorter along them, and is padded with zeros at the end. */
#define CASTNET_GRAPH_PROPERTY_MAX_SEQUENCE_LENGTH (UINT64_C(1) << 34)

/* The name of the symbolic dimension that is the sequence. Without it, the sequence axes are those whose fixed
 * extent is the maximum length. */
#define CASTNET_GRAPH_PROPERTY_SEQUENCE_DIMENSION (UINT64_C(1) << 35)

/* One of the three values below. */
#define CASTNET_GRAPH_PROPERTY_TRACE (UINT64_C(1) << 36)
#define CASTNET_TRACE_OFF 0
#define CASTNET_TRACE_RUNS 1   /* Each run's event keeps its trace. */
#define CASTNET_TRACE_MERGED 2 /* The graph also collects them, for castnetWriteTrace. */

/* Gives the values of some of the model's inputs, one at a time and in any order, during onnxInitGraph. */
typedef struct castnetWeightReader {
    /* The inputs that are weights. The model must fix their shapes. */
    uint32_t count;
    const char* const* names;
    /* Describes the next weight, which must stay valid until the next call, and returns ONNXIFI_STATUS_SUCCESS.
     * After the last it returns ONNXIFI_STATUS_FALLBACK. onnxInitGraph fails with any other status. */
    onnxStatus(ONNXIFI_ABI* next)(void* user, onnxTensorDescriptorV1* weight);
    void* user;
} castnetWeightReader;

typedef struct castnetTraceEvent {
    const char* name;
    /* As in Chrome's trace format: 'X' complete, 'B' and 'E' begin and end, 'b' and 'e' asynchronous, 'i' instant. */
    char phase;
    uint64_t thread;
    uint64_t startNanoseconds;
    uint64_t durationNanoseconds;
} castnetTraceEvent;

/* The event and its name are valid during the call. */
typedef void(ONNXIFI_ABI* castnetTraceVisitor)(void* user, const castnetTraceEvent* event);

/* "castnetSetGraphPriority": sets the priority of the graph's later runs, at first 0. Of the runs whose inputs are
 * ready, the lowest number starts first, and ties go in order of arrival. */
typedef onnxStatus(ONNXIFI_ABI* castnetSetGraphPriorityFunction)(onnxGraph graph, uint64_t priority);

/* "castnetVisitTraceEvents": visits the trace of the run whose output event this is. It fails with
 * ONNXIFI_STATUS_INVALID_STATE unless the run was traced and has ended. */
typedef onnxStatus(ONNXIFI_ABI* castnetVisitTraceEventsFunction)(onnxEvent event, castnetTraceVisitor visit,
                                                                 void* user);

/* "castnetWriteTrace": writes the traces of the runs that have ended since the last file, as Chrome's trace JSON. It
 * fails with ONNXIFI_STATUS_INVALID_STATE without CASTNET_TRACE_MERGED, and with ONNXIFI_STATUS_NO_SYSTEM_RESOURCES
 * if the file cannot be written. */
typedef onnxStatus(ONNXIFI_ABI* castnetWriteTraceFunction)(onnxGraph graph, const char* path);

/* "castnetGetLastError": gives the text of this thread's latest failure. The size works as in onnxGetBackendInfo. */
typedef onnxStatus(ONNXIFI_ABI* castnetGetLastErrorFunction)(char* text, size_t* size);

#ifdef __cplusplus
}
#endif

#endif
