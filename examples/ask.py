"""Ask whether a job fits, and if not, what would.  Usage: python ask.py [ADDRESS]"""

import sys

import rackfit

with rackfit.Client(sys.argv[1:] or "127.0.0.1:8081") as client:
    for replicas in (1, 64):
        advice = client.advise(cpu=8, memory="64Gi", gpu=4, replicas=replicas).groups[0]
        print(f"{replicas} x 4 GPUs: {rackfit.Verdict.Name(advice.fit.verdict)}")
        for placement in advice.fit.placements:
            print(f"  {placement.replicas} on {placement.node} ({placement.gpu.model})")
        for reason in advice.fit.reasons:
            print(f"  why: {reason.message}")
        for suggestion in advice.suggestions:
            print(f"  try: {suggestion.message}")
