/* client LIBRARY CASE: runs one case, in a folder that has the models. */

#include <unistd.h>

#include "client.h"

#define CASE(name) {#name, name}

static const struct {
    const char* name;
    void (*run)(void);
} cases[] = {
    CASE(information), CASE(handles),  CASE(compatibility), CASE(descriptors), CASE(weights),  CASE(digits),
    CASE(fences),      CASE(failures), CASE(queue),         CASE(release),     CASE(shapes),   CASE(threads),
    CASE(priority),    CASE(reader),   CASE(stream),        CASE(sequence),    CASE(traces),
};

int main(int count, char** arguments) {
    CHECK(count == 3);
    alarm(900); /* A lost run must fail the test, not hang it. */
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(cases[i].name, arguments[2]) != 0) continue;
        open_library(arguments[1]);
        cases[i].run();
        close_library();
        return 0;
    }
    return 2;
}
