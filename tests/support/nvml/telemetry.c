/* The stand-in's sensors, fields, MIG, GPM and events. standin.c includes it, and lists its keys. */

static double seconds_now(void) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return now.tv_sec + now.tv_usec / 1e6;
}

#define SCALAR(function, type, key)                            \
    nvmlReturn_t function(nvmlDevice_t device, type *result) { \
        READ(index_of(device), key);                           \
        *result = strtoull(value, NULL, 0);                    \
        return NVML_SUCCESS;                                   \
    }

SCALAR(nvmlDeviceGetMinorNumber, unsigned, "minor")
SCALAR(nvmlDeviceGetPerformanceState, nvmlPstates_t, "pstate")
SCALAR(nvmlDeviceGetEnforcedPowerLimit, unsigned, "power_limit")
SCALAR(nvmlDeviceGetFanSpeed, unsigned, "fan")
SCALAR(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, "pcie_generation")
SCALAR(nvmlDeviceGetCurrPcieLinkWidth, unsigned, "pcie_width")
SCALAR(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, "best_generation")
SCALAR(nvmlDeviceGetMaxPcieLinkWidth, unsigned, "best_width")
SCALAR(nvmlDeviceGetPcieReplayCounter, unsigned, "replays")
SCALAR(nvmlDeviceGetVirtualizationMode, nvmlGpuVirtualizationMode_t, "virtualization")
SCALAR(nvmlDeviceGetGpuInstanceId, unsigned, "gi")
SCALAR(nvmlDeviceGetComputeInstanceId, unsigned, "ci")
SCALAR(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "reasons")
#ifndef OLD_DRIVER
SCALAR(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "reasons")
#endif

/* The first of two results. */
#define PAIR(function, key)                                                         \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *first, unsigned *second) { \
        READ(index_of(device), key);                                                \
        *first = atoi(value), *second = 0;                                          \
        return NVML_SUCCESS;                                                        \
    }

PAIR(nvmlDeviceGetEncoderUtilization, "encoder")
PAIR(nvmlDeviceGetDecoderUtilization, "decoder")
PAIR(nvmlDeviceGetMigMode, "mig")

#define READ_NUMBERED(device, ...) \
    char key[64];                  \
    sprintf(key, __VA_ARGS__);     \
    READ(index_of(device), key)

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *clock) {
    READ_NUMBERED(device, "clock.%d", type);
    *clock = atoi(value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t scope, unsigned long long *count) {
    READ_NUMBERED(device, "ecc.%d.%d", type, scope);
    *count = atoll(value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetViolationStatus(nvmlDevice_t device, nvmlPerfPolicyType_t policy,
                                          nvmlViolationTime_t *time) {
    READ_NUMBERED(device, "violation.%d", policy);
    time->violationTime = atoll(value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t counter,
                                         unsigned *kilobytes) {
    READ_NUMBERED(device, "pcie.%d", counter);
    usleep(20000);
    *kilobytes = atoi(value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *correctable,
                                       unsigned *uncorrectable, unsigned *pending, unsigned *failed) {
    READ(index_of(device), "remapped");
    sscanf(value, "%u %u %u %u", correctable, uncorrectable, pending, failed);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t device,
                                                    nvmlGridLicensableFeatures_t *features) {
    READ(index_of(device), "licensed");
    features->isGridLicenseSupported = features->licensableFeaturesCount = 1;
    features->gridLicensableFeatures[0].featureState = atoi(value);
    return NVML_SUCCESS;
}

#ifndef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    ENTER(index_of(device));
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        char key[64], value[LONGEST];
        sprintf(key, "field.%u", field->fieldId);
        log_and_delay(index_of(device), key);
        int is_per_link = field->fieldId == 138 || field->fieldId == 139;
        if (is_per_link && field->scopeId != ~0u) sprintf(key, "link.%u", field->fieldId);
        int found = lookup("", index_of(device), key, value);
        field->nvmlReturn = found ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        if (!found) continue;
        int is_narrow = value[0] == '+' || field->fieldId == 82 || field->fieldId == 230;
        unsigned long long number = strtoull(value, NULL, 10);
        if (value[0] == '+') number *= seconds_now() - (long long)(seconds_now() / 1e5) * 1e5;
        field->valueType = is_narrow ? 1 : 3;
        /* The rest of a narrow value's union is rubbish. */
        field->value.ullVal = is_narrow ? 0xdead00000000ull | (unsigned)number : number;
        if (value[0] == '!') field->nvmlReturn = atoi(value + 1);
        if (value[0] == '?') field->valueType = atoi(value + 1);
    }
    return NVML_SUCCESS;
}
#endif

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    READ(index_of(device), "mig");
    *count = 7;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot,
                                                 nvmlDevice_t *member) {
    READ(index_of(device), "mig");
    intptr_t handle = 100 * (index_of(device) + 1) + slot + 1;
    if (!lookup("", handle - 1, "gi", value)) return NVML_ERROR_NOT_FOUND;
    memcpy(member, &handle, sizeof handle);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned profile,
                                                  nvmlGpuInstanceProfileInfo_v2_t *info) {
    if (profile > 17) return NVML_ERROR_INVALID_ARGUMENT;
    READ_NUMBERED(device, "profile.%u", profile);
    sscanf(value, "%u %95[^\n]", &info->multiprocessorCount, info->name);
    return NVML_SUCCESS;
}

typedef struct { int card, instance; double time; } Snapshot;

static Snapshot *snapshot_of(nvmlGpmSample_t sample) {
    Snapshot *snapshot;
    memcpy(&snapshot, &sample, sizeof snapshot);
    return snapshot;
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    ENTER(index_of(device));
    char value[LONGEST];
    support->isSupportedDevice = lookup("", index_of(device), "gpm", value);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    ENTER(NO_CARD);
    Snapshot *snapshot = calloc(1, sizeof *snapshot);
    memcpy(sample, &snapshot, sizeof snapshot);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
    ENTER(NO_CARD);
    free(snapshot_of(sample));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    READ(index_of(device), "gpm");
    *snapshot_of(sample) = (Snapshot){index_of(device), -1, seconds_now()};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance, nvmlGpmSample_t sample) {
    READ(index_of(device), "gpm");
    *snapshot_of(sample) = (Snapshot){index_of(device), instance, seconds_now()};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
    Snapshot *first = snapshot_of(request->sample1), *second = snapshot_of(request->sample2);
    ENTER(second->card);
    int is_pair = first->time && first->card == second->card && first->instance == second->instance;
    if (!is_pair || second->time - first->time < 0.1) return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned n = 0; n < request->numMetrics; n++) {
        char key[64], value[LONGEST];
        nvmlGpmMetric_t *metric = &request->metrics[n];
        if (second->instance < 0) sprintf(key, "gpm.%u", metric->metricId);
        else sprintf(key, "gpm.%d.%u", second->instance, metric->metricId);
        int found = lookup("", second->card, key, value);
        metric->nvmlReturn = found ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        metric->value = found ? atof(value) : 42;
    }
    return NVML_SUCCESS;
}

static _Atomic unsigned long long registered; /* A bit for each card. */
static _Atomic int delivered;

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    ENTER(NO_CARD);
    intptr_t handle = 1;
    memcpy(set, &handle, sizeof handle);
    registered = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    ENTER(NO_CARD);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
    ENTER(index_of(device));
    if (types != 8) return NVML_ERROR_NOT_SUPPORTED;
    registered |= 1ull << index_of(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned ms) {
    ENTER(NO_CARD);
    char value[LONGEST] = "";
    lookup("", NO_CARD, "xids", value);
    const char *text = value;
    for (int n = 0, card, code, used; sscanf(text, "%d:%d%n", &card, &code, &used) == 2;) {
        text += used;
        event->gpuInstanceId = *text == '@' ? strtoul(text + 1, (char **)&text, 10) : ~0u;
        if (n++ == delivered && ++delivered && registered >> card & 1) {
            intptr_t handle = card + 1;
            memcpy(&event->device, &handle, sizeof handle);
            event->eventType = 8, event->eventData = code;
            return NVML_SUCCESS;
        }
    }
    usleep(has_faults ? 10000 : 1000 * ms); /* The real one may time out early too. */
    return NVML_ERROR_TIMEOUT;
}
