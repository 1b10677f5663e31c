# The NRI balloons policy, which steers sandboxes to efficiency cores on k3d. `k3d-gpu up` applies it where no NRI
# resource policy runs, and adds the list of those cores to `extraEnv` and their number to `minCPUs`.
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata:
  name: k3d-gpu-balloons
  namespace: kube-system
spec:
  repo: https://containers.github.io/nri-plugins
  chart: nri-resource-policy-balloons
  version: v0.15.0
  targetNamespace: kube-system
  valuesContent: |
    image:
      name: ghcr.io/containers/nri-plugins/nri-resource-policy-balloons
      tag: v0.15.0@sha256:bacbef6f002f432b9fbe61ff0c583536da7ae816300ca82921ee697d759a1e80
      pullPolicy: IfNotPresent
    config:
      reservedResources: {cpu: 1000m}
      balloonTypes:
        - name: efficient
          preferCoreType: efficient
          matchExpressions:
            - {key: pod/labels/k3d-gpu.io/cores, operator: Equals, values: [efficient]}
        - name: shared
          maxBalloons: 1
          shareIdleCPUsInSame: system
          matchExpressions:
            - {key: name, operator: AlwaysTrue}
