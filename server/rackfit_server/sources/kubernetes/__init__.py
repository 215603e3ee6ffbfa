"""Inventory from Kubernetes, watched live or read from a dump.

    api.py -> source.py --+                   +-> nodes.py (gpus.py, hami.py, rdma.py)
                          +-> objects.py -> view.py -> pods.py
    loose.py -> dump.py --+                   +-> storage.py

The view holds what is needed of each object, and turns it into nodes and pools. Only api.py needs
lightkube, and only labels.py writes to the cluster.
"""
