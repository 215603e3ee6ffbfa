# Two idle H100 nodes, on different RDMA networks. training.yaml does not fit here.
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
      rdma_resource_name: rdma/rdma_shared_device_eth
      rdma_fabric: roce
      nccl_hca_prefix: mlx5
storage:
  - info: {class: beta3}
    quantity: {allocatable: 20Ti, allocated: 6Ti}
