"""The fit engine: a supply and a group go in, a verdict comes out. It does no I/O.

    Node, NodeDetail -> nodes -> supply (int64 columns) --.
                                                          +-> engine -> report, reasons
    GroupSpec, Demand (plain) -> group -------------------'

The engine stops at the first proof: shared pools and requirements (terms), then in the compiled
kernel greedy orders, bounds and an exact search, then an integer program (solver).

unit      equal replicas of one shape
SKU       a kind of GPU; all GPUs of a unit are of one
host      what a node is, apart from its amounts
trait     a host, a SKU or a network, numbered so that the kernel can look it up
selector  what a unit asks of traits
slot      the columns that hold one SKU of a node
option    the SKU, and for RDMA the network, that a unit settles on
"""
