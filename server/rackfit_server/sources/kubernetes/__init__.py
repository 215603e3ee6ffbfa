"""Inventory from Kubernetes, watched live or read from a dump.

    source -> session -> api --+               +-> pods      what a pod takes
                               +-> view -------+-> nodes     facts, gpus, rdma
    dump -> loose -------------+               +-> storage   pools

The view keeps a digest of each object, and turns those into nodes and pools. Only `api` and
`kubeconfig` import lightkube, so dumps are read without it.
"""
