apiVersion: v1
kind: Namespace
metadata:
  name: gpucollect
  labels:
    # The NVIDIA agents have the host's PIDs and the kubelet's socket.
    pod-security.kubernetes.io/enforce: privileged
    # With nvidia.injection=dra, they claim every card without holding it.
    resource.kubernetes.io/admin-access: "true"
