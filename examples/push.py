"""Feed a cluster from your own program.  Usage: python push.py [ADDRESS]"""

import sys

import rackfit


def pair(allocatable: str, allocated: str = "0") -> rackfit.ResourcePair:
    return rackfit.ResourcePair(
        allocatable=rackfit.Quantity(string=allocatable),
        allocated=rackfit.Quantity(string=allocated),
    )


node = rackfit.Node(
    name="gpu-1",
    resources=rackfit.NodeResources(
        cpu=rackfit.CPU(quantity=pair("64")),
        memory=rackfit.Memory(quantity=pair("512Gi")),
        gpu=rackfit.GPU(
            quantity=pair("8"), info=[rackfit.GPUInfo(vendor="nvidia", name="h100")] * 8
        ),
    ),
)

with rackfit.Client(sys.argv[1:] or "127.0.0.1:8081", cluster_name="example") as client:
    client.put_cluster(rackfit.Cluster(nodes=[node]))
    # An update replaces a node whole, so send all of it.
    node.resources.gpu.quantity.allocated.string = "3"
    client.update_nodes([node])
    print("free GPUs:", client.get_cluster().usage("gpu-1").gpu.free)
    client.delete_cluster("example")
