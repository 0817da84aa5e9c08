// The program that holds an isolated engine. Keel starts it; it has no use on its own.
#include "runtime/isolation/worker.h"

int main() { keel::core::serve_engine(keel::core::open_backend); }
