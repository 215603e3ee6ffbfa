"""What would change a verdict. Every claim here is a question put to the fit engine.

    advisor -+-> copies                    how much more fits
             +-> suggestions -> request_changes, swaps, shapes
             |                             smaller or other requests that fit
             `-> growth -> candidates, cheapest
                                           machines to add
    growth, what_if -> machines

trial    one question to the engine, within a share of the deadline
dial     an amount of one unit that can be turned down
swap     another GPU, storage class, fabric or label in place of the one asked for
pool     a kind of machine that could be added (not a storage pool)
machine  an idle node of a pool
"""
