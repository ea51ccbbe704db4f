"""Builders for DRA slices, claims and the pods that use them."""

from support import cluster

DRIVER = "gpu.nvidia.com"
VERSION = "resource.k8s.io/v1"


def offer(name, memory="80Gi", **attributes):
    texts = {key: {"string": value} for key, value in attributes.items()}
    return {"name": name, "attributes": texts, "capacity": {"memory": {"value": memory}}}


def resource_slice(node, *devices, generation=1):
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    return {
        "apiVersion": VERSION,
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node}-{generation}"},
        "spec": {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": list(devices)},
    }


def claim(name, node, namespace="team", extra=None, **device_by_request):
    requests = [{"name": r, "exactly": {"deviceClassName": DRIVER}} for r in device_by_request]
    results = [
        {"request": request, "driver": DRIVER, "pool": node, "device": device} | (extra or {})
        for request, device in device_by_request.items()
    ]
    return {
        "apiVersion": VERSION,
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"devices": {"requests": requests}},
        "status": {"allocation": {"devices": {"results": results}}},
    }


def claiming(name, claim_name, node="n1", *, template=False, **request_by_container):
    containers = [cluster.container(own) for own in request_by_container or ["main"]]
    for container in containers:
        request = request_by_container.get(container["name"])
        container["resources"]["claims"] = [
            {"name": "gpu"} | ({"request": request} if request else {})
        ]
    pod = cluster.pod(name, {}, containers, on=node)
    named = {"name": "gpu", "resourceClaimName": claim_name}
    pod["spec"]["resourceClaims"] = [
        {"name": "gpu", "resourceClaimTemplateName": "t"} if template else named
    ]
    if template:
        pod["status"]["resourceClaimStatuses"] = [named]
    return pod
