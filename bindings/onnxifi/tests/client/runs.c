/* Runs, and their fences. */

#include <dirent.h>
#include <math.h>
#include <pthread.h>

#include "client.h"

void digits(void) {
    static const float seven[64] = {
#include "seven.txt"
    };
    /* The scores in seven.npz. */
    static const float expected[10] = {-16.810503, -20.684914, -8.576986, -19.075806, -17.37771,
                                       -28.325897, -35.179531, 10.982762, -8.885784,  -8.164724};
    onnxGraph graph = load("digits.onnx", NULL);
    for (uint64_t batch = 1; batch <= 2; batch++) {
        /* On the heap, where valgrind sees their ends. */
        float *images = malloc(batch * sizeof seven), *scores = malloc(batch * sizeof expected);
        for (uint64_t i = 0; i < batch; i++) memcpy(images + 64 * i, seven, sizeof seven);
        Descriptor in = FLOATS("image", images, batch, 1, 8, 8), out = FLOATS("scores", scores, batch, 10);
        OK(api.onnxSetGraphIO(graph, 1, &in, 1, &out));
        onnxEvent ready = new_event(), done = run_after(graph, ready);
        OK(api.onnxSignalEvent(ready));
        OK(finish(done));
        OK(api.onnxReleaseEvent(ready));
        for (uint64_t i = 0; i < 10 * batch; i++) CHECK(fabsf(scores[i] - expected[i % 10]) < 1e-4f);
        free(images);
        free(scores);
    }
    OK(api.onnxReleaseGraph(graph));
}

static void bind_pair(onnxGraph graph, float* x, float* y) {
    Descriptor in = FLOATS("x", x, 2), out = FLOATS("y", y, 2);
    OK(api.onnxSetGraphIO(graph, 1, &in, 1, &out));
}

void fences(void) {
    float x[2] = {1, 1}, y[2] = {0}, z[2] = {0}, other[2];
    onnxGraph graph = load("neg.onnx", NULL);
    bind_pair(graph, x, y);
    onnxEvent ready = new_event(), first = run_after(graph, ready);
    bind_pair(graph, y, z);
    onnxEvent second = run_after(graph, first);
    /* A later run overtakes them. */
    OK(infer(graph, FLOATS("x", x, 2), FLOATS("y", other, 2)));
    CHECK(!is_signalled(ready) && !is_signalled(first) && !is_signalled(second) && y[0] == 0);
    OK(api.onnxReleaseEvent(first));

    x[0] = 3, x[1] = 4;
    OK(api.onnxSignalEvent(ready));
    EXPECT(INVALID_STATE, api.onnxSignalEvent(ready));
    OK(finish(second));
    CHECK(y[0] == -3 && y[1] == -4 && z[0] == 3 && z[1] == 4);
    other[0] = 0;
    OK(finish(run_after(graph, ready)));
    CHECK(other[0] == -3);
    OK(finish(ready));
    OK(api.onnxReleaseGraph(graph));
}

void failures(void) {
    float x[2] = {5, 6}, y[1];
    int64_t index[1] = {2};
    onnxGraph graph = load("gather.onnx", NULL);
    Descriptor in[] = {FLOATS("x", x, 2), describe("i", ONNXIFI_DATATYPE_INT64, index, LIST(1))};
    Descriptor out = FLOATS("y", y, 1);
    OK(api.onnxSetGraphIO(graph, 2, in, 1, &out));
    /* The failure passes down a chain of any length. */
    onnxEvent ready = new_event(), first = run_after(graph, ready), last = run_after(graph, first);
    for (int i = 0; i < 50000; i++) {
        onnxEvent next = run_after(graph, last);
        OK(api.onnxReleaseEvent(last));
        last = next;
    }
    OK(api.onnxSignalEvent(ready));
    EXPECT(INTERNAL_ERROR, finish(last));
    CHECK(strstr(last_error(), "out of range"));
    EXPECT(INTERNAL_ERROR, finish(first));

    index[0] = 1;
    OK(finish(run_after(graph, ready)));
    CHECK(y[0] == 6);
    OK(finish(ready));

    onnxEvent never = new_event(), abandoned = run_after(graph, never);
    OK(api.onnxReleaseEvent(never));
    EXPECT(INTERNAL_ERROR, finish(abandoned));
    CHECK(strstr(last_error(), "released"));
    OK(api.onnxReleaseGraph(graph));
}

static int count_threads(void) {
    DIR* tasks = opendir("/proc/self/task");
    CHECK(tasks);
    int count = 0;
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

void queue(void) {
    enum { RUNS = 2000 };
    static float x[RUNS][2], y[RUNS][2];
    onnxEvent done[RUNS], ready = new_event();
    onnxGraph graph = load("neg.onnx", NULL);
    /* Behind a run, they all arrive while the device can finish none. */
    bind_pair(graph, x[0], y[0]);
    done[0] = run_after(graph, ready);
    int before = count_threads();
    for (int i = 1; i < RUNS; i++) {
        x[i][1] = i;
        bind_pair(graph, x[i], y[i]);
        done[i] = run_after(graph, done[0]);
    }
    CHECK(count_threads() <= before);
    OK(api.onnxSignalEvent(ready));
    for (int i = 0; i < RUNS; i++) {
        OK(finish(done[i]));
        CHECK(y[i][1] == -i);
    }
    OK(finish(ready));
    OK(api.onnxReleaseGraph(graph));
}

/* Signals an event once the release of a graph has begun. */
static void* signal_late(void* pair) {
    void** handles = pair;
    while (set_priority(handles[0], 0) == ONNXIFI_STATUS_SUCCESS) sched_yield();
    OK(api.onnxSignalEvent(handles[1]));
    return NULL;
}

void release(void) {
    float x[2] = {1, 2}, y[2] = {0};
    onnxGraph graph = load("neg.onnx", NULL);
    bind_pair(graph, x, y);
    onnxEvent ready = new_event(), done = run_after(graph, ready);
    void* pair[] = {graph, ready};
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, signal_late, pair) == 0);
    OK(api.onnxReleaseGraph(graph));
    CHECK(is_signalled(done) && y[1] == -2);
    pthread_join(thread, NULL);
    OK(finish(done));
    OK(finish(ready));
}

void shapes(void) {
    float x[12], y[12] = {0};
    for (int i = 0; i < 12; i++) x[i] = i + 1;
    onnxGraph graph = load("open_neg.onnx", NULL);
    Descriptor in = FLOATS("x", x, 2, 6), out = FLOATS("y", y, 2, 6);
    OK(api.onnxSetGraphIO(graph, 1, &in, 1, &out));
    onnxEvent ready = new_event(), waiting = run_after(graph, ready);
    /* More shapes than a graph keeps code for. */
    for (uint64_t length = 1; length <= 11; length++) {
        OK(infer(graph, FLOATS("x", x, 1, length), FLOATS("y", y, 1, length)));
        CHECK(y[length - 1] == -x[length - 1] && y[length] == 0);
    }
    OK(api.onnxSignalEvent(ready));
    OK(finish(waiting));
    CHECK(y[11] == -12);
    EXPECT(MISMATCHING_SHAPE, infer(graph, in, FLOATS("y", y, 3, 4)));
    EXPECT(MISMATCHING_SHAPE, infer(graph, FLOATS("x", x, 12), out));
    OK(finish(ready));
    OK(api.onnxReleaseGraph(graph));
}

static void* serve(void* shared) {
    onnxGraph own = load("neg.onnx", NULL);
    for (int i = 0; i < 500; i++) {
        float x[2] = {i, rand()}, y[2];
        OK(infer(i % 2 ? own : shared, FLOATS("x", x, 2), FLOATS("y", y, 2)));
        CHECK(y[0] == -x[0] && y[1] == -x[1]);
    }
    OK(api.onnxReleaseGraph(own));
    return NULL;
}

void threads(void) {
    onnxGraph graph = load("neg.onnx", NULL);
    pthread_t all[4];
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&all[i], NULL, serve, graph) == 0);
    for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
    OK(api.onnxReleaseGraph(graph));
}

void priority(void) {
    /* All write to one place, so the last to run shows there. Behind the first run the second takes the idle device,
     * and the others queue before it can end. */
    float x[5][2] = {{0}, {1}, {2}, {3}, {4}}, y[2];
    const uint64_t priorities[5] = {0, 0, 9, 9, 1};
    onnxGraph graph = load("neg.onnx", NULL);
    onnxEvent ready = new_event(), done[5];
    for (int i = 0; i < 5; i++) {
        bind_pair(graph, x[i], y);
        OK(set_priority(graph, priorities[i]));
        done[i] = run_after(graph, i ? done[0] : ready);
    }
    OK(api.onnxSignalEvent(ready));
    for (int i = 0; i < 5; i++) OK(finish(done[i]));
    CHECK(y[0] == -3);
    OK(finish(ready));
    OK(api.onnxReleaseGraph(graph));
}
