/* A stand-in libnvidia-ml.so.1, driven by the file that NVML_SCENARIO names.
 *
 * The file has one key=value on each line, and is read again whenever it changes. N is a card's
 * index. A value that is left out is NOT_SUPPORTED.
 *
 *   count, driver
 *   N.uuid, N.name, N.bus
 *   N.memory                      total, reserved and used, in bytes
 *   N.utilization, N.temperature, N.power, N.energy     percent, Celsius, mW, mJ
 *   N.compute, N.graphics, N.mps  PID:BYTES[@GPU_INSTANCE] for each process; -1 bytes is unknown
 *   N.minor, N.pstate, N.power_limit, N.fan, N.encoder, N.decoder, N.memory_busy, N.reasons,
 *   N.pcie_generation, N.pcie_width, N.best_generation, N.best_width, N.replays,
 *   N.virtualization, N.licensed                                                 in NVML's units
 *   N.clock.TYPE, N.ecc.TYPE.SCOPE, N.violation.POLICY, N.pcie.COUNTER           by NVML's numbers
 *   N.remapped                    correctable, uncorrectable, pending and failed
 *   N.field.ID                    VALUE; or +RATE for a 32-bit counter that grows by RATE a second;
 *                                 or !CODE for an entry that fails; or ?TYPE for that value type
 *   N.link.ID                     the same field, when asked for one NVLink
 *   N.gpm.ID, N.gpm.GI.ID         a GPM metric of the card or a GPU instance. N.gpm turns GPM on
 *   N.mig                         the MIG mode. The device in slot S is card 100 * (N + 1) + S, with
 *                                 a uuid, name and memory, and M.gi and M.ci
 *   N.profile.NUMBER              the SMs and the name of a GPU instance profile
 *   xids                          CARD:CODE[@GPU_INSTANCE] for each event. One that is appended
 *                                 happens then
 *   N.samples                     PID:PERCENT:AGE_IN_MS for each utilization sample
 *   error.FUNCTION, error.N.FUNCTION, error.N.*         the code to return
 *   delay.FUNCTION, delay.N.FUNCTION, delay.N.*         ms to block for, or until the key goes
 *   crash.FUNCTION, crash.N.FUNCTION, crash.N.*         a segmentation fault
 *   exit.FUNCTION, exit.N.FUNCTION, exit.N.*            the process ends, with no signal
 *   generation                    a change stands for a driver reload: init is needed again
 *   log                           a file that gets a line "N FUNCTION" for each call
 *
 * Built with -DFROZEN, for benchmarks, it reads the file once, and a call takes well under a
 * microsecond.
 */
#ifdef REAL_HEADER
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#else
#include "subset.h"
#endif

#include <pthread.h>
#include <search.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

enum { NO_CARD = -1, LONGEST = 4096 };

static char *scenario; /* Starts with a newline, so that every key follows one. */
static struct stat loaded;
static _Atomic int inits;
static _Atomic long long generation;

static void reload_if_changed(void) {
    const char *path = getenv("NVML_SCENARIO");
    FILE *file = path ? fopen(path, "r") : NULL;
    struct stat now;
    if (!file) return;
    fstat(fileno(file), &now);
    if (!scenario || now.st_ino != loaded.st_ino || now.st_size != loaded.st_size ||
        memcmp(&now.st_ctim, &loaded.st_ctim, sizeof now.st_ctim)) {
        scenario = realloc(scenario, now.st_size + 2);
        scenario[0] = '\n';
        scenario[1 + fread(scenario + 1, 1, now.st_size, file)] = '\0';
        loaded = now;
    }
    fclose(file);
}

#ifdef FROZEN
static int has_faults;

__attribute__((constructor)) static void index_scenario(void) {
    reload_if_changed();
    has_faults = strstr(scenario, "\ndelay.") || strstr(scenario, "\nlog=");
    hcreate(8192);
    for (char *line = strtok(scenario, "\n"); line; line = strtok(NULL, "\n")) {
        char *key = strsep(&line, "=");
        hsearch((ENTRY){key, line}, ENTER);
    }
}

static int lookup(const char *prefix, int card, const char *key, char value[LONGEST]) {
    char name[256], *end = stpcpy(name, prefix);
    if (card != NO_CARD) *end++ = '0' + card, *end++ = '.';
    strcpy(end, key);
    ENTRY *found = hsearch((ENTRY){name}, FIND);
    if (found) strcpy(value, found->data);
    return found != NULL;
}
#else
static const int has_faults = 1;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Copies the value of PREFIX[CARD.]KEY to `value`, and says whether there is one. */
static int lookup(const char *prefix, int card, const char *key, char value[LONGEST]) {
    char needle[256];
    int length = card == NO_CARD ? sprintf(needle, "\n%s%s=", prefix, key)
                                 : sprintf(needle, "\n%s%d.%s=", prefix, card, key);
    pthread_mutex_lock(&lock);
    reload_if_changed();
    const char *found = scenario ? strstr(scenario, needle) : NULL;
    if (found) snprintf(value, LONGEST, "%.*s", (int)strcspn(found + length, "\n"), found + length);
    pthread_mutex_unlock(&lock);
    return found != NULL;
}
#endif

static long long setting(const char *key) {
    char value[LONGEST];
    return lookup("", NO_CARD, key, value) ? atoll(value) : 0;
}

/* The most specific error or delay that applies to this call, or -1. */
static long long fault(const char *kind, int card, const char *function) {
    char value[LONGEST];
    int found = lookup(kind, card, function, value) || lookup(kind, card, "*", value) ||
                lookup(kind, NO_CARD, function, value);
    return found ? atoll(value) : -1;
}

static long long log_and_delay(int card, const char *function) {
    char path[LONGEST];
    if (!has_faults) return -1;
    FILE *log = lookup("", NO_CARD, "log", path) ? fopen(path, "a") : NULL;
    if (log) {
        fprintf(log, "%d %s\n", card, function);
        fclose(log);
    }
    for (long long ms = 0; ms < fault("delay.", card, function); ms += 10) usleep(10000);
    if (fault("crash.", card, function) > 0) raise(SIGSEGV);
    if (fault("exit.", card, function) > 0) _exit(1);
    return fault("error.", card, function);
}

#define ENTER(card)                                                                     \
    long long error = log_and_delay(card, __func__);                                    \
    if (error >= 0) return error;                                                       \
    if (!inits || generation != setting("generation")) return NVML_ERROR_UNINITIALIZED

/* Declares `value`, the card's entry for `key`. A handle is the card's index plus one. */
#define READ(card, key)  \
    ENTER(card);         \
    char value[LONGEST]; \
    if (!lookup("", card, key, value)) return NVML_ERROR_NOT_SUPPORTED

static int index_of(nvmlDevice_t device) {
    intptr_t handle;
    memcpy(&handle, &device, sizeof handle);
    return handle - 1;
}

static nvmlReturn_t copy(char *to, unsigned room, const char *text) {
    if (strlen(text) >= room) return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(to, text);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    long long error = log_and_delay(NO_CARD, __func__);
    if (error > 0) return error;
    generation = setting("generation");
    inits++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) {
    log_and_delay(NO_CARD, __func__);
    if (!inits) return NVML_ERROR_UNINITIALIZED;
    inits--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) { return "Stand-in error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned room) {
    READ(NO_CARD, "driver");
    return copy(version, room, value);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    READ(NO_CARD, "count");
    *count = atoi(value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    ENTER(index);
    if (index >= setting("count")) return NVML_ERROR_INVALID_ARGUMENT;
    intptr_t handle = index + 1;
    memcpy(device, &handle, sizeof handle);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned room) {
    READ(index_of(device), "uuid");
    return copy(uuid, room, value);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned room) {
    READ(index_of(device), "name");
    return copy(name, room, value);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    READ(index_of(device), "bus");
    return copy(pci->busId, sizeof pci->busId, value);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    READ(index_of(device), "memory");
    sscanf(value, "%llu %llu %llu", &memory->total, &memory->reserved, &memory->used);
    memory->free = memory->total - memory->reserved - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    READ(index_of(device), "memory");
    unsigned long long reserved = 0;
    sscanf(value, "%llu %llu %llu", &memory->total, &reserved, &memory->used);
    memory->used += reserved;
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    READ(index_of(device), "utilization");
    *rates = (nvmlUtilization_t){.gpu = atoll(value), .memory = 3};
    if (lookup("", index_of(device), "memory_busy", value)) rates->memory = atoi(value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *temperature) {
    READ(index_of(device), "temperature");
    temperature->temperature = atoi(value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *celsius) {
    READ(index_of(device), "temperature");
    *celsius = atoi(value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    READ(index_of(device), "power");
    *milliwatts = atoll(value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *energy) {
    READ(index_of(device), "energy");
    *energy = strtoull(value, NULL, 10);
    return NVML_SUCCESS;
}

/* Callers first ask with no room, and must be told how much is needed. */
static nvmlReturn_t sized(unsigned needed, unsigned *room) {
    nvmlReturn_t result = needed > *room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
    *room = needed;
    return result;
}

static nvmlReturn_t list_processes(const char *text, unsigned *room, nvmlProcessInfo_t *list) {
    unsigned count = 0, pid;
    long long bytes;
    for (int used; sscanf(text, "%u:%lld%n", &pid, &bytes, &used) == 2; count++) {
        unsigned instance = ~0u;
        text += used;
        if (sscanf(text, "@%u%n", &instance, &used) == 1) text += used;
        if (count < *room) list[count] = (nvmlProcessInfo_t){pid, bytes, instance, ~0u};
    }
    return sized(count, room);
}

#define PROCESS_LIST(function, key)                                                       \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *room, nvmlProcessInfo_t *list) { \
        READ(index_of(device), key);                                                      \
        return list_processes(value, room, list);                                         \
    }

#ifndef OLD_DRIVER
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v3, "compute")
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics")
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps")
#endif
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v2, "compute")
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, "graphics")
PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, "mps")

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *samples,
                                             unsigned *room, unsigned long long since) {
    READ(index_of(device), "samples");
    struct timeval now;
    gettimeofday(&now, NULL);
    unsigned count = 0, pid, percent, age;
    const char *text = value;
    for (int used; sscanf(text, "%u:%u:%u%n", &pid, &percent, &age, &used) == 3; text += used) {
        unsigned long long stamp = now.tv_sec * 1000000ull + now.tv_usec - age * 1000ull;
        if (stamp <= since) continue;
        if (count < *room) samples[count] = (nvmlProcessUtilizationSample_t){pid, stamp, percent};
        count++;
    }
    return count ? sized(count, room) : NVML_ERROR_NOT_FOUND;
}

#include "telemetry.c"

#ifdef EARLY_535
/* Only this symbol's presence matters. The label keeps it clear of the header's prototype. */
int early_535_mark(void) __asm__("nvmlDeviceGetConfComputeMemSizeInfo");
int early_535_mark(void) { return NVML_ERROR_NOT_SUPPORTED; }
#endif
