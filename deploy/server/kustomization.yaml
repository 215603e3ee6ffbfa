# One server that watches its cluster and keeps reservations on a volume.
# It needs the secrets rackfit-tls and rackfit-tokens: see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rackfit
resources:
  - ../watch
  - namespace.yaml
  - services.yaml
  - server.yaml
configMapGenerator:
  - name: rackfit-config
    files: [config.yaml]
images:
  - name: rackfit
    newTag: 0.1.0
