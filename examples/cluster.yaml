# Three H100 nodes on InfiniBand, an L4 node and a plain one. training.yaml fits here.
nodes:
  - name: h100-1
    resources:
      cpu: {quantity: {allocatable: 192, allocated: 2}}
      memory: {quantity: {allocatable: 2Ti, allocated: 8Gi}}
      ephemeral_storage: {allocatable: 7Ti, allocated: 20Gi}
      gpu:
        quantity: {allocatable: 8, allocated: 0}
        info: [&h100 {vendor: nvidia, name: h100, memory_size: 80Gi, interface: SXM5},
               *h100, *h100, *h100, *h100, *h100, *h100, *h100]
      rdma: {allocatable: 64, allocated: 0}
    capabilities:
      storage_classes: [beta3]
      rdma_resource_name: rdma/rdma_shared_device_ib
      rdma_fabric: infiniband
      nccl_hca_prefix: mlx5
  - name: h100-2
    resources:
      cpu: {quantity: {allocatable: 192, allocated: 2}}
      memory: {quantity: {allocatable: 2Ti, allocated: 8Gi}}
      ephemeral_storage: {allocatable: 7Ti, allocated: 20Gi}
      gpu:
        quantity: {allocatable: 8, allocated: 0}
        info: [*h100, *h100, *h100, *h100, *h100, *h100, *h100, *h100]
      rdma: {allocatable: 64, allocated: 0}
    capabilities:
      storage_classes: [beta3]
      rdma_resource_name: rdma/rdma_shared_device_ib
      rdma_fabric: infiniband
      nccl_hca_prefix: mlx5
  - name: h100-3
    resources:
      cpu: {quantity: {allocatable: 192, allocated: 96}}
      memory: {quantity: {allocatable: 2Ti, allocated: 1Ti}}
      ephemeral_storage: {allocatable: 7Ti, allocated: 2Ti}
      gpu:
        quantity: {allocatable: 8, allocated: 5}
        info: [*h100, *h100, *h100, *h100, *h100, *h100, *h100, *h100]
      rdma: {allocatable: 64, allocated: 5}
    capabilities:
      storage_classes: [beta3]
      rdma_resource_name: rdma/rdma_shared_device_ib
      rdma_fabric: infiniband
      nccl_hca_prefix: mlx5
  - name: l4-1
    resources:
      cpu: {quantity: {allocatable: 48, allocated: 12500m}}
      memory: {quantity: {allocatable: 192Gi, allocated: 64Gi}}
      ephemeral_storage: {allocatable: 1Ti, allocated: 100Gi}
      gpu:
        quantity: {allocatable: 4, allocated: 1}
        info: [&l4 {vendor: nvidia, name: l4, memory_size: 24Gi, interface: PCIe},
               *l4, *l4, *l4]
    capabilities:
      storage_classes: [beta3]
  - name: cpu-1
    resources:
      cpu: {quantity: {allocatable: 64, allocated: 20}}
      memory: {quantity: {allocatable: 256Gi, allocated: 96Gi}}
      ephemeral_storage: {allocatable: 1Ti, allocated: 300Gi}
      gpu: {quantity: {allocatable: 0, allocated: 0}}
    capabilities:
      storage_classes: [beta3]
storage:
  - info: {class: beta3}
    quantity: {allocatable: 20Ti, allocated: 6Ti}
