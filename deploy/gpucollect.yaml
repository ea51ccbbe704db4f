# `make manifest` writes this file from the chart, with its default values.
apiVersion: v1
kind: Namespace
metadata:
  name: gpucollect
  labels:
    # The NVIDIA agents have the host's PIDs and the kubelet's socket.
    pod-security.kubernetes.io/enforce: privileged
    # With nvidia.injection=dra, they claim every card without holding it.
    resource.kubernetes.io/admin-access: "true"
---
# Source: gpucollect/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpucollect
  namespace: "gpucollect"
  labels:
    app.kubernetes.io/name: gpucollect
    app.kubernetes.io/instance: "gpucollect"
    app.kubernetes.io/version: "0.4.0"
---
# Source: gpucollect/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpucollect-gpucollect
  labels:
    app.kubernetes.io/name: gpucollect
    app.kubernetes.io/instance: "gpucollect"
    app.kubernetes.io/version: "0.4.0"
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceslices]
    verbs: [list, watch]
---
# Source: gpucollect/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpucollect-gpucollect
  labels:
    app.kubernetes.io/name: gpucollect
    app.kubernetes.io/instance: "gpucollect"
    app.kubernetes.io/version: "0.4.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpucollect-gpucollect
subjects:
  - kind: ServiceAccount
    name: gpucollect
    namespace: "gpucollect"

---
# Source: gpucollect/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: gpucollect
  namespace: "gpucollect"
  labels:
    app.kubernetes.io/name: gpucollect
    app.kubernetes.io/instance: "gpucollect"
    app.kubernetes.io/version: "0.4.0"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: gpucollect
    app.kubernetes.io/instance: "gpucollect"
  ports:
    - name: metrics
      port: 19400
      targetPort: metrics

---
# Source: gpucollect/templates/agents.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpucollect-nvidia
  namespace: "gpucollect"
  labels:
    app.kubernetes.io/name: gpucollect
    app.kubernetes.io/instance: "gpucollect"
    app.kubernetes.io/version: "0.4.0"
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  selector:
    matchLabels:
      app.kubernetes.io/name: gpucollect
      app.kubernetes.io/instance: "gpucollect"
      app.kubernetes.io/component: "nvidia"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpucollect
        app.kubernetes.io/instance: "gpucollect"
        app.kubernetes.io/version: "0.4.0"
        app.kubernetes.io/component: "nvidia"
      annotations:
        prometheus.io/port: "19400"
        prometheus.io/scheme: http
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: gpucollect
      enableServiceLinks: false
      hostPID: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {"key":"cloud.google.com/gke-accelerator","operator":"Exists"}
                  - {"key":"nvidia.com/gpu.deploy.client","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change","false"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
              - matchExpressions:
                  - {"key":"feature.node.kubernetes.io/pci-10de.present","operator":"In","values":["true"]}
                  - {"key":"nvidia.com/gpu.deploy.client","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change","false"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
              - matchExpressions:
                  - {"key":"gpu","operator":"In","values":["on"]}
                  - {"key":"nvidia.com/gpu.deploy.client","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change","false"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
              - matchExpressions:
                  - {"key":"k8s.amazonaws.com/accelerator","operator":"Exists"}
                  - {"key":"nvidia.com/gpu.deploy.client","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change","false"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
              - matchExpressions:
                  - {"key":"kubernetes.azure.com/accelerator","operator":"In","values":["nvidia"]}
                  - {"key":"nvidia.com/gpu.deploy.client","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change","false"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
              - matchExpressions:
                  - {"key":"nvidia.com/gpu.present","operator":"In","values":["true"]}
                  - {"key":"nvidia.com/gpu.deploy.client","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change","false"]}
                  - {"key":"nvidia.com/gpu.deploy.dcgm-exporter","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
                  - {"key":"nvidia.com/gpu.deploy.dra-validator","operator":"NotIn","values":["paused-for-driver-upgrade","paused-for-mig-change"]}
      tolerations:
        - operator: Exists
      containers:
        - name: gpucollect
          image: "gpucollect:0.4.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --in-cluster
            - --web.listen-address=:19400
            - --disable=ascend
            - --kubelet.socket=/host/pod-resources/kubelet.sock
            - --schema=native
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
            - name: GPUCOLLECT_RESTART_DIR
              value: /run/gpucollect
          ports:
            - name: metrics
              containerPort: 19400
          readinessProbe:
            httpGet: {path: /-/ready, port: metrics, scheme: HTTP}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics, scheme: HTTP}
            timeoutSeconds: 10
            periodSeconds: 30
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 128Mi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
            runAsNonRoot: false
            runAsUser: 0
            runAsGroup: 0
          volumeMounts:
            - mountPath: /host/pod-resources
              name: pod-resources
              readOnly: true
            - mountPath: /run/gpucollect
              name: gpucollect-restarts
      volumes:
        - hostPath:
            path: /var/lib/kubelet/pod-resources
            type: Directory
          name: pod-resources
        - emptyDir:
            medium: Memory
            sizeLimit: 1Mi
          name: gpucollect-restarts
