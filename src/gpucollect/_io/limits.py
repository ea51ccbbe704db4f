"""How much input is accepted. docs/operations.md has the same table, with the reasons."""

UPSTREAM_BODY_BYTES = 64 << 20
RECEIVER_REPLY_BYTES = 4 << 20
UPSTREAM_LINE_BYTES = 64 << 10
SERIES_PER_SOURCE = 500_000
API_PAGE_BYTES = 128 << 20
API_EVENT_BYTES = 8 << 20
OBJECTS_FILE_BYTES = 512 << 20
SETTINGS_FILE_BYTES = 4 << 20
ANNOTATION_BYTES = 256 << 10
NESTING = 100
YAML_ALIASED_NODES = 1_000_000
REQUEST_HEAD_BYTES = 32 << 10
CONNECTIONS = 512
_FOR_A_CLUSTER = 16

TOO_DEEP = f"it is nested too deeply: over {NESTING} levels"


def upstream_body_bytes(*, cluster: bool) -> int:
    return UPSTREAM_BODY_BYTES * (_FOR_A_CLUSTER if cluster else 1)


def series_per_source(*, cluster: bool) -> int:
    return SERIES_PER_SOURCE * (_FOR_A_CLUSTER if cluster else 1)


def check_annotation(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError("it is not text")
    if len(text := str(value)) > ANNOTATION_BYTES:
        raise ValueError(f"it is over {ANNOTATION_BYTES >> 10} KiB")
    return text
