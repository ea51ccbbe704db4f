# An invented HAMi node with two chips. Two pods hold 16384 and 32768 MiB of the first.
apiVersion: v1
kind: Node
metadata:
  name: npu-1
  annotations:
    hami.io/node-register-Ascend910B3: >-
      [{"id":"EXAMPLE-0","count":4,"devmem":65536,"devcore":20,"health":true},
       {"id":"EXAMPLE-1","count":4,"devmem":65536,"devcore":20,"health":true,"index":1}]
---
apiVersion: v1
kind: Pod
metadata:
  name: small
  namespace: nlp
  annotations:
    hami.io/vgpu-node: npu-1
    hami.io/Ascend910B3-devices-allocated: "EXAMPLE-0,Ascend910B3,16384,0:;"
    huawei.com/Ascend910B3: '[{"UUID": "EXAMPLE-0", "temp": "vir05_1c_16g"}]'
spec:
  nodeName: npu-1
  containers:
    - {name: infer, resources: {limits: {huawei.com/Ascend910B3: 1}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: large
  namespace: nlp
  annotations:
    hami.io/vgpu-node: npu-1
    hami.io/Ascend910B3-devices-allocated: "EXAMPLE-0,Ascend910B3,32768,0:;"
    huawei.com/Ascend910B3: '[{"UUID": "EXAMPLE-0", "temp": "vir10_3c_32g"}]'
spec:
  nodeName: npu-1
  containers:
    - {name: infer, resources: {limits: {huawei.com/Ascend910B3: 1}}}
status: {phase: Running}
