# An agent on each node, for what labels cannot say, such as the RDMA fabric. Apply a server first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rackfit
resources:
  - agent.yaml
images:
  - name: rackfit
    newTag: 0.1.0
