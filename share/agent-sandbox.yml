# The manifest: agent-sandbox v1.0.8's controller and its API, under upstream's object names.
apiVersion: v1
kind: Namespace
metadata:
  name: agent-sandbox-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent-sandbox-controller
  namespace: agent-sandbox-system
  labels: {app: agent-sandbox-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: agent-sandbox-controller
rules:
  - apiGroups: [agents.x-k8s.io]
    resources: [sandboxes]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [agents.x-k8s.io]
    resources: [sandboxes/status, sandboxes/finalizers]
    verbs: [get, update, patch]
  - apiGroups: [""]
    resources: [pods, services, persistentvolumeclaims]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: agent-sandbox-controller-extensions
rules:
  - apiGroups: [extensions.agents.x-k8s.io]
    resources: [sandboxtemplates, sandboxwarmpools, sandboxclaims]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [extensions.agents.x-k8s.io]
    resources:
      - sandboxtemplates/finalizers
      - sandboxwarmpools/status
      - sandboxwarmpools/finalizers
      - sandboxclaims/status
      - sandboxclaims/finalizers
    verbs: [get, update, patch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: agent-sandbox-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agent-sandbox-controller}
subjects:
  - {kind: ServiceAccount, name: agent-sandbox-controller, namespace: agent-sandbox-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: agent-sandbox-controller-extensions
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agent-sandbox-controller-extensions}
subjects:
  - {kind: ServiceAccount, name: agent-sandbox-controller, namespace: agent-sandbox-system}
---
apiVersion: v1
kind: Service
metadata:
  name: agent-sandbox-controller
  namespace: agent-sandbox-system
  labels: {app: agent-sandbox-controller}
spec:
  selector: {app: agent-sandbox-controller}
  ports:
    - {name: metrics, protocol: TCP, port: 8080, targetPort: metrics}
---
# `replicas` is left out, so that `kubectl scale` is not undone.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent-sandbox-controller
  namespace: agent-sandbox-system
  labels: {app: agent-sandbox-controller}
spec:
  selector:
    matchLabels: {app: agent-sandbox-controller}
  template:
    metadata:
      labels: {app: agent-sandbox-controller}
    spec:
      serviceAccountName: agent-sandbox-controller
      containers:
        - name: agent-sandbox-controller
          image: registry.k8s.io/agent-sandbox/agent-sandbox-controller:v1.0.8@sha256:e1d96312487eba7d8f001e848a9d4e644b7deea8c2a4564ccc318abb729be731
          args: [--leader-elect=true, --extensions]
          ports:
            - {name: metrics, protocol: TCP, containerPort: 8080}
            - {name: healthz, protocol: TCP, containerPort: 8081}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config-volume, mountPath: /etc/sandbox-config, readOnly: true}
      volumes:
        - name: config-volume
          configMap: {name: agent-sandbox-config, optional: true}
# The CRDs below are generated from src/api: `cargo run -- manifest` prints this file with fresh ones.
