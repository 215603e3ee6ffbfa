"""Inventory from Kubernetes, watched live or read from a dump.

    source -> session -> listing -> api --+                   +-> nodes     pods, gpus, rdma, claims
                                          +-> digests -> view-+
    dump ---------------------------------+                   +-> storage   volumes, reach

The view keeps a digest of each object, and turns those into nodes, pools and objects. `api` speaks
over `connection`, with the `credentials` of a `kubeconfig`. Dumps need no HTTP library.
"""
