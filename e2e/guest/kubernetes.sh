#!/bin/bash
# A cluster of one node. Its argument is the cgroup driver: systemd or cgroupfs.
set -euo pipefail
driver=$1 here=$(dirname "$0")
[ ! -e /run/kubernetes-is-up ] || exit 0
mkdir -p /etc/k8s/{static,hosts} /etc/{containerd,cni/net.d,cdi}
cd /etc/k8s

install "$here/nvidia-runtime" /usr/local/bin/
is_systemd=$([ "$driver" = systemd ] && echo true || echo false)
cat > /etc/containerd/config.toml <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/sleep:1"
cni.bin_dir = "/usr/lib/cni"
enable_cdi = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = $is_systemd}}
nvidia = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = $is_systemd, BinaryName = "/usr/local/bin/nvidia-runtime"}}
TOML
# containerd takes the first file by name, and Podman's package brings a bridge, which Services cannot cross.
echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}' > /etc/cni/net.d/10-pods.conflist
jq -n '{cdiVersion: "0.5.0", kind: "k8s.gpu.nvidia.com/claim",
  devices: [range(8) | {name: "gpu-\(.)", containerEdits: {env: ["NVIDIA_VISIBLE_DEVICES=\(.)"]}}]}' > /etc/cdi/gpu.json
systemctl restart containerd

token=$(openssl rand -hex 16)
openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
echo "$token,admin,admin,system:masters" > tokens.csv
cat > kubeconfig <<YAML
{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
 clusters: [{name: c, cluster: {server: "https://10.0.0.2:6443", certificate-authority: /etc/k8s/certs/apiserver.crt}}],
 users: [{name: u, user: {token: "$token"}}]}
YAML
cat > kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: $driver
failCgroupV1: false
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
staticPodPath: /etc/k8s/static
clusterDNS: [10.0.0.2]
clusterDomain: cluster.local
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
runtimeRequestTimeout: 10m
YAML

start() {
  systemd-run --quiet --unit "$1" --same-dir --setenv KUBECONFIG \
    -p Restart=always -p RestartSec=3 -p StartLimitIntervalSec=0 "${@:2}"
}
start etcd etcd --data-dir=/var/lib/etcd --logger=zap --heartbeat-interval=500 --election-timeout=5000
# conda-forge's etcd is too old for WatchList.
start kube-apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs \
  --advertise-address=10.0.0.2 --service-cluster-ip-range=10.96.0.0/16 --feature-gates=WatchList=false \
  --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged \
  --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.key \
  --service-account-signing-key-file=accounts.key --kubelet-preferred-address-types=InternalIP
until curl -sf -m 20 --cacert certs/apiserver.crt -H "Authorization: Bearer $token" https://10.0.0.2:6443/readyz; do sleep 3; done

start kube-controller-manager kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
  --root-ca-file=certs/apiserver.crt --node-monitor-grace-period=10m \
  --controllers=daemonset,serviceaccount,root-ca-cert-publisher,nodelifecycle,garbagecollector,endpointslice,resourceclaim-controller
start kube-scheduler kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
start kubelet kubelet --kubeconfig=kubeconfig --config=kubelet.yaml --node-ip=10.0.0.2 --node-labels=nvidia.com/gpu.present=true
start kube-proxy kube-proxy --kubeconfig=kubeconfig --proxy-mode=nftables --conntrack-max-per-core=0
start dns dnsmasq --keep-in-foreground --no-resolv --local=/#/ --hostsdir=/etc/k8s/hosts
until [ -S /var/lib/kubelet/device-plugins/kubelet.sock ]; do sleep 2; done
start nvidia-plugins python3 "$here/nvidia_plugins.py"
kubectl create --validate=false -f "$here/nvidia.yaml"
kubectl wait node/node1 --for=create --timeout=5m
kubectl wait node/node1 --for=condition=Ready --timeout=5m
kubectl wait serviceaccount/default --for=create --timeout=5m
touch /run/kubernetes-is-up
