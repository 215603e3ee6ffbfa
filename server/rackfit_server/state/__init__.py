"""Clusters at a revision, with their reservations and columns. It lives on the event loop.

    a source -> feeds ----------------------.
                                            +-> Edit -> ClusterState -> history -> watchers
    a push, a reservation -> Edit -> store -'

Whatever is durable reaches the state only through the store, so every replica takes one path.
"""
