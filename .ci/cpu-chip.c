// A PJRT plugin that is XLA's CPU plugin in all but one call, which that lacks and TorchTPU makes before it
// runs a compiled program: in which kind of memory each result lies.
#include <dlfcn.h>
#include <stddef.h>

#include "pjrt_c_api.h"

enum { MOST_RESULTS = 50000 };
static const char KIND[] = "device";

static PJRT_Api table;

static PJRT_Error *all_in_device_memory(PJRT_Executable_OutputMemoryKinds_Args *question) {
  static const char *names[MOST_RESULTS];
  static size_t lengths[MOST_RESULTS];
  PJRT_Executable_NumOutputs_Args results = {
      .struct_size = PJRT_Executable_NumOutputs_Args_STRUCT_SIZE,
      .executable = question->executable,
  };
  PJRT_Error *failure = table.PJRT_Executable_NumOutputs(&results);
  if (failure) return failure;
  for (size_t n = 0; n < results.num_outputs && n < MOST_RESULTS; n++) {
    names[n] = KIND;
    lengths[n] = sizeof KIND - 1;
  }
  question->num_outputs = results.num_outputs;
  question->memory_kinds = names;
  question->memory_kind_sizes = lengths;
  return NULL;
}

const PJRT_Api *GetPjrtApi(void) {
  const PJRT_Api *(*cpu_api)(void) = dlsym(dlopen(CPU_PLUGIN, RTLD_NOW), "GetPjrtApi");
  table = *cpu_api();
  table.PJRT_Executable_OutputMemoryKinds = all_in_device_memory;
  return &table;
}
