image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: gpucollect
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# What all agents share: those of each vendor below, and those in extraAgents.
agents:
  schemas: [native]
  # These follow each agent's own extraArgs, so they win where both give one flag.
  extraArgs: []
  # Accelerator nodes are tainted in many ways, and a node in trouble needs watching most.
  tolerations:
    - operator: Exists
  priorityClassName: ""
  # An agent was measured at 75 MiB and under 1m; the rest is room for the driver's library.
  # There is no CPU limit, since throttling would only make scrapes late.
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 512Mi}

nvidia:
  enabled: true
  # A node with any one of these labels gets an agent. An empty value matches every value.
  nodeLabels:
    nvidia.com/gpu.present: "true"
    feature.node.kubernetes.io/pci-10de.present: "true"
    gpu: "on"
    cloud.google.com/gke-accelerator: ""
    k8s.amazonaws.com/accelerator: ""
    kubernetes.azure.com/accelerator: nvidia
  # If set, it replaces nodeLabels.
  nodeSelector: {}
  # For GPU Operator 26.7 or later. Agents then run where it puts its label for third parties, in
  # place of nodeLabels, and it waits for them to leave before it upgrades a driver.
  gpuOperator: false
  # What puts the driver's library into the container:
  #   runtime  NVIDIA's runtime or hook, with or without CDI.
  #   nri      The toolkit's NRI plugin (the Operator's cdi.nriPluginEnabled).
  #   dra      NVIDIA's DRA driver (the Operator's GPUCluster), through a claim for admin access.
  injection: runtime
  # With injection by the runtime, `auto` picks the class `nvidia` if the cluster has one, which
  # `helm template` cannot see.
  runtimeClassName: auto
  extraArgs: []
  host:
    # Without the host's PIDs, containers that share a card have no figures of their own.
    pid: true
    # The kubelet's socket, which needs root. Without it, holders are known only under HAMi,
    # Volcano or DRA. "" turns it off, and the agent then runs as nobody.
    podResources: /var/lib/kubelet/pod-resources
    # HAMi-core's cache, usually /usr/local/vgpu/containers. Without it, the limits enforced inside
    # containers have no series, and nothing stands in for the host's PIDs.
    hamiCore: ""
    # Where the driver's library is, if the runtime does not inject it, as on GKE:
    # /home/kubernetes/bin/nvidia/lib64. Without it such nodes show no cards. Needs `privileged`.
    driverLibraries: ""
    # Without it, a card with MIG on has no process list and no total of its memory.
    privileged: false

# These agents need nothing of the host, and run as nobody.
ascend:
  enabled: false
  nodeLabels:
    ascend: "on"
    workerselector: dls-worker-node
  nodeSelector: {}
  extraArgs: []
  # npu-exporter has no Service. The chart adds one, which leads each agent to its own node's pod.
  npuExporter:
    namespace: npu-exporter
    # Its pods' labels. Empty means app: npu-exporter.
    selector: {}
    port: 8082
  # npu-exporter's NetworkPolicy admits only pods with this label. Check that no Service in
  # this release's namespace selects by it alone.
  podLabels: {app: prometheus}

# AMD's cards, read from the kernel's files. They need no exporter and no ROCm.
amd:
  enabled: false
  nodeLabels:
    feature.node.kubernetes.io/amd-gpu: "true"
    feature.node.kubernetes.io/amd-vgpu: "true"
  nodeSelector: {}
  # Such as --amdgpu.integrated.
  extraArgs: []
  host:
    pid: true
    podResources: /var/lib/kubelet/pod-resources
    # Without it, the kernel hides partitions and each process's use. The holder of a whole card
    # still gets the card's figures.
    privileged: true

# Intel's cards, read from the kernel's files. They need no exporter and no Level Zero.
intel:
  enabled: false
  nodeLabels:
    intel.feature.node.kubernetes.io/gpu: "true"
  nodeSelector: {}
  # Such as --intel-gpu.integrated.
  extraArgs: []
  host:
    pid: true
    podResources: /var/lib/kubelet/pod-resources
    # Without it or `pid`, there are only holders, heat, power and energy.
    privileged: true

# More agents, each a DaemonSet. The name is a DNS label, other than nvidia, ascend, cluster, and
# amd or intel while that agent is enabled.
# Every field is optional. They do not read NVIDIA's driver.
extraAgents: {}
#  acme:
#    enabled: true
#    nodeSelector: {acme.example/present: "true"}   # Or nodeLabels. With neither, every node.
#    # These replace the shared values; image does so field by field.
#    image: {repository: registry.example/gpucollect-acme, tag: "1.0"}
#    resources: {}
#    tolerations: []
#    # These add to the shared values.
#    packages: [gpucollect-acme==1.0]
#    pipArgs: []
#    extraArgs: [--acme.socket=/run/acme/agent.sock]
#    extraEnv: []
#    extraVolumes: [{name: acme, hostPath: {path: /run/acme}}]
#    extraVolumeMounts: [{name: acme, mountPath: /run/acme}]
#    podAnnotations: {}
#    podLabels: {}
#    runtimeClassName: ""
#    # As nvidia.host, but all is off by default.
#    host: {pid: true, podResources: /var/lib/kubelet/pod-resources}

# One exporter for the whole cluster: the web page of all nodes, and the webui schema.
cluster:
  enabled: false
  # The Prometheus that scrapes the agents. Without it there are only the cards and allocations
  # that HAMi, Volcano or DRA name.
  prometheusUrl: ""
  # Keep the account in a file on a volume, for `gpucollect report` and the web page.
  history:
    enabled: false
    # The file stays under 512 MiB, unless extraArgs has --history.max-mib.
    size: 1Gi
    # "" is the cluster's default class.
    storageClassName: ""
    # A claim of your own, in place of the chart's.
    existingClaim: ""
  schemas: [native]
  extraArgs: []
  nodeSelector: {}
  tolerations: []
  # For up to 100 nodes of 8 cards. docs/performance.md has larger sizes.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

rbac:
  # Reading claims and slices. Without it, pods that use dynamic resource allocation get their
  # devices' names only from the kubelet.
  dra: true

openshift:
  # A security context constraint for the pods, and an SELinux type for those that use the host.
  # `auto` asks the cluster, which `helm template` cannot.
  enabled: auto

tls:
  # A Secret with tls.crt and tls.key, and ca.crt for the ServiceMonitor, as cert-manager writes.
  secretName: ""
  # The name in that certificate. Defaults to the Service's.
  serverName: ""

plugins:
  # Requirements that pip installs when a pod starts. An image built FROM ours starts faster.
  packages: []
  # Such as --index-url.
  pipArgs: []

# For every pod: a CA or token for an upstream, a mapping file, and the like.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}

# Without it, pods carry prometheus.io/scrape annotations.
serviceMonitor:
  enabled: false
  interval: 30s
  # Turn it off only for dashboards of your own that expect exported_pod and exported_namespace.
  honorLabels: true
  labels: {}

prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for each dashboard, for Grafana's sidecar.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
