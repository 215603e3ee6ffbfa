"""The parts of a cluster's reservations.

holding     one reservation: what each hold still holds, after the steps that it has taken
replicas    its kinds of replica, and which of them a real pod is
handover    a step: a pod that claims the reservation takes over what it requests
rises       a step: the node of a confirmed hold reports the use
shares      holds of parts of devices: whether those, or equal ones, have the room
node_holds  one node: what all holds leave of it, and which have lost their room
tallies     constraints between pods, or between nodes, judged from counts by domain
census      which pods and holds each of those counts
cards       a hold's cards, where they turn up under another node's name
index       all of them, by id and by node, with their totals
steps       takes each step, whether a source shows it or the store hands it back
ledger      which steps the store has

Each server works out the steps from its own source, so a hold lets go in the very revision that
counts its use. They are stored only so that they outlast that evidence.
"""
