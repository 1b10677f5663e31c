# The gateway of a cluster that is not `local`. `k3d-gpu sandbox up` adds it with the first pool that asks for a network,
# and sets its image and arguments.
#
# The policy lets it work in a namespace that denies all else. It lets sandboxes in on the second port too, so that only a
# sandbox's own policy stands in the way of the check in `status`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: k3d-gpu-gateway
  namespace: agent-sandbox
spec:
  podSelector:
    matchLabels: {k3d-gpu.io/gateway: "true"}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: 3128}, {protocol: TCP, port: 3129}]
      from:
        - podSelector:
            matchExpressions: [{key: k3d-gpu.io/pool, operator: Exists}]
  egress: [{}]
---
apiVersion: v1
kind: Service
metadata:
  name: k3d-gpu-gateway
  namespace: agent-sandbox
spec:
  selector: {k3d-gpu.io/gateway: "true"}
  ports: [{name: proxy, protocol: TCP, port: 3128}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: k3d-gpu-gateway
  namespace: agent-sandbox
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k3d-gpu-gateway
  namespace: agent-sandbox
rules:
  - {apiGroups: [""], resources: [pods, secrets], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [agents.x-k8s.io], resources: [sandboxes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: k3d-gpu-gateway
  namespace: agent-sandbox
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: k3d-gpu-gateway}
subjects: [{kind: ServiceAccount, name: k3d-gpu-gateway, namespace: agent-sandbox}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: k3d-gpu-gateway
  namespace: agent-sandbox
spec:
  replicas: 1
  selector:
    matchLabels: {k3d-gpu.io/gateway: "true"}
  template:
    metadata:
      labels: {k3d-gpu.io/gateway: "true"}
      # A mesh's proxy would hide which sandbox calls.
      annotations: {sidecar.istio.io/inject: "false", linkerd.io/inject: disabled}
    spec:
      serviceAccountName: k3d-gpu-gateway
      enableServiceLinks: false
      # Or a name would first be tried below the cluster's own domains.
      dnsConfig:
        options: [{name: ndots, value: "1"}]
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          command: [/usr/local/bin/k3d-gpu, gateway]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          readinessProbe:
            httpGet: {path: /, port: 3129}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            # No account has this group, so no user of the node can read the keys through /proc.
            runAsGroup: 61000
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
