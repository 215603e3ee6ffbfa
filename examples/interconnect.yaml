# A model served across two nodes, in the `interconnect` spelling of RDMA that Akash's npm SDK and
# Console take. The two services share a group, so they get distinct nodes of one RDMA network.
version: "2.1"

services:
  head:
    image: vllm/vllm-openai:v0.6.6
    args: [--tensor-parallel-size, "8", --pipeline-parallel-size, "2"]
    expose:
      - port: 8000
        as: 80
        http_options:
          read_timeout: 10m
        to:
          - global: true
      - port: 6379
        to:
          - service: worker
  worker:
    image: vllm/vllm-openai:v0.6.6
    command: [ray, start, --block, "--address=head:6379"]

profiles:
  compute:
    h100-node:
      resources:
        cpu:
          units: 32
        memory:
          size: 256Gi
        storage:
          size: 100Gi
        gpu:
          units: 8
          attributes:
            interconnect:
              group: pipeline
            vendor:
              nvidia:
                - model: h100
                  ram: 80Gi
  placement:
    inference:
      attributes:
        capabilities/gpu-interconnect: "true"
      pricing:
        h100-node:
          denom: uact
          amount: 100000

deployment:
  head:
    inference:
      profile: h100-node
      count: 1
  worker:
    inference:
      profile: h100-node
      count: 1
