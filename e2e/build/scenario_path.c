#include <stdlib.h>

__attribute__((constructor)) static void name_the_scenario(void) {
    setenv("NVML_SCENARIO", "/run/nvml/scenario", 0);
}
