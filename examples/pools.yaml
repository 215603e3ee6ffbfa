# Machines that could be added: rackfit fit deploy.yaml --inventory cluster.json --pools pools.yaml
pools:
  - name: h100
    cpu: 128
    memory: 2Ti
    storage: 8Ti
    overhead: {cpu: 2, memory: 16Gi}
    gpu: 8
    gpu_model: nvidia/h100/80Gi/sxm
    rdma: infiniband
    taints: ["nvidia.com/gpu:NoSchedule"]
    max_nodes: 16
    price: 24

  - name: l4
    cpu: 16
    memory: 64Gi
    storage: 500Gi
    overhead: {cpu: 1630m, memory: 4Gi}
    gpu: 1
    gpu_model: nvidia/l4
    max_nodes: 40
    price: 1.1

  - name: general
    cpu: 32
    memory: 128Gi
    storage: 500Gi
    overhead: {cpu: 1, memory: 4Gi}
    storage_classes: [beta3]
    price: 0.9
