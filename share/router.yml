# The router behind the official SDK's default mode. `k3d-gpu sandbox up` adds it where the cluster can run the built-in
# image, and sets that. It listens only on its pod's loopback, where `kubectl port-forward` arrives and no other pod can.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: k3d-gpu-router
  namespace: agent-sandbox-system
---
# It reaches a sandbox by a port-forward too, so no NetworkPolicy has to let it in.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: k3d-gpu-router
rules:
  - {apiGroups: [agents.x-k8s.io], resources: [sandboxes], verbs: [get]}
  - {apiGroups: [extensions.agents.x-k8s.io], resources: [sandboxclaims], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k3d-gpu-router
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: k3d-gpu-router}
subjects: [{kind: ServiceAccount, name: k3d-gpu-router, namespace: agent-sandbox-system}]
---
# Another installer may apply its own Service over this one, and a patch merges selectors. Upstream's selects
# `app: sandbox-router`, so with the same key and the same port, nothing of ours is left in it.
apiVersion: v1
kind: Service
metadata:
  name: sandbox-router-svc
  namespace: agent-sandbox-system
spec:
  selector: {app: k3d-gpu-router}
  ports: [{name: http, protocol: TCP, port: 8080, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: k3d-gpu-router
  namespace: agent-sandbox-system
spec:
  selector:
    matchLabels: {app: k3d-gpu-router}
  template:
    metadata:
      labels: {app: k3d-gpu-router}
      # A mesh's proxy would carry other pods' calls to the loopback.
      annotations: {sidecar.istio.io/inject: "false", linkerd.io/inject: disabled}
    spec:
      serviceAccountName: k3d-gpu-router
      enableServiceLinks: false
      containers:
        - name: router
          command: [/usr/local/bin/k3d-gpu, router]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          # A quota admits only a pod that states all four. CPU that it reserved would be missed by a sandbox.
          resources:
            requests: {cpu: "0", memory: 16Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
