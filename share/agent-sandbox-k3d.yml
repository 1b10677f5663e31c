# The profile: a template and a warm pool of Python sandboxes. `k3d-gpu sandbox up` fits it to the cluster and to its
# flags, and derives the GPU pool from it.
apiVersion: v1
kind: Namespace
metadata:
  name: agent-sandbox
---
# The template's own policy selects no pod under upstream v0.5.0 and v0.5.1, so the same rules also stand here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: k3d-gpu-sandboxes
  namespace: agent-sandbox
spec:
  podSelector:
    matchLabels: {k3d-gpu.io/sandbox: "true"}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: 8888}]
      from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {k3d-gpu.io/sandbox-client: "true"}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: agent-sandbox-system}
          podSelector:
            matchLabels: {app: sandbox-router}
  egress:
    - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, 169.254.0.0/16]}
        - ipBlock: {cidr: "::/0", except: ["fc00::/7", "fe80::/10"]}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata:
  name: python-ecores
  namespace: agent-sandbox
spec:
  # A claim may add variables, and may change none that the template sets.
  envVarsInjectionPolicy: Allowed
  podTemplate:
    metadata:
      labels:
        k3d-gpu.io/sandbox: "true"
        k3d-gpu.io/cores: efficient
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A sandbox holds nothing worth a longer wait, and its CPU is free only once it has ended.
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: python-runtime
          image: registry.k8s.io/agent-sandbox/python-runtime-sandbox:v1.0.8@sha256:41da84809426098cb04cdafbb41855f15e3604f7455ef53816bad666e532e787
          env:
            - {name: HOME, value: /tmp}
            # Where nvidia is the default runtime, a CUDA image would otherwise see every GPU.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          ports:
            - {containerPort: 8888, protocol: TCP}
          readinessProbe:
            httpGet: {path: /, port: 8888}
            periodSeconds: 1
            # Code that uses all of its CPU must not make the sandbox look broken.
            timeoutSeconds: 5
            failureThreshold: 10
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  networkPolicy:
    ingress:
      - ports: [{protocol: TCP, port: 8888}]
        from:
          - namespaceSelector: {}
            podSelector:
              matchLabels: {k3d-gpu.io/sandbox-client: "true"}
          - namespaceSelector:
              matchLabels: {kubernetes.io/metadata.name: agent-sandbox-system}
            podSelector:
              matchLabels: {app: sandbox-router}
    egress:
      - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
        to:
          - namespaceSelector:
              matchLabels: {kubernetes.io/metadata.name: kube-system}
            podSelector:
              matchLabels: {k8s-app: kube-dns}
      - to:
          - ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, 169.254.0.0/16]}
          - ipBlock: {cidr: "::/0", except: ["fc00::/7", "fe80::/10"]}
---
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxWarmPool
metadata:
  name: python-ecores
  namespace: agent-sandbox
spec:
  replicas: 1
  sandboxTemplateRef: {name: python-ecores}
  updateStrategy: {type: Recreate}
