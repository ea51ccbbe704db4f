# What NVIDIA's operator and DRA driver would create.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: nvidia}
handler: nvidia
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec: {}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: node1-gpus}
spec:
  driver: gpu.nvidia.com
  nodeName: node1
  pool: {name: node1, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-6
      attributes: {type: {string: gpu}, uuid: {string: GPU-5eed0000-0000-4000-8000-000000000006}}
      capacity: {memory: {value: 80Gi}}
    - name: gpu-7
      attributes: {type: {string: gpu}, uuid: {string: GPU-5eed0000-0000-4000-8000-000000000007}}
      capacity: {memory: {value: 80Gi}}
