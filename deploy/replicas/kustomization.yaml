# Three servers that share an etcd of yours. Apply this or ../server, not both.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rackfit
resources:
  - ../server
  - disruption.yaml
configMapGenerator:
  - name: rackfit-config
    behavior: replace
    files: [config.yaml]
patches:
  - path: server.yaml
