"""Plans for the pods that are there: drains, room, waiting pods, and who holds the GPUs.

Every verdict is the engine's, on a private copy of the cluster with some pods lifted off it.

    drain, room/ -> baseline -> lifting         what a node is without some pods
                             -> replacements    what comes in an evicted pod's stead
                 -> budgets                     what may be evicted
                 -> steps -> commands           an order, and kubectl for it
    pending -> gangs, obstruction               why a pod waits, and who is in its way
    holders, gpu_states, cards                  who holds the GPUs, and how usable the rest are

baseline  the cluster as it is, which a plan never changes
place     a node's index in the cluster
spot      one running pod: its node's place, and its own index among the node's pods
team      pods whose replacements no rule tells apart, so that they are one pod set
lift      take a pod off its node
move      lift a pod, and place the one that its controller makes in its stead
drop      lift a pod, and find no place for it
"""
