# rackfit in place of Akash's inventory operator. Remove that operator's Service first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: akash-services
nameSuffix: -inventory
resources:
  - ../watch
  - operator.yaml
# Akash's provider finds the Service, or from outside the cluster the pod, by these.
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: inventory
      app.kubernetes.io/instance: inventory-service
      app.kubernetes.io/component: operator
      app.kubernetes.io/part-of: provider
# Akash's workloads select on node labels, which the operator has to write.
patches:
  - target: {kind: ClusterRole}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [nodes], verbs: [patch]}
images:
  - name: rackfit
    newTag: 0.1.0
