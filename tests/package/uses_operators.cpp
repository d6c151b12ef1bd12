// Uses none of the library's symbols, as a program that only runs an exported model would.
#include <ATen/core/dispatch/Dispatcher.h>

int main() { return c10::Dispatcher::singleton().findSchema({"discosphere::disco_conv", ""}) ? 0 : 1; }
