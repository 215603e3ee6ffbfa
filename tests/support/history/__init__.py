"""Record what clients see while servers and etcd members fail, then check each guarantee.

clients -> records.History -> checks, with `recording` starting the clients and the faults.
"""
